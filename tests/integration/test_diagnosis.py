"""Real jobs on one host get the right verdict."""

import shutil
from pathlib import Path

import pytest

from product import Started, call, mpirun, result_line, run, workload

pytestmark = pytest.mark.slow

PATTERNS = ["allreduce", "overlapped", "polled", "buckets", "halo", "pairs"]


@pytest.mark.parametrize(
    ("pattern", "ranks"),
    [
        pytest.param(pattern, ranks, marks=[pytest.mark.thorough] if ranks == 8 and at > 1 else [])
        for at, pattern in enumerate(PATTERNS)
        for ranks in (4, 8)
    ],
)
def test_a_rank_that_is_10_percent_slower_is_named_alone(out, pattern, ranks):
    slow = PATTERNS.index(pattern) % ranks
    done = run(out, [*mpirun(ranks), *workload(pattern=pattern, slow=slow, ms=30)])
    assert done.faults == [("straggler", [slow])]
    assert done.report["findings"][0]["cause"] == "blocked"
    assert done.report["job"]["steps"] == 50
    assert f"rank {slow} (" in done.stderr


@pytest.mark.parametrize("runs", [2, pytest.param(20, marks=pytest.mark.thorough)])
def test_healthy_runs_give_no_fault(out, runs):
    for index in range(runs):
        job = workload(pattern=PATTERNS[index % len(PATTERNS)], steps=40)
        done = run(out, [*mpirun(4 if index < runs / 2 else 8), *job])
        assert done.faults == [], done.stderr
        assert done.report["job"]["steps"] == 40


def test_a_late_rank_before_a_tiny_allreduce_is_no_network_time(out):
    done = run(out, [*mpirun(4), *workload(bytes=8, ms=5, slow=2, factor=6)])
    assert done.faults == [("straggler", [2])]
    (row,) = done.report["collectives"]
    assert row["transfer_s"] < row["wait_s"] / 5
    victim, culprit = done.report["ranks"][0], done.report["ranks"][2]
    assert victim["wait_s"] > 0.8 * (culprit["compute_s"] - victim["compute_s"])


@pytest.mark.parametrize(
    "launcher",
    [["mpirun", "-np", "2"], pytest.param(mpirun(8), marks=pytest.mark.thorough)],
    ids=["bound", "shared"],
)
def test_more_arithmetic_has_the_cause_compute(out, launcher):
    """More than a slow spell of its core could explain."""
    done = run(out, [*launcher, *workload(cpu=1, ms=4, slow=1, factor=4, steps=80)])
    assert done.faults == [("straggler", [1])]
    assert done.report["findings"][0]["cause"] == "compute"


def test_a_fault_is_told_while_the_job_runs_with_its_first_step(out):
    stop = Path("stop")
    job = workload(slow=1, factor=1.5, steps=3000, stop_file=stop, **{"from": 40})
    with Started(out, [*mpirun(4), *job]) as started:
        started.await_output("is a straggler")
        assert started.process.poll() is None
        stop.touch()
        done = started.finish()
    assert done.faults == [("straggler", [1])]
    assert 37 <= done.report["findings"][0]["first_step"] <= 43


def test_a_thread_that_listens_hides_nothing(out):
    done = run(out, [*mpirun(4), *workload(listener=1, slow=2, factor=1.5)])
    assert done.faults == [("straggler", [2])]
    assert done.report["ranks"][0]["compute_s"] > 0.9


def test_a_long_pipeline_stage_is_an_imbalance_and_no_host_is_blamed(out):
    done = run(out, [*mpirun(4), *workload(pattern="pipeline", slow=3, factor=2, ms=9, steps=30)])
    assert done.stdout == result_line(4, 30)
    assert done.faults == [("imbalance", [3])]
    assert (done.findings[0]["cause"], done.findings[0]["hosts"]) == ("stage", [])
    assert done.report["job"]["steps"] == 30


def thermodynamics(output):
    lines = output.splitlines()
    first = next(i for i, line in enumerate(lines) if line.split()[:2] == ["Step", "Temp"])
    return lines[first : next(i for i, line in enumerate(lines) if line.startswith("Loop time"))]


def test_lammps_gives_its_usual_results(out):
    melt = Path("/usr/share/lammps/examples/melt/in.melt")
    if not (shutil.which("lmp") and melt.exists()):
        pytest.skip("LAMMPS and its examples are not installed")
    job = [*mpirun(2), "lmp", "-log", "none", "-in", melt]
    done = run(out, job)
    assert done.status == 0
    assert thermodynamics(done.stdout) == thermodynamics(call(*job).stdout)
    assert done.report["job"]["steps"] == pytest.approx(250, rel=0.2)
    assert done.report["messages"][0]["calls"] > 250
    assert "unmatched" not in [gap["kind"] for gap in done.report["gaps"]]


@pytest.mark.thorough
def test_hpcc_passes_and_its_one_rank_tests_blame_nobody(out):
    example = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
    if not (shutil.which("hpcc") and example.exists()):
        pytest.skip("HPCC and its example are not installed")
    shutil.copy(example, "hpccinf.txt")
    done = run(out, [*mpirun(4), "hpcc"])
    assert done.status == 0
    assert "Success=1" in Path("hpccoutf.txt").read_text()
    assert [kind for kind, _ in done.faults if kind == "straggler"] == []
    assert done.calls("alltoall") > 0
    assert done.calls("bcast") > 0
