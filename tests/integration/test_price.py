"""A real job's price is what it gains without the fault; a published timeline gets its label."""

import gzip
import json
import os
import sys
from pathlib import Path

import pytest

from grid import bits, grid_job, step_s, without_faults
from product import RANKWATCH, call, mpirun, run, workload

CONVERTER = Path(__file__).resolve().parents[2] / "examples/convert_timeline.py"
# Read on import: the `user` fixture removes every RANKWATCH_ variable.
TIMELINE = Path(os.environ.get("RANKWATCH_TEST_DATA", "none")) / "labelled-job/timeline-ST.json.gz"
needs_data = pytest.mark.skipif(
    not TIMELINE.exists(), reason="RANKWATCH_TEST_DATA has no labelled-job"
)

CUBE = {
    "replicas": 2,
    "stages": 2,
    "shards": 2,
    "batches": 2,
    "ms": 48,
    "steps": 24,
    "timed_from": 2,
}


@pytest.mark.slow
def test_a_straggler_in_a_2x2x2_job_is_named_alone_and_priced(out):
    done = run(out, grid_job(CUBE | {"slow": bits(5), "factor": 1.6}))
    assert done.faults == [("straggler", [5])]
    assert done.report["job"]["replay_error"] <= 0.05
    assert f"would run {done.findings[0]['expected_speedup']:.2f}x faster" in done.stderr


@pytest.mark.thorough
@pytest.mark.parametrize("more", [{"isend": 1, "interleaved": 1}, {"norm": 0}])
def test_the_price_is_what_the_job_gains(out, more):
    job = CUBE | {"slow": bits(2), "factor": 1.6, "steps": 50, **more}
    slow = run(out, grid_job(job))
    price = slow.findings[0]["expected_speedup"]
    sound = run(out, grid_job(without_faults(job)))
    assert price == pytest.approx(step_s(slow) / step_s(sound), rel=0.05)


def test_the_options_bound_what_is_measured(out):
    options = ["--warmup-steps", 5, "--max-steps", 10]
    done = run(out, [*mpirun(2), *workload(steps=25, ms=5)], options)
    assert (done.report["job"]["steps"], done.calls("allreduce")) == (10, 10)
    assert "steps 5 to 14" in done.gap("bounded")["description"]


def convert_and_import(timeline, out):
    converted = call(sys.executable, CONVERTER, timeline)
    assert converted.returncode == 0, converted.stderr
    Path("events.jsonl").write_text(converted.stdout)
    assert call(RANKWATCH, "import", "-o", out, "events.jsonl").returncode == 0
    return json.loads((out / "report.json").read_text())


def faults(report):
    return [
        (f["kind"], f["cause"], f["ranks"]) for f in report["findings"] if f["kind"] != "bottleneck"
    ]


@needs_data
def test_the_labelled_job_has_a_long_last_stage(out):
    report = convert_and_import(TIMELINE, out)
    assert faults(report) == [("imbalance", "stage", [3, 7])]
    assert report["job"]["steps"] == 32
    assert report["job"]["balanced_speedup"] == pytest.approx(1.179, rel=0.05)


def pipeline_timeline(replicas, stages, slow):
    """All forward passes and then all backward ones, with one slow worker."""
    events = []

    def add(name, replica, stage, begin, length, step):
        thread = 2 * stage + (not name.endswith("compute"))
        events.append(
            {
                "name": name,
                "ph": "X",
                "pid": replica,
                "tid": thread,
                "ts": begin,
                "dur": length,
                "args": {"step": step},
            }
        )
        free[replica, stage] = max(free[replica, stage], begin + length)

    workers = [(replica, stage) for replica in range(replicas) for stage in range(stages)]
    for replica, stage in workers:
        for at, kind in enumerate(["compute", "pp-comm"]):
            name = f"PP rank {stage}, TP rank 0, {kind}"
            events.append(
                {
                    "name": "thread_name",
                    "ph": "M",
                    "pid": replica,
                    "tid": 2 * stage + at,
                    "args": {"name": name},
                }
            )
    for step in range(10, 70, 3):
        free = dict.fromkeys(workers, step * 1e7)
        for way, order in (("forward", workers), ("backward", workers[::-1])):
            for replica, stage in order * 4:
                add(
                    f"{way}-compute",
                    replica,
                    stage,
                    free[replica, stage],
                    15e3 if (replica, stage) == slow else 1e4,
                    step,
                )
                peer = stage + (1 if way == "forward" else -1)
                if 0 <= peer < stages:
                    begin = max(free[replica, stage], free[replica, peer])
                    add(f"{way}-send", replica, stage, begin, 100, step)
                    add(f"{way}-recv", replica, peer, begin, 100, step)
        begin = max(free.values())
        for worker in workers:
            add("optimizer-clip-main-grad", *worker, begin, 500, step)
    return events


@pytest.mark.parametrize(
    ("replicas", "stages", "slow"), [(3, 2, (1, 1)), (2, 5, (1, 2)), (4, 1, (2, 0))]
)
def test_timelines_of_other_shapes_convert(out, replicas, stages, slow):
    Path("t.json.gz").write_bytes(
        gzip.compress(json.dumps(pipeline_timeline(replicas, stages, slow)).encode())
    )
    report = convert_and_import("t.json.gz", out)
    assert report["job"]["ranks"] == replicas * stages
    assert faults(report) == [("straggler", "unknown", [slow[0] * stages + slow[1]])]


@pytest.mark.parametrize(
    "content", [b"", b"[1]", b"[]", b"\x1f\x8b\x08", b'[{"name": "thread_name"}]']
)
def test_the_converter_names_a_file_that_is_no_timeline(content):
    Path("bad.json").write_bytes(content)
    done = call(sys.executable, CONVERTER, "bad.json")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("bad.json: ")
