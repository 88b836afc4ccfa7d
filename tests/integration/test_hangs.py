"""Hangs, desyncs and deaths in running jobs."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from hanging import ABORT, PATTERNS, program, run_mpi, run_pytorch, run_timed
from product import (
    BUILD,
    RANKWATCH,
    SANITIZED,
    Started,
    assert_all_end,
    call,
    mpirun,
    run,
    signal_all,
    wait_until,
    workload,
)
from pytorch import NEEDS_PYTORCH
from timelines import timeline

ENDINGS = ("hang", "desync", "rank_died")
thorough = pytest.mark.thorough
plain_only = pytest.mark.skipif(SANITIZED, reason="Python cannot load a sanitized library late")


def needs_pytorch(test):
    for mark in [thorough, *NEEDS_PYTORCH]:
        test = mark(test)
    return test


def endings(done):
    return [finding for finding in done.report["findings"] if finding["kind"] in ENDINGS]


def the_one(done, kind, cause, ranks):
    found = [(f["kind"], f.get("cause"), f["ranks"]) for f in endings(done)]
    assert found == [(kind, cause, ranks)], done.stderr
    return endings(done)[0]


def test_abort_reports_a_stopped_rank_and_leaves_no_process(out):
    script = '"$@"; touch went_on'
    job = ["sh", "-c", script, "sh", *mpirun(3), *program("stop", [1], pattern="halo")]
    with Started(out, job, ABORT) as started:
        started.await_output("fault at")
        pids = started.descendants()
        done = started.finish()
    assert (done.status, done.report["job"]["exit_status"]) == (124, 124)
    hang = the_one(done, "hang", "stopped", [1])["hang"]
    assert (hang["aborted"], hang["cleared"], hang["timeout_s"]) == (True, False, 1)
    assert hang["culprits"][0]["state"] == "stopped"
    assert "kill -CONT" not in endings(done)[0]["suggestion"]
    assert done.report["summary"].endswith("The job exited with status 124.")
    assert sorted((wait["ranks"], wait["waits_for"]) for wait in hang["waits"]) == [
        ("0", "1"),
        ("2", "1"),
    ]
    assert not Path("went_on").exists()
    drawn = timeline(out)
    assert drawn.named("stopped (holds up the job)", "rank 1", "in flight")
    assert [item for item in drawn.slices if item["name"].endswith("(unfinished)")]
    assert_all_end(pids)
    replayed = call(RANKWATCH, "report", out, "--format", "json").stdout
    assert replayed == (out / "report.json").read_text()


def test_a_stopped_rank_that_the_abort_wakes_is_still_drawn(out):
    deaf = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh"]
    done = run(out, [*mpirun(3), *deaf, *program("stop", [1], pattern="halo")], ABORT)
    assert the_one(done, "hang", "stopped", [1])["hang"]["aborted"]
    assert timeline(out).named("stopped (holds up the job)", "rank 1", "in flight")


def test_a_hang_that_clears_is_told_twice_and_is_not_critical(out):
    done = run_mpi(out, 2, "sleep", [0], ABORT[:2], pause_ms=2500, pattern="polled")
    finding = the_one(done, "hang", "absent", [0])
    assert (done.status, finding["hang"]["cleared"]) == (0, True)
    assert finding["severity"] in ("low", "medium")
    assert done.stderr.index("the job hangs") < done.stderr.index("a hang cleared")


def test_the_first_to_die_is_named_with_its_signal(out):
    done = run_mpi(out, 3, "signal", [1], signal=int(signal.SIGKILL))
    finding = the_one(done, "rank_died", None, [1])
    assert done.status == 128 + signal.SIGKILL
    assert "SIGKILL" in finding["description"]


RAISING_JOB = """
import sys
from mpi4py import MPI

MPI.COMM_WORLD.Barrier()
if sys.argv[1] in ("all", str(MPI.COMM_WORLD.rank)):
    raise OSError("No space left on device")
MPI.COMM_WORLD.Barrier()
sys.exit(3)
"""


@plain_only
@pytest.mark.parametrize(
    "who", ["all", pytest.param("1", marks=thorough), pytest.param("none", marks=thorough)]
)
def test_an_exception_in_mpi4py_is_a_death_and_a_status_is_not(out, who):
    python = "/usr/bin/python3"
    if call(python, "-c", "import mpi4py").returncode:
        pytest.skip("mpi4py is not installed")
    done = run(out, [*mpirun(2), python, "-c", RAISING_JOB, who], ABORT if who == "1" else ())
    deaths = [finding for finding in endings(done) if finding["kind"] == "rank_died"]
    assert [death["ranks"] for death in deaths] == {"all": [[]], "1": [[1]], "none": []}[who]
    assert all("OSError" in death["description"] for death in deaths)
    assert f"exited with status {done.status}" in done.report["summary"]


def test_a_mismatch_that_crashes_is_a_desync_and_no_death(out):
    finding = the_one(run_mpi(out, 3, "size", [2]), "desync", None, [2])
    assert "rank 2 calls allreduce on 256 bytes" in finding["description"]


STACK_JOB = """
import ctypes, os, sys, time
import rankwatch

def attendre_là():
    how = sys.argv[1]
    while how == "spin":
        sum(range(50))
    if how == "gil":
        ctypes.PyDLL(None).sleep(60)
    time.sleep(60)

rankwatch.start()
if os.environ["RANK"] == "1":
    with rankwatch.region("outer"), rankwatch.region("inner"):
        attendre_là()
with rankwatch.collective(rankwatch.Collective.ALLREDUCE, bytes=8):
    time.sleep(60)
"""


def pythons():
    found = {shutil.which(f"python3.{minor}") for minor in range(9, 15)} - {None}
    return sorted(path for path in found if call(path, "-V").returncode == 0)


def assert_stack_is_read(out, python, how, lines):
    Path("job.py").write_text(STACK_JOB)
    both = f"for rank in 0 1; do RANK=$rank WORLD_SIZE=2 {python} job.py {how} & done; wait"
    done = run(out, ["sh", "-c", both], ABORT)
    (culprit,) = the_one(done, "hang", "absent", [1])["hang"]["culprits"]
    assert culprit["region"] == "outer > inner"
    frames = [frame.rpartition("/")[2] for frame in culprit["stack"]]
    assert frames in [[f"job.py:{n} in attendre_là", "job.py:16 in <module>"] for n in lines]


@plain_only
def test_a_rank_that_holds_the_gil_shows_its_stack_and_region(out):
    assert_stack_is_read(out, sys.executable, "gil", [10])


@thorough
@plain_only
@pytest.mark.parametrize(("how", "lines"), [("sleep", [11]), ("spin", [7, 8])])
def test_each_python_here_shows_its_stack(out, how, lines):
    for python in pythons():
        assert_stack_is_read(out, python, how, lines)


@thorough
@pytest.mark.parametrize("pattern", PATTERNS)
def test_only_the_absent_rank_is_named(out, pattern):
    the_one(run_mpi(out, 4, "sleep", [2], pattern=pattern), "hang", "absent", [2])


@thorough
@pytest.mark.parametrize(
    ("fault", "ranks", "settings", "kind", "cause"),
    [
        ("sleep", [1, 2, 3], {}, "hang", "absent"),
        ("sleep", [1], {"step": 30}, "hang", "absent"),
        ("stop_inside", [2], {}, "hang", "stopped"),
        ("sleep_inside", [1], {}, "hang", "stopped"),
        ("cycle", [0, 1, 3], {}, "hang", "deadlock"),
        ("leave", [3], {}, "hang", "exited"),
        ("operation", [3], {}, "desync", None),
        ("exit", [2], {"status": 0}, "rank_died", None),
        ("abort", [2], {}, "rank_died", None),
    ],
)
def test_each_fault_of_an_mpi_job(out, fault, ranks, settings, kind, cause):
    the_one(run_mpi(out, 4, fault, ranks, **settings), kind, cause, ranks)


@thorough
def test_a_mismatch_that_passes_is_a_desync(out):
    done = run_mpi(out, 4, "size", [3], pattern="bcast")
    assert done.status == 0
    assert "returned on all ranks" in the_one(done, "desync", None, [3])["description"]


@thorough
def test_a_hang_is_told_on_time_while_ranks_spin_on_every_core(out):
    size = min(len(os.sched_getaffinity(0)) + 1, 16)
    launcher = [
        "mpirun",
        "--oversubscribe",
        "--bind-to",
        "none",
        "--mca",
        "mpi_yield_when_idle",
        "0",
    ]
    job = program("spin", [1], ms=0, step=300, steps=400)
    _, took_s = run_timed(out, [*launcher, "-np", size, *job], ["--hang-timeout", "2", *ABORT[2:]])
    assert 2 <= took_s <= 4


@thorough
@pytest.mark.parametrize("target", ["mpirun", "workload"])
def test_a_job_that_is_stopped_as_a_whole_has_no_death(out, target):
    with Started(out, [*mpirun(3), *workload(steps=3000, announce_step=12)]) as started:
        started.await_output("at step 12")
        signal_all(started.descendants(target), signal.SIGTERM)
        assert endings(started.finish()) == []


@thorough
def test_a_job_that_is_suspended_as_a_whole_does_not_hang(out):
    job = workload(steps=60, announce_step=12, slow=1, factor=2)
    with Started(out, [*mpirun(3), *job], ABORT) as started:
        started.await_output("at step 12")
        pids = started.descendants()
        for number in (signal.SIGSTOP, signal.SIGCONT):
            signal_all(pids, number)
            time.sleep(3 * (number == signal.SIGSTOP))
        done = started.finish()
    assert (done.status, endings(done)) == (0, [])


@thorough
def test_abort_ends_a_stopped_rank_on_another_host(out, make_hosts):
    hosts = make_hosts()
    job = ["mpirun", *hosts.mpirun_args(), *program("stop", [2])]
    done = run(out, job, ABORT, prefix=hosts.in_hub())
    assert done.status == 124
    assert the_one(done, "hang", "stopped", [2])["hosts"] == [hosts[2].name]
    wait_until(lambda: hosts.pids() == [])


@thorough
@pytest.mark.parametrize(("what", "cause"), [("stuck_host", "absent"), ("stuck_gpu", "stopped")])
def test_a_hang_in_nccl(out, what, cause):
    job = [BUILD / "tests/integration/gpu/nccl_job", "arrivals", "steps=40", f"{what}=2"]
    the_one(run(out, [*mpirun(4), *job], ABORT), "hang", cause, [2])


@needs_pytorch
@pytest.mark.parametrize(
    ("fault", "buffers", "cause", "function"),
    [("spin", False, "absent", "spin"), ("stop", True, "stopped", "<lambda>")],
)
def test_a_hang_in_ddp_has_the_culprits_stack(out, fault, buffers, cause, function):
    done = run_pytorch(out, 3, fault, 1, ["--hang-timeout", "4", *ABORT[2:]], buffers=buffers)
    finding = the_one(done, "hang", cause, [1])
    assert (done.status, finding["first_step"]) == (124, 8)
    assert finding["location"].endswith(f" in {function}")
    assert finding["hang"]["culprits"][0]["region"] == "data_loading"
    drawn = timeline(out)
    assert drawn.named("data_loading (open)", "rank 1")
    assert {item["track"][1] for item in drawn.slices if item["name"].endswith("(in flight)")} >= {
        "rank 0",
        "rank 2",
    }


@needs_pytorch
@pytest.mark.parametrize(
    ("fault", "kind", "cause", "words"),
    [
        ("leave", "hang", "exited", "then failed"),
        ("timeout", "hang", "absent", "then failed"),
        ("timeout_seen_early", "hang", "absent", "then failed"),
        ("size", "desync", None, "12 bytes"),
        ("kill", "rank_died", None, "data_loading"),
        ("raise", "rank_died", None, "a bad batch"),
        ("exit", "rank_died", None, "status 5"),
    ],
)
def test_the_victims_of_a_ddp_job_that_crashes_are_not_named(out, fault, kind, cause, words):
    done = run_pytorch(out, 3, fault, 2, ["--hang-timeout", "20", *ABORT[2:]])
    assert words in the_one(done, kind, cause, [2])["description"]
