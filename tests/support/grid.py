"""Runs jobs/grid_job.c, an MPI job with tensor, pipeline and replica groups."""

from product import BUILD, mpirun

FAULT_SETTINGS = ("slow", "slow2", "pausing", "rotating", "uneven", "longer")


def bits(*ranks):
    return sum(1 << rank for rank in ranks)


def grid_job(settings, launcher=None):
    size = settings["replicas"] * settings.get("stages", 1) * settings.get("shards", 1)
    words = (f"{name}={value}" for name, value in settings.items())
    return [*(launcher or mpirun(size)), BUILD / "tests/integration/grid_job", *words]


def without_faults(settings):
    return {name: value for name, value in settings.items() if name not in FAULT_SETTINGS}


def step_s(done):
    """By the job's own clock."""
    return float(done.stdout.partition("step_s ")[2].split()[0])
