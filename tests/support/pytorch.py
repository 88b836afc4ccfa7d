"""Launches PyTorch jobs on loopback, one thread a rank, in the Python that has PyTorch."""

import os
import socket
from pathlib import Path

import pytest

from product import ROOT, call, gap_kinds, mpirun, run

# Read on import: the `user` fixture removes every RANKWATCH_ variable.
PYTHON = os.environ.get("RANKWATCH_TEST_PYTHON")
JOBS = ROOT / "tests/integration/pytorch"
JOB, GPT2, EXAMPLE = JOBS / "job.py", JOBS / "gpt2.py", ROOT / "examples/train_transformer.py"

TAMPERED = JOBS / "tampered.py"

# A test module's `pytestmark`.
NEEDS_PYTORCH = [
    pytest.mark.pytorch,
    pytest.mark.skipif(not PYTHON, reason="RANKWATCH_TEST_PYTHON names no Python with PyTorch"),
]

THOROUGH = pytest.mark.thorough

# The first two are advice. The last is true of a tiny model on gloo.
NO_FAULTS = ("bottleneck", "gradient_health", "network_bound")

OF_THE_MACHINE = ("compute", "cpu_contention", "unknown")

_shared_runs = {}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment(**more):
    return {
        **os.environ,
        "GLOO_SOCKET_IFNAME": "lo",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        # Dynamo's caches would otherwise carry over from one test to the next.
        "TORCHINDUCTOR_CACHE_DIR": str(Path("inductor").resolve()),
        **more,
    }


def by_mpirun(ranks, *script):
    return [*mpirun(ranks), PYTHON, *script]


def by_torchrun(ranks, *script):
    meeting = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *meeting, *script]


def job(*modes, steps, faults=()):
    return [JOB, *modes, f"--steps={steps}", *(f"--fault={fault}" for fault in faults)]


def bare(launch, **variables):
    """The stdout of a job that nothing watches, which must succeed."""
    done = call(*launch, env=environment(**variables))
    assert done.returncode == 0, done.stderr
    return done.stdout


def watched(folder, launch, **variables):
    """The Run of a job under `rankwatch run`. The job must succeed, and no hook may have failed."""
    done = run(folder, launch, env=environment(**variables))
    assert done.status == 0, done.stderr
    assert "reduced_capture" not in gap_kinds(done.report), done.report["gaps"]
    return done


def watched_once(folder, launch):
    """As `watched`, for tests that share a launch because importing PyTorch takes seconds."""
    key = tuple(launch)
    if key not in _shared_runs:
        _shared_runs[key] = None  # a failure can take a whole timeout, and is not repeated either
        _shared_runs[key] = watched(folder, launch)
    assert _shared_runs[key], "this launch failed in an earlier test"
    return _shared_runs[key]


def results(stdout, mode):
    """Each rank's result line for `mode`, as a dictionary, in the order of the ranks."""
    lines = [line for line in stdout.splitlines() if line.startswith(f"result mode={mode} ")]
    rows = [dict(word.split("=") for word in line.split()[2:]) for line in lines]
    assert rows, f"no result for {mode} in:\n{stdout}"
    return sorted(rows, key=lambda row: int(row["rank"]))


def faults(done):
    findings = done.report["findings"]
    return [f for f in findings if f["severity"] != "low" and f["kind"] not in NO_FAULTS]


def faults_of_the_job(done):
    """Less what the machine may really do to a job that fills its cores: slow it in no one place.

    How often a healthy job gets such a finding is for the scorecard to measure.
    """
    return [
        fault
        for fault in faults(done)
        if fault["kind"] not in ("straggler", "slowdown", "imbalance")
        or fault.get("location")
        or (fault["kind"] == "straggler" and fault["cause"] not in OF_THE_MACHINE)
    ]


def finding(done, kind):
    """The one fault of this kind."""
    found = [fault for fault in faults(done) if fault["kind"] == kind]
    assert len(found) == 1, done.stderr
    return found[0]


def fault_kinds(done):
    return {fault["kind"] for fault in faults_of_the_job(done)}
