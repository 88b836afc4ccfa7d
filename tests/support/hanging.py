"""Jobs that hang, disagree or die on request."""

from product import BUILD, mpirun, run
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


def run_pytorch(folder, size, fault, rank, options=ABORT, step=8, buffers=False):
    script = [JOBS / "hanging.py", fault, rank, step, *(["buffers"] if buffers else [])]
    return run(folder, by_torchrun(size, *script), options, env=environment())
