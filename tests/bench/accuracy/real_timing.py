"""Stragglers, imbalance and slowdowns in a real MPI job."""

import os
import time

import hosts
from case import Case, Fault
from grid import bits, grid_job, step_s, without_faults
from product import Started, run

# Replicas, stages and shards.
SHAPES = [(2, 1, 1), (4, 1, 1), (8, 1, 1), (2, 1, 2), (4, 1, 2), (2, 2, 1), (2, 4, 1), (2, 2, 2)]
PIPELINES = [(1, 2, 1), (1, 4, 1), (1, 2, 2), (2, 2, 1), (2, 4, 1), (2, 2, 2)]
STEPS = 56
ON_LOOPBACK = ("RANKWATCH_ADDRESS", "OMPI_MCA_btl", "OMPI_MCA_oob_tcp_if_include")


def scale(rng, least, most):
    return round(least * (most / least) ** rng.random(), 3)


def factor(rng):
    """From 5% to twice as slow."""
    return round(1 + scale(rng, 0.05, 1), 3)


def draw(rng, shapes=SHAPES):
    replicas, stages, shards = rng.choice(shapes)
    batches = rng.randint(stages, stages + 1) if stages > 1 else 1
    return {
        "replicas": replicas,
        "stages": stages,
        "shards": shards,
        "batches": batches,
        "interleaved": rng.randint(0, 1),
        "isend": rng.randint(0, 1),
        "norm": rng.randint(0, 1) if replicas > 1 else 1,
        "ms": round(rng.randint(45, 60) * batches / (batches + stages - 1)),
        "steps": STEPS,
        "seed": rng.randrange(1000),
    }


def size(job):
    return job["replicas"] * job["stages"] * job["shards"]


def run_timed(folder, job, timing):
    """Notes how long after its onset the fault is announced."""
    times = {}
    with Started(folder, grid_job(job)) as started:
        while started.process.poll() is None and len(times) < 2:
            said = (
                folder.with_suffix(".stdout").read_text()
                + folder.with_suffix(".stderr").read_text()
            )
            for text in ("the fault begins", "while the job runs"):
                if text in said:
                    times.setdefault(text, time.monotonic())
            time.sleep(0.01)
        done = started.finish()
    if len(times) == 2:
        timing.update(
            delay_s=times["while the job runs"] - times["the fault begins"], step_s=step_s(done)
        )
    return done


def case(job, faults=(), priced=True, onset=True):
    job.setdefault("timed_from", max(2, job.get("from", 0)))
    timing = {}
    return Case(
        run=lambda folder: run_timed(folder, job, timing if onset else {}),
        faults=faults,
        first_step=job.get("from", 0) if onset and faults else None,
        without_fault=(lambda folder: run(folder, grid_job(without_faults(job))))
        if faults and priced
        else None,
        step_s=step_s,
        timing=timing,
        notes=job,
    )


def slow_rank(rng, shapes=SHAPES, **more):
    job = draw(rng, shapes)
    rank = rng.randrange(size(job))
    job |= {
        "slow": bits(rank),
        "factor": factor(rng),
        "from": rng.choice([0, rng.randint(14, 24)]),
        **more,
    }
    return job, [Fault("straggler", [rank], "blocked")]


def one_rank(rng):
    return case(*slow_rank(rng))


def in_2x2x2(rng):
    return case(*slow_rank(rng, [(2, 2, 2)]))


def by_a_fifth(rng):
    return case(*slow_rank(rng, factor=1.2, **{"from": rng.randint(20, 30)}))


def two_ranks(rng):
    job = draw(rng, [(8, 1, 1), (4, 1, 2), (4, 2, 1), (6, 1, 1)])
    first, second = rng.sample(range(size(job)), 2)
    job |= {
        "slow": bits(first),
        "factor": factor(rng),
        "slow2": bits(second),
        "factor2": factor(rng),
    }
    return case(job, [Fault("straggler", [first, second], "blocked")])


def one_host(rng):
    job = draw(rng, [(8, 1, 1), (4, 1, 2), (2, 2, 2)])
    first = 2 * rng.randrange(4)
    job |= {"slow": bits(first, first + 1), "factor": factor(rng)}

    def on_hosts(folder):
        environment = {name: value for name, value in os.environ.items() if name not in ON_LOOPBACK}
        with hosts.Hosts(4) as cluster:
            launcher = ["mpirun", *cluster.mpirun_args(2)]
            return run(folder, grid_job(job, launcher), prefix=cluster.in_hub(), env=environment)

    return Case(on_hosts, [Fault("straggler", [first, first + 1], "blocked")], busy=True, notes=job)


def that_stops(rng):
    first = rng.randint(5, 12)
    return case(*slow_rank(rng, **{"from": first}, until=first + rng.randint(18, 24), timed_from=2))


def on_and_off(rng):
    on = rng.randint(1, 6)
    return case(
        *slow_rank(rng, **{"from": 3}, on=on, period=on + rng.randint(1, on + 1)), onset=False
    )


def with_no_peer(rng):
    return case(*slow_rank(rng, [(1, 2, 1), (1, 4, 1)], **{"from": rng.randint(16, 26)}))


def long_stage(rng):
    job = draw(rng, PIPELINES)
    job |= {"long_stage": rng.randrange(job["stages"]), "longer": factor(rng)}
    ranks = [
        rank
        for rank in range(size(job))
        if rank // job["shards"] % job["stages"] == job["long_stage"]
    ]
    return case(job, [Fault("imbalance", ranks, "stage")], onset=False)


def uneven_batches(rng):
    job = draw(rng) | {"uneven": scale(rng, 0.3, 0.8)}
    return case(job, [Fault("imbalance", [], "uneven_work")], onset=False)


def rotating_pauses(rng):
    job = draw(rng) | {"rotating": 1, "period": rng.randint(1, 2), "pause_ms": rng.randint(20, 50)}
    return case(job, [Fault("imbalance", [], "rotating_pause")], onset=False)


def all_ranks(rng):
    job = draw(rng, SHAPES + PIPELINES)
    job |= {"slow": bits(*range(size(job))), "factor": factor(rng), "from": rng.randint(16, 26)}
    return case(job, [Fault("slowdown", [], "blocked")])


def healthy(rng):
    return case(draw(rng, SHAPES + PIPELINES) | {"steps": 40})


def healthy_checkpoints(rng):
    job = draw(rng, SHAPES + PIPELINES) | {"steps": 40}
    period = rng.randint(5, 20)
    pausing = rng.choice([[0], range(size(job))])
    return case(
        job
        | {
            "pausing": bits(*pausing),
            "pause_ms": rng.randint(30, 150),
            "from": period,
            "period": period,
        }
    )


def healthy_varying(rng):
    return case(draw(rng, SHAPES + PIPELINES) | {"steps": 40, "varying": scale(rng, 0.05, 0.6)})


CASES = [
    one_rank,
    in_2x2x2,
    by_a_fifth,
    two_ranks,
    *([] if hosts.skip_reason() else [one_host]),
    that_stops,
    on_and_off,
    with_no_peer,
    long_stage,
    uneven_batches,
    rotating_pauses,
    all_ranks,
    healthy,
    healthy_checkpoints,
    healthy_varying,
]
