"""Stragglers that lack CPU time, storage or memory, and healthy jobs that use as much."""

import math
from collections.abc import Callable
from pathlib import Path
from random import Random

import pytorch
from case import Case, Fault
from hunger import has_storage, hog, hungry, quota, quota_parent
from product import Run, mpirun, run

RUN_MS = 2200

CAUSES = {
    "compute": "compute",
    "sleep": "blocked",
    "log": "blocked",
    "read": "io",
    "sync": "io",
    "copy": "io",
    "minor": "memory",
    "major": "memory",
}
ON_CPU = ("compute", "copy", "minor")
ON_STORAGE = ("read", "sync", "major")


def between(random: Random, low: float, high: float) -> float:
    return round(math.exp(random.uniform(math.log(low), math.log(high))), 2)


def possible(*faults: str) -> list[str]:
    return [fault for fault in faults if fault not in ON_STORAGE or has_storage(Path())]


def launch(ranks: int, **settings: object) -> Callable[[Path], Run]:
    return lambda out: run(out, [*mpirun(ranks), *hungry(**settings)])


def does_more(random: Random, *faults: str) -> Case:
    fault = random.choice(possible(*faults))
    ranks, ms = random.choice([2, 2, 3, 4]), between(random, 10, 30)
    # Work on a core varies by 3%, and two ranks or more on each by much more.
    work = random.choice(["sleep", "compute"]) if ranks == 2 else "sleep"
    extra_ms = round(
        ms * between(random, 0.2 if fault in ON_CPU or work != "sleep" else 0.05, 1), 2
    )
    steps, slow = round(RUN_MS / (ms + extra_ms)), random.randrange(ranks)
    first = random.choice([0, random.randrange(8, steps // 3)])
    settings = {"work": work, "ms": ms, "steps": steps, "slow": slow, "fault": fault}
    settings |= {"extra_ms": extra_ms, "from": first}
    return Case(
        launch(ranks, **settings),
        [Fault("straggler", [slow], CAUSES[fault])],
        first_step=first,
        busy=True,
        notes={"ranks": ranks, **settings},
    )


def cause_compute_or_sleep(random: Random) -> Case:
    return does_more(random, "compute", "sleep", "log")


def cause_more_arithmetic(random: Random) -> Case:
    """A fixed amount of it, so that the cores' own changes of speed are in the way."""
    slow, ms, more = random.randrange(2), between(random, 10, 30), between(random, 0.2, 1)
    settings = {"work": "multiply", "ms": ms, "fault": "multiply", "extra_ms": round(more * ms, 1)}
    job = launch(2, slow=slow, steps=round(RUN_MS / ms), **settings)
    return Case(job, [Fault("straggler", [slow], "compute")], busy=True, notes=settings)


def cause_io(random: Random) -> Case:
    return does_more(random, "read", "sync", "copy")


def cause_memory(random: Random) -> Case:
    return does_more(random, "minor", "major")


def cause_other_process(random: Random) -> Case:
    slow, ms, cores = random.randrange(2), between(random, 10, 30), random.sample([0, 1], 2)
    job = launch(2, work="compute", ms=ms, steps=round(RUN_MS / ms / 2), cores=listed(cores))

    def beside_a_hog(out: Path) -> Run:
        with hog(cores[slow]):
            return job(out)

    faults = [Fault("straggler", [slow], "cpu_contention")]
    return Case(beside_a_hog, faults, busy=True, notes={"ms": ms, "cores": cores})


def listed(cores: list[int]) -> str:
    return ",".join(map(str, cores))


def cause_shared_core(random: Random) -> Case:
    ranks, core, ms = random.choice([2, 3]), random.randrange(2), between(random, 5, 25)
    pair = sorted(random.sample(range(ranks), 2))
    cores = listed([core if rank in pair else 1 - core for rank in range(ranks)])
    return Case(
        launch(ranks, work="compute", ms=ms, steps=round(RUN_MS / ms / 2), cores=cores),
        [Fault("straggler", pair, "cpu_contention")],
        busy=True,
        notes={"ms": ms, "cores": cores},
    )


def cause_quota(random: Random) -> Case:
    slow, ms, cores = random.randrange(2), between(random, 15, 30), between(random, 0.3, 0.75)

    def under_a_quota(out: Path) -> Run:
        with quota(cores) as group:
            steps = round(RUN_MS * cores / ms)
            return launch(2, work="compute", ms=ms, steps=steps, slow=slow, group=group)(out)

    faults = [Fault("straggler", [slow], "cpu_contention")]
    return Case(under_a_quota, faults, busy=True, notes={"ms": ms, "quota": cores})


def cause_in_pytorch(random: Random) -> Case:
    fault = random.choice(possible("sleep", "read", "sync", "minor"))
    slow, ms = random.randrange(2), between(random, 8, 30)
    job = pytorch.by_mpirun(
        2, pytorch.JOBS / "hungry.py", round(RUN_MS / (10 + ms)), slow, fault, ms
    )
    return Case(
        lambda out: run(out, job, env=pytorch.environment()),
        [Fault("straggler", [slow], CAUSES[fault])],
        allowed=["network_bound"],
        busy=True,
        notes={"fault": fault, "ms": ms},
    )


def cause_same_use(random: Random) -> Case:
    work, ms = random.choice(possible(*CAUSES)), between(random, 10, 30)
    job = launch(2, work=work, ms=ms, steps=round(RUN_MS / ms))
    return Case(job, busy=True, notes={"work": work, "ms": ms})


def cause_same_arithmetic(random: Random) -> Case:
    ranks, ms = random.choice([2, 2, 4]), between(random, 10, 30)
    job = launch(ranks, work="multiply", ms=ms, steps=round(2 * RUN_MS / ms / ranks))
    return Case(job, busy=True, notes={"ranks": ranks, "ms": ms})


def cause_harmless_binding(random: Random) -> Case:
    """Ranks that sleep on one core, or that compute on a core each."""
    work, cores = random.choice([("sleep", "0,0"), ("sleep", "0,1,1"), ("compute", "0,1")])
    ms = between(random, 10, 30)
    job = launch(cores.count(",") + 1, work=work, ms=ms, steps=round(RUN_MS / ms), cores=cores)
    return Case(job, busy=True, notes={"work": work, "ms": ms, "cores": cores})


CASES = [
    cause_compute_or_sleep,
    cause_more_arithmetic,
    cause_io,
    cause_memory,
    cause_other_process,
    cause_shared_core,
    *([cause_quota] if quota_parent() else []),
    *([cause_in_pytorch] if pytorch.PYTHON else []),
    cause_same_use,
    cause_same_arithmetic,
    cause_harmless_binding,
]
