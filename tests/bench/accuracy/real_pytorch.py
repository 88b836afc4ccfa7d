"""Stragglers in an unedited DDP job, whose all-reduces overlap the backward pass."""

import math
from collections.abc import Callable
from pathlib import Path
from random import Random

import pytorch
from case import Case, Fault
from product import Run, run

STEPS = 50
LAYERS = [f"blocks.{block}.{part}" for block in range(3) for part in ("attn", "mlp")]

# Every rank sleeps in its layers, as if a device ran them. A step on shared cores varies too much
# for two runs to be compared.
DEVICE_MS = 100
DEVICE = [
    f"slow_forward,rank=all,layer=blocks.0.mlp,ms={0.4 * DEVICE_MS}",
    f"slow_backward,rank=all,layer=blocks.2.mlp,ms={0.3 * DEVICE_MS}",
    f"slow_backward,rank=all,layer=blocks.0.mlp,ms={0.3 * DEVICE_MS}",
]


def launch(ranks: int, mode: str, faults: list[str]) -> Callable[[Path], Run]:
    argv = pytorch.by_mpirun(ranks, *pytorch.job(mode, steps=STEPS, faults=faults))
    return lambda out: run(out, argv, env=pytorch.environment())


def draw_extra_ms(random: Random, least: float) -> float:
    return round(DEVICE_MS * math.exp(random.uniform(math.log(least), 0)), 1)


def straggler(random: Random, fault: str, cause: str, first: int | None = None) -> Case:
    """A fault that is there from the start has its price checked."""
    ranks, mode = random.choice([2, 2, 3]), random.choice(["ddp", "bucket_views"])
    slow = random.randrange(ranks)
    fault = f"{fault},rank={slow},step={first or 0}"
    return Case(
        launch(ranks, mode, [*DEVICE, fault]),
        [Fault("straggler", [slow], cause)],
        without_fault=launch(ranks, mode, DEVICE) if first is None else None,
        busy=True,
        notes={"ranks": ranks, "mode": mode, "fault": fault},
    )


def slow_layer(random: Random) -> Case:
    kind = random.choice(["slow_forward", "slow_backward"])
    by, cause = random.choice([("sleep", "blocked"), ("arithmetic", "compute")])
    fault = f"{kind},layer={random.choice(LAYERS)},by={by},ms={draw_extra_ms(random, 0.08)}"
    return straggler(random, fault, cause)


def slow_loader(random: Random) -> Case:
    return straggler(random, f"slow_loader,ms={draw_extra_ms(random, 0.08)}", "data_loading")


def long_collections(random: Random) -> Case:
    every = random.randint(2, 5)
    fault = f"long_gc,every={every},ms={every * draw_extra_ms(random, 0.16) / 2:.1f}"
    return straggler(random, fault, "gc", first=random.randrange(STEPS // 3))


def healthy(random: Random) -> Case:
    modes = ["ddp", "bucket_views", "comm_hook", "accumulation", "checkpoint", "grad_scaler"]
    ranks, mode = random.choice([2, 2, 3]), random.choice(modes)
    # The scaler's model has no third block.
    asleep = mode != "grad_scaler" and random.random() < 0.5
    return Case(
        launch(ranks, mode, DEVICE if asleep else []),
        allowed=[] if asleep else ["network_bound"],
        busy=True,
        notes={"ranks": ranks, "mode": mode, "asleep": asleep},
    )


CASES = [slow_layer, slow_loader, long_collections, healthy] if pytorch.PYTHON else []
