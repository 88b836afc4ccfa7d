"""What programs get: published findings, --on-finding, metrics, Prometheus and the schema."""

import json
import re
import sys
from pathlib import Path
from subprocess import PIPE, Popen

import pytest
import zmq
import zmq.utils.z85

from imports import imported
from product import (
    PREFIX,
    RANKWATCH,
    TIMEOUT_S,
    Started,
    assert_all_end,
    call,
    mpirun,
    result_line,
    run,
    wait_until,
    workload,
)
from schema import SCHEMA_FILE, validator, violations

JOURNALS = Path(__file__).with_name("journals")
AWKWARD = b'<b>\\"{a=1},\\\\n\\n\\u001b[2J\xff$(touch ran)'
SHOWN = '<b>"{a=1},\\n??[2J?$(touch ran)'
SLOW = [*mpirun(3), *workload(slow=1, factor=3, ms=5, steps=40)]


def report(folder, name):
    done = call(RANKWATCH, "report", "--format", name, folder)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def metrics_of(folder):
    lines = [json.loads(line) for line in report(folder, "metrics").splitlines()]
    assert all(list(line) == ["metric", "value"] for line in lines)
    assert {type(line["value"]) for line in lines} <= {int, float}
    metrics = {line["metric"]: line["value"] for line in lines}
    assert len(metrics) == len(lines)
    return metrics


def checked_exposition(folder):
    text = report(folder, "prometheus")
    done = call("promtool", "check", "metrics", input=text)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    series = [line.rpartition(" ")[0] for line in text.splitlines() if not line.startswith("#")]
    assert len(set(series)) == len(series)
    return text


def awkward_events():
    """Three ranks, of which the last is slow, and whose names are all awkward."""
    yield {"rankwatch": 1, "world_size": 3}
    for rank in range(3):
        yield {"event": "rank", "rank": rank, "host": f"NAME{rank}", "clock": "one"}
        for step in range(30):
            at, own = 41 * step, {"rank": rank, "step": step}
            worked = at + (40 if rank == 2 else 20)
            yield {"event": "step", **own, "begin_ms": at, "end_ms": at + 41}
            yield {"event": "scalar", **own, "name": "NAME", "value": 2, "time_ms": at + 41}
            layer = {"event": "region", "kind": "layer", "name": "NAME"}
            yield {**layer, "rank": rank, "begin_ms": at, "end_ms": worked}
            reduce = {"event": "collective", "op": "allreduce", "bytes": 8, "seq": step}
            yield {**reduce, "rank": rank, "begin_ms": worked, "end_ms": at + 41}


def test_the_committed_schema_is_the_programs(user):
    # After a change to a report's .proto: rankwatch schema > docs/report.schema.json
    assert call(RANKWATCH, "schema").stdout == SCHEMA_FILE.read_text()


@pytest.mark.parametrize("name", ["tensors", "nccl", "kernels"])
def test_a_stored_run_is_sound_in_each_format(user, name):
    found = json.loads(report(JOURNALS / "1" / name, "json"))
    assert violations(found) == []
    assert metrics_of(JOURNALS / "1" / name)["job.step_s"] == found["job"]["step_s"]
    assert 'rankwatch_verdict{verdict="findings"} 1\n' in checked_exposition(JOURNALS / "1" / name)


def test_awkward_names_stay_text_in_each_format(out):
    lines = "".join(json.dumps(event) + "\n" for event in awkward_events())
    Path("events.jsonl").write_bytes(lines.encode().replace(b"NAME", AWKWARD))
    done = imported(out, "events.jsonl")
    assert done.faults == [("straggler", [2])]
    assert violations(done.report) == []
    assert metrics_of(out)[f"layers.{SHOWN}.forward_s"] > 0
    escaped = SHOWN.replace("\\", "\\\\").replace('"', '\\"')
    assert f'_culprit{{rank="2",host="{escaped}2",kind="straggler"}} 1\n' in checked_exposition(out)
    for text in (report(out, "text"), done.stderr, call(RANKWATCH, "top", out).stdout):
        assert SHOWN in text
        assert text.replace("\n", "").isprintable()

    validator().check_schema(validator().schema)
    for wrong in ({"verdict": "fine"}, {"more": 1}, {"job": {}}, {"ranks": [{"rank": "0"}]}):
        assert violations(done.report | wrong)


def subscriber(context, address, key=None):
    socket = context.socket(zmq.SUB)
    socket.linger, socket.rcvtimeo = 0, TIMEOUT_S * 500
    if key:
        socket.curve_serverkey, socket.curve_secretkey = key[:32], key[32:]
        socket.curve_publickey = zmq.curve_public(zmq.utils.z85.encode(key[32:]))
    socket.connect(address)
    socket.subscribe(b"")
    return socket


@pytest.mark.slow
def test_findings_reach_early_and_late_subscribers_and_the_command(out):
    job = [*mpirun(3), *workload(slow=1, factor=3, ms=5, steps=20000, stop_file="stop")]
    options = ["--publish", "127.0.0.1:0", "--on-finding", "cat >> got; echo noted"]
    manual = (PREFIX / "share/doc/rankwatch/docs/live.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.S)[1].replace("rankwatch-out", str(out))
    with Started(out, job, options) as started, zmq.Context() as context:
        wait_until((out / "live.json").exists)
        card = json.loads((out / "live.json").read_text())
        key = bytes.fromhex(card["key"])
        with (
            Popen([sys.executable, "-uc", example], stdout=PIPE, text=True) as early,
            subscriber(context, card["publish"]) as keyless,
            subscriber(context, card["publish"], key[:32] + bytes(range(32))) as stranger,
        ):
            try:
                first_line = early.stdout.readline()
                with subscriber(context, card["publish"], key) as late:
                    finding = late.recv_json()
                    started.await_output("noted")
                    Path("stop").touch()
                    done = started.finish()
                    *_, end = iter(lambda: late.poll(200) and late.recv_json(), 0)
                printed = first_line + early.communicate(timeout=TIMEOUT_S)[0]
            finally:
                early.kill()
            assert (keyless.poll(0), stranger.poll(0)) == (0, 0)
    assert (finding["kind"], finding["ranks"], finding["number"]) == ("straggler", [1], 1)
    assert end == {"job": done.report["job"]["id"], "end": True, "verdict": "findings"}
    got = [json.loads(line) for line in Path("got").read_text().splitlines()]
    assert got[0] == finding
    assert [(one["kind"], one["ranks"]) for one in got].count(("straggler", [1])) == 1
    assert printed.count(finding["title"]) == 1
    assert "noted" not in done.stdout
    assert violations(done.report) == []
    assert 'rankwatch_rank_culprit{rank="1"' in checked_exposition(out)


def test_a_failing_command_touches_neither_the_jobs_streams_nor_its_status(out):
    job = ["sh", "-c", '"$@" </dev/null; cat', "sh", *SLOW]
    done = run(out, job, ["--on-finding", "cat; cat; exit 7"], input="the job's input\n")
    assert (done.status, done.stdout) == (0, result_line(3, 40) + "the job's input\n")
    assert '"kind":"straggler"' in done.stderr
    assert "--on-finding command failed with status 7" in done.warnings[0]


@pytest.mark.thorough
def test_a_stuck_command_is_ended_with_its_children(out):
    done = run(out, SLOW, ["--on-finding", "sleep 600 & echo $! >> pids; yes"])
    assert (done.status, done.stdout) == (0, result_line(3, 40))
    assert done.faults == [("straggler", [1])]
    assert "command was killed after" in done.stderr
    assert "coordinator failed" not in done.stderr
    assert_all_end([int(pid) for pid in Path("pids").read_text().split()])
