"""Faults in the values of a job that really learns: the annotated MPI trainer, or PyTorch's DDP."""

from random import Random

import pytorch
from case import Case, Fault
from product import BUILD, mpirun, run
from real_pytorch import LAYERS, STEPS, launch

TRAINER = BUILD / "examples/train_annotated"

# True of a model this small, on more ranks than cores.
ALLOWED = ["network_bound"]


def train(ranks: int, steps: int, *flags: str) -> Case:
    argv = [*mpirun(ranks), TRAINER, f"--steps={steps}", *flags]
    return Case(
        lambda out: run(out, argv),
        allowed=ALLOWED,
        notes={"ranks": ranks, "steps": steps, "flags": flags},
    )


def plant(random: Random, flag: str, kind: str, cause: str | None, fewest_ranks: int = 3) -> Case:
    """Of two replicas that differ, neither can be blamed."""
    ranks, first = random.randint(fewest_ranks, 6), random.randrange(60)
    rank = random.randrange(ranks)
    case = train(ranks, first + random.randint(40, 80), flag, f"--rank={rank}", f"--from={first}")
    nobody = kind == "gradient_health" or (kind == "divergence" and ranks == 2)
    case.faults, case.first_step = [Fault(kind, [] if nobody else [rank], cause)], first
    return case


def flipped_bit(random: Random) -> Case:
    return plant(random, "--flip-bit", "divergence", "parameter", fewest_ranks=2)


def skipped_reduce(random: Random) -> Case:
    return plant(random, "--skip-reduce", "divergence", "gradient", fewest_ranks=2)


def nan_batch(random: Random) -> Case:
    return plant(random, "--nan-batch", "non_finite", None, fewest_ranks=2)


def wrong_labels(random: Random) -> Case:
    """They change the gradient's size and its direction, so either cause is right."""
    return plant(random, "--wrong-labels", "gradient_outlier", None)


def dead_layer(random: Random) -> Case:
    return plant(random, "--dead-layer", "gradient_health", "dead", fewest_ranks=2)


def healthy(random: Random) -> Case:
    return train(random.randint(2, 6), random.randint(60, 250))


def in_pytorch(random: Random) -> Case:
    layer = random.choice(LAYERS)
    fault, kind, cause = random.choice(
        [
            (f"flip_bit,bit={random.randint(3, 22)}", "divergence", "parameter"),
            ("skip_reduce", "divergence", "gradient"),
            ("nan_batch", "non_finite", None),
            (f"nan_forward,layer={layer}", "non_finite", None),
            (f"nan_backward,layer={layer}", "non_finite", None),
            ("wrong_labels", "gradient_outlier", None),
        ]
    )
    ranks, mode = 2 if kind == "non_finite" else 3, random.choice(["ddp", "bucket_views"])
    rank, first = random.randrange(ranks), random.randrange(2, STEPS // 2)
    fault = f"{fault},rank={rank},step={first}"
    return Case(
        launch(ranks, mode, [fault]),
        [Fault(kind, [rank], cause)],
        allowed=ALLOWED,
        first_step=first,
        busy=True,
        notes={"ranks": ranks, "mode": mode, "fault": fault},
    )


CASES = [flipped_bit, skipped_reduce, nan_batch, wrong_labels, dead_layer, healthy]
if pytorch.PYTHON:
    CASES.append(in_pytorch)
