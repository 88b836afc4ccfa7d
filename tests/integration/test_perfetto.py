"""`report --format perfetto`, `--steps` and `--ranks`, and reports of a run that goes on."""

import json
import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from imports import DATA, NEEDS_DATA, imported
from product import RANKWATCH, Started, call, mpirun, wait_until, workload
from timelines import HOSTILE, TAMED, imported_job, timeline

MS = 1_000_000
JOURNALS = Path(__file__).with_name("journals") / "1"


def length(item):
    return item["end"] - item["begin"]


def report(folder, *options):
    done = call(RANKWATCH, "report", folder, "--format", "json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_trace_shows_who_waited_for_whom(out):
    def spoil(data):
        return data.replace(b"embed", b"emb\xffed")

    found = timeline(imported_job(out, spoil, steps=30, layer=HOSTILE, slow=(2, 5), since=10))
    assert ["node1", "rank 3", "GPU 0", "stream 9"] in found.tracks
    assert found.tracks.count(["node0", "rank 0", "thread 0"]) == 1
    assert [item["inside"] for item in found.named(TAMED, "rank 2")] == [["forward"]] * 30
    assert len(found.named("emb?ed", "rank 2")) == len(found.named("gemm", "rank 2")) == 30
    assert len(found.named("step 29", "steps")) == 1 + 4

    waits = [item for item in found.named("wait", "rank 0") if item["inside"] == ["allreduce"]]
    assert [length(item) for item in waits[-20:]] == pytest.approx([5 * MS] * 20, rel=0.05)
    reduces = [flow for flow in found.flows() if flow[0]["name"] == "allreduce"]
    assert len(reduces) == 30
    for flow in reduces[10:]:
        assert [item["facts"].get("last rank to enter") for item in flow] == [2, 2, 2, None]
        assert max(item["end"] for item in flow) - min(item["end"] for item in flow) < MS / 10
    messages = [flow for flow in found.flows() if flow[0]["name"] != "allreduce"]
    assert [[(item["name"], item["track"][1]) for item in flow] for flow in messages] == [
        [("send", "rank 0"), ("transfer", "rank 1")]
    ] * 30

    losses = [item["value"] for item in found.values if item["track"][1:] == ["rank 1", "loss"]]
    assert losses == [1 / (1 + step) for step in range(30)]
    markers = [item for item in found.instants if item["facts"].get("kind") == "straggler"]
    assert [item["track"][-2] for item in markers] == ["job", "rank 2"]
    assert markers[0]["begin"] == pytest.approx(
        found.named("step 10", "job")[0]["begin"], abs=25 * MS
    )


def test_steps_and_ranks_cut_a_window(out):
    folder = imported_job(out, first=100)
    found = timeline(folder, "--steps", "105:107", "--ranks", "0,2-3")
    assert {track[1] for track in found.tracks if len(track) > 2} == {"rank 0", "rank 2", "rank 3"}
    steps = {item["name"] for item in found.slices if item["track"][-1] == "steps"}
    assert steps == {"step 105", "step 106", "step 107"}
    assert [item["facts"]["bytes"] for item in found.named("allreduce", "rank 3")] == [4096] * 3
    assert len(found.named("mlp")) == len(found.named("gemm")) == 3 * 3
    assert [len(flow) for flow in found.flows()] == [3] * 3

    for steps, calls in (("105:114", 10), (":103", 4), ("117:", 3), ("110", 1)):
        assert report(folder, "--steps", steps)["collectives"][0]["calls"] == calls


def test_bounds_count_from_the_first_recorded_step_and_a_window_does_not(out):
    folder = imported_job(out, first=7)

    def measured(found):
        gap = next(gap["description"] for gap in found["gaps"] if gap["kind"] == "bounded")
        return gap.partition(" are ")[0], found["collectives"][0]["calls"]

    for name, options, steps, calls in (
        ("all", ["--warmup-steps", "0", "--max-steps", "15"], "7 to 21", 15),
        ("few", ["--max-steps", "5"], "7 to 11", 5),
        ("late", ["--warmup-steps", "5"], "12 to 26", 15),
    ):
        found = imported(Path(name), *options, f"{folder}.jsonl").report
        assert measured(found) == (f"Only steps {steps}", calls)
    assert measured(report("late", "--steps", "5:10")) == ("Only steps 7 to 10", 4)


def test_what_cannot_be_cut_is_refused(out):
    folder = imported_job(out, steps=5)
    trace = ["--format", "perfetto", "-o", "kept"]
    Path("kept").write_text("an earlier trace")
    for options, words in (
        *((["--steps", text], "such as 100:120") for text in (":", "a:b", "-1:3", "1:2:3", "1-3")),
        (["--steps", "9" * 30], "such as 100:120"),
        (["--steps", "3:2"], "no later than"),
        ([*trace, "--steps", "5:9"], "has steps 0 to 4"),
        *(([*trace, "--ranks", text], "such as 0-6,9") for text in ("1,", "3-1", "x", "0-", "1 2")),
        ([*trace, "--ranks", "2-4"], "has 4 ranks"),
        (["--ranks", "0"], "only for --format perfetto"),
        (["--format", "perfetto", "-o", "/dev/full"], "cannot write /dev/full: No space"),
        (["--format", "perfetto", "-o", "absent/trace"], "cannot write absent/trace"),
    ):
        done = call(RANKWATCH, "report", folder, *options)
        assert (done.returncode, done.stdout) == (2, "")
        assert words in done.stderr
    assert Path("kept").read_text() == "an earlier trace"
    assert not list(Path().glob("*.partial"))


def test_a_trace_goes_to_a_pipe_and_not_to_a_terminal(out):
    argv = [RANKWATCH, "report", imported_job(out, steps=5), "--format", "perfetto"]
    controller, terminal = pty.openpty()
    done = subprocess.run(argv, stdout=terminal, stderr=subprocess.PIPE, text=True, timeout=60)
    os.close(terminal)
    os.close(controller)
    assert done.returncode == 2
    assert "-o FILE" in done.stderr
    call(*argv, "-o", "trace")
    assert subprocess.check_output(argv, timeout=60) == Path("trace").read_bytes()


def test_an_older_journal_shows_how_busy_its_gpu_was(out):
    found = timeline(shutil.copytree(JOURNALS / "kernels", out), "--ranks", "0")
    assert found.named("compute", "activity")
    assert not [track for track in found.tracks if track[-1].startswith("stream")]


def test_a_run_that_goes_on_is_reported_and_shows_its_hang(out):
    job = [*mpirun(2), *workload(steps=100000, ms=5)]
    with Started(out, job) as started:
        wait_until(lambda: list(out.glob("journal/0001/*.rwj")))
        wait_until(lambda: call(RANKWATCH, "report", out).returncode == 0)
        wait_until(lambda: report(out)["job"].get("steps", 0) >= 20)
        running = report(out)
        assert "still running" in running["summary"]
        assert "journal_damaged" not in {gap["kind"] for gap in running["gaps"]}

        os.kill(started.descendants("workload")[0], signal.SIGSTOP)
        wait_until(lambda: timeline(out).named("allreduce (in flight)", "in flight"))
        found = timeline(out, "--steps", "5:9")
        assert [len(flow) for flow in found.flows()] == [2] * 5
        assert not found.named("allreduce (in flight)")
        assert ["job", "step time"] in found.tracks
    wait_until(lambda: "still running, and" not in report(out)["summary"])


@NEEDS_DATA
@pytest.mark.thorough
def test_all_kernels_of_a_real_trace_are_shown(out):
    done = imported(out, DATA / "kineto/dlrm-8-ranks")
    found = timeline(out)
    launches = [item for item in found.slices if item["track"][-1].startswith("stream")]
    assert len(launches) == sum(
        row["count"] for row in done.report["kernels"] + done.report["copies"]
    )


@NEEDS_DATA
@pytest.mark.thorough
def test_dumps_show_the_calls_that_hung(out):
    found = timeline(imported(out, DATA / "flight-recorder/lock_gil_1st").folder)
    assert [item for item in found.slices if item["name"].endswith("(in flight)")]
    assert "hang" in {item["facts"].get("kind") for item in found.instants}
