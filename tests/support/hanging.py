"""Jobs that hang, disagree or die on request."""

import time
from pathlib import Path

from product import BUILD, Started, mpirun, run, wait_until
from pytorch import JOBS, by_torchrun, environment

HANGING = str(BUILD / "tests/integration/hanging")
ABORT = ["--hang-timeout", "1", "--on-hang", "abort"]
PATTERNS = (
    "allreduce",
    "waited",
    "polled",
    "bcast",
    "halo",
    "shift",
    "pipeline",
    "pairs",
    "anyone",
)


def program(fault, ranks, **settings):
    settings = {"fault": fault, "ranks": sum(1 << rank for rank in ranks), **settings}
    return [HANGING, *(f"{name}={value}" for name, value in settings.items())]


def run_mpi(folder, size, fault, ranks, options=ABORT, **settings):
    return run(folder, [*mpirun(size), *program(fault, ranks, **settings)], options)


def run_timed(folder, launch, options):
    """The Run, and the seconds from the fault to the announcement of a hang, or None."""
    with Started(folder, launch, options) as started:
        stderr, told = Path(f"{folder}.stderr"), None
        wait_until(
            lambda: "the job hangs" in stderr.read_text() or started.process.poll() is not None
        )
        if started.process.poll() is None:
            told = time.monotonic()
        done = started.finish()
    onsets = [
        float(line.split()[2]) for line in done.stdout.splitlines() if line.startswith("fault at")
    ]
    return done, told - max(onsets) if told and onsets else None


def run_pytorch(folder, size, fault, rank, options=ABORT, step=8, buffers=False):
    script = [JOBS / "hanging.py", fault, rank, step, *(["buffers"] if buffers else [])]
    return run(folder, by_torchrun(size, *script), options, env=environment())
