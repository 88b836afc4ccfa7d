"""Real jobs that lack CPU time, storage or memory are told so."""

from pathlib import Path

import pytest

from hunger import CORES, has_storage, hog, hungry, quota, quota_parent
from product import mpirun, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(len(CORES) < 2, reason="it needs two cores")]

THOROUGH = pytest.mark.thorough


def straggler(done, ranks):
    assert done.faults == [("straggler", ranks)], done.stderr
    return done.findings[0]


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        ("sync", "io", "written to storage"),
        ("minor", "memory", "minor page faults"),
        pytest.param("read", "io", "read from storage", marks=THOROUGH),
        pytest.param("copy", "io", "read or written", marks=THOROUGH),
        pytest.param("major", "memory", "major page faults", marks=THOROUGH),
        pytest.param("log", "blocked", "asleep", marks=THOROUGH),
    ],
)
def test_the_cause_is_what_the_rank_does_more_of(out, fault, cause, words):
    if fault != "minor" and not has_storage(Path()):
        pytest.skip("the test's folder is on no device whose I/O is counted")
    done = run(out, [*mpirun(2), *hungry(slow=1, fault=fault, ms=10, extra_ms=10, steps=60)])
    finding = straggler(done, [1])
    assert finding["cause"] == cause
    assert words in finding["description"]


def test_a_process_on_the_ranks_core_is_named(out):
    with hog(1) as pid:
        done = run(out, [*mpirun(2), *hungry(work="compute", ms=15, cores="0,1", steps=50)])
    finding = straggler(done, [1])
    assert finding["cause"] == "cpu_contention"
    assert f"bound to core {CORES[1]}." in finding["description"]
    assert f"(pid {pid})" in finding["description"]


def test_two_ranks_on_one_core_are_both_named(out):
    job = hungry(work="compute", ms=10, cores="1,1", steps=50, threads=20)
    done = run(out, [*mpirun(2), *job])
    finding = straggler(done, [0, 1])
    assert finding["cause"] == "cpu_contention"
    assert f"ranks 0-1 are bound to core {CORES[1]}" in finding["description"]

    used = done.report["ranks"][0]["resources"]
    assert used["cores"] == used["threads"][0]["cores"] == str(CORES[1])
    assert used["run_queue"] > 0.3
    assert used["peak_threads"] > 20
    assert used["threads"][0]["involuntary_switches"] > 0
    assert used["process"]["minor_faults"] > 0
    assert used.get("counters", {}).get("cycles") != 0
    assert done.report["hosts"][0]["resources"]["cores"] >= len(CORES)
    assert "CPUs, memory and storage by rank" in (out / "report.txt").read_text()


@THOROUGH
def test_a_cpu_quota_is_named(out):
    if not quota_parent():
        pytest.skip("no control group with a CPU quota can be made")
    with quota(0.4) as group:
        done = run(out, [*mpirun(2), *hungry(work="compute", ms=10, slow=1, group=group)])
    finding = straggler(done, [1])
    assert finding["cause"] == "cpu_contention"
    assert "quota of 0.4 cores" in finding["description"]


@THOROUGH
@pytest.mark.parametrize(
    ("work", "advice"),
    [("compute", ["cpu"]), ("minor", ["memory"]), ("copy", ["io"]), ("sleep", [])],
)
def test_the_bottleneck_is_advice(out, work, advice):
    done = run(out, [*mpirun(2), *hungry(work=work, cores="0,1")])
    found = [f for f in done.report["findings"] if f["kind"] == "bottleneck"]
    assert [(f["cause"], f["severity"], f["ranks"]) for f in found] == [
        (cause, "low", []) for cause in advice
    ]
