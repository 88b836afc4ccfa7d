"""Real jobs that hang, disagree or die, and ones that only pause or are stopped as a whole."""

import os
import signal

from case import Case, Fault
from hanging import ABORT, PATTERNS, program, run_mpi, run_pytorch, run_timed
from product import Started, mpirun, workload
from pytorch import PYTHON

# Tiny steps on shared cores spend much of their time in transfer.
ALLOWED = ("network_bound",)


def planted(rng, fault, kind, cause, culprits=1, patterns=PATTERNS, **settings):
    size = rng.choice((4, 4, 6))
    ranks = sorted(rng.sample(range(size), culprits if culprits > 0 else size + culprits))
    settings = {"pattern": rng.choice(patterns), "step": rng.randrange(8, 20), **settings}
    timing = {}

    def run_case(folder):
        done, took_s = run_timed(folder, [*mpirun(size), *program(fault, ranks, **settings)], ABORT)
        if took_s and kind == "hang":
            timing.update(delay_s=took_s - float(ABORT[1]), step_s=0.005)
        return done

    return Case(
        run_case,
        [Fault(kind, ranks, cause)],
        ALLOWED,
        busy=True,  # those that wait spin
        notes={"size": size, "fault": fault, **settings},
        timing=timing,
    )


def hang_absent(rng):
    return planted(rng, rng.choice(("sleep", "spin")), "hang", "absent")


def hang_most_behind(rng):
    return planted(rng, "sleep", "hang", "absent", -1, ("allreduce", "waited", "polled"))


def hang_stopped(rng):
    if rng.random() < 0.5:
        return planted(rng, "stop", "hang", "stopped")
    fault = rng.choice(("stop_inside", "sleep_inside"))
    return planted(rng, fault, "hang", "stopped", patterns=("allreduce", "waited", "pairs"))


def hang_cycle(rng):
    return planted(rng, "cycle", "hang", "deadlock", rng.choice((2, 3, 0)))


def hang_exited(rng):
    return planted(rng, "leave", "hang", "exited")


def hang_mismatch(rng):
    fault, count = rng.choice((("operation", 16), ("size", 8), ("size", 32), ("size", 30000)))
    return planted(rng, fault, "desync", None, patterns=("allreduce", "waited"), count=count)


def hang_death(rng):
    fault = rng.choice(("signal", "signal", "exit", "abort"))
    number = int(rng.choice((signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGTERM)))
    return planted(rng, fault, "rank_died", None, signal=number, status=rng.choice((0, 1, 3)))


def hang_pytorch(rng):
    fault, kind, cause = rng.choice(
        (
            ("sleep", "hang", "absent"),
            ("gil", "hang", "absent"),
            ("stop", "hang", "stopped"),
            ("leave", "hang", "exited"),
            ("size", "desync", None),
            ("kill", "rank_died", None),
            ("raise", "rank_died", None),
        )
    )
    rank, step, buffers = rng.randrange(3), rng.randrange(4, 12), rng.random() < 0.5
    options = ["--hang-timeout", "2", *ABORT[2:]]
    return Case(
        lambda folder: run_pytorch(folder, 3, fault, rank, options, step, buffers),
        [Fault(kind, [rank], cause)],
        ALLOWED,
        busy=True,
        notes={"fault": fault, "step": step, "buffers": buffers},
    )


def hang_like_pause(rng):
    options = rng.choice(([], ["--hang-timeout", "3", *ABORT[2:]]))
    settings = {"pattern": rng.choice(PATTERNS), "pause_ms": rng.randrange(500, 1500), "ms": 20}
    ranks = [rng.randrange(4)]
    return Case(
        lambda folder: run_mpi(folder, 4, "sleep", ranks, options, **settings),
        allowed=ALLOWED,
        busy=True,
        notes=settings,
    )


def hang_like_cancelled(rng):
    number, target = rng.choice((signal.SIGINT, signal.SIGTERM)), rng.choice(("run", "mpirun"))

    def cancel(folder):
        with Started(folder, [*mpirun(4), *workload(steps=3000, announce_step=12)]) as started:
            started.await_output("at step 12")
            os.kill(
                started.process.pid if target == "run" else started.descendants(target)[0], number
            )
            return started.finish()

    return Case(cancel, allowed=ALLOWED, notes={"signal": number.name, "to": target})


CASES = [
    hang_absent,
    hang_most_behind,
    hang_stopped,
    hang_cycle,
    hang_exited,
    hang_mismatch,
    hang_death,
    *([hang_pytorch] if PYTHON else []),
    hang_like_pause,
    hang_like_cancelled,
]
