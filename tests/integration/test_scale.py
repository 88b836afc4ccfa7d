"""The scale benchmark's job, at a size that takes a moment."""

import json

import pytest

from product import BUILD, RANKWATCH, call, run

JOB = BUILD / "tests/bench/scale_job"


def blamed(report):
    return {
        finding["kind"]: finding["hosts"] if finding["kind"] == "slow_link" else finding["ranks"]
        for finding in report["findings"]
    }


def test_three_faults_at_once_are_named_and_priced_on_drifting_clocks(out):
    planted = json.loads(call(JOB, "record", "320", "24", "1", out).stdout)
    report = json.loads(call(RANKWATCH, "report", "--format", "json", out).stdout)
    assert blamed(report) == {
        "straggler": [planted["straggler"]],
        "slow_link": [planted["slow_host"]],
        "divergence": [planted["diverged"]],
    }
    # A send and the next call are microseconds apart, less than a clock's estimate moves.
    assert report["job"]["replay_error"] < 0.01
    decoded = json.loads(call(JOB, "decode", out).stdout)["events"]
    assert sum(rank["events"] for rank in report["ranks"]) == decoded + 320 * 24 * 3


@pytest.mark.thorough
def test_a_thousand_agents_are_followed_over_sockets(out):
    done = run(out, [JOB, "play", "8192", "6", "1"])
    assert done.report["job"]["ranks_seen"] == 8192
    assert blamed(done.report)["divergence"] == [json.loads(done.stdout)["diverged"]]
    assert not any(rank["dropped_events"] for rank in done.report["ranks"])
