"""A fault in an unedited PyTorch job is named with its rank, place and step."""

import pytest

from pytorch import NEEDS_PYTORCH, THOROUGH, by_mpirun, fault_kinds, finding, job, watched_once

pytestmark = NEEDS_PYTORCH

WEIGHT = "blocks.1.mlp.up.weight"
TRACED_WITHIN_STEPS = 10
STEPS = 40
# No multiple of the period of any check.
EARLY, MIDDLE, LATE = 11, 23, 37

# Ranks, steps and faults. Importing PyTorch takes longer than training does, so faults that have
# nothing to do with each other share a launch, on different ranks.
LAUNCHES = {
    "forward": (2, STEPS, ["slow_forward,rank=1", f"nan_batch,rank=0,step={LATE}"]),
    "backward": (
        2,
        STEPS,
        [
            "slow_backward,rank=0,by=arithmetic,layer=blocks.2.attn",
            f"nan_forward,rank=1,step={LATE}",
        ],
    ),
    "loader": (2, STEPS, ["slow_loader,rank=0", f"nan_backward,rank=1,step={LATE}"]),
    "gc": (2, STEPS, ["long_gc,rank=1,every=4,ms=120", f"skip_reduce,rank=all,step={LATE}"]),
    "labels_and_bit": (
        3,
        STEPS,
        ["wrong_labels,rank=1", f"flip_bit,rank=2,step={MIDDLE},parameter={WEIGHT}"],
    ),
    "one_skips": (3, EARLY + 3, [f"skip_reduce,rank=1,step={EARLY}"]),
}


def train(out, name):
    ranks, steps, faults = LAUNCHES[name]
    return watched_once(out, by_mpirun(ranks, *job("ddp", steps=steps, faults=faults)))


@pytest.mark.parametrize(
    ("name", "rank", "location", "cause"),
    [
        ("forward", 1, "blocks.1.mlp forward", "blocked"),
        pytest.param("backward", 0, "blocks.2.attn backward", "compute", marks=THOROUGH),
        pytest.param("loader", 0, "data_loading", "data_loading", marks=THOROUGH),
        pytest.param("gc", 1, "gc", "gc", marks=THOROUGH),
    ],
)
def test_a_straggler_is_named_with_its_place(out, name, rank, location, cause):
    done = train(out, name)
    straggler = finding(done, "straggler")
    assert straggler["ranks"] == [rank]
    assert (straggler["location"], straggler["cause"]) == (location, cause)
    assert fault_kinds(done) <= {"straggler", "divergence" if name == "gc" else "non_finite"}


@pytest.mark.parametrize(
    ("name", "rank", "locations"),
    [
        ("forward", 0, ["input"]),
        pytest.param("backward", 1, ["blocks.1.mlp"], marks=THOROUGH),
        # It is born between the MLP's output and its last child's.
        pytest.param("loader", 1, ["blocks.1.mlp", "blocks.1.mlp.down"], marks=THOROUGH),
    ],
    ids=["in_the_batch", "in_forward", "in_backward"],
)
def test_a_nan_is_traced_to_where_it_began(out, name, rank, locations):
    origin = finding(train(out, name), "non_finite")
    assert (origin["ranks"], origin["first_step"]) == ([rank], LATE)
    assert origin["location"] in locations


@pytest.mark.thorough
def test_a_rank_with_wrong_labels_is_an_outlier(out):
    assert finding(train(out, "labels_and_bit"), "gradient_outlier")["ranks"] == [1]


def test_a_flipped_bit_is_traced_to_its_rank_and_tensor(out):
    divergence = finding(train(out, "labels_and_bit"), "divergence")
    assert divergence["ranks"] == [2]
    assert (divergence["location"], divergence["cause"]) == (WEIGHT, "parameter")
    assert MIDDLE <= divergence["first_step"] <= MIDDLE + TRACED_WITHIN_STEPS
    assert divergence["severity"] == "critical"


@pytest.mark.parametrize(
    ("name", "minority", "step"), [("one_skips", [1], EARLY), ("gc", [], LATE)]
)
@THOROUGH
def test_a_skipped_reduce_is_traced_to_its_step(out, name, minority, step):
    divergence = finding(train(out, name), "divergence")
    assert divergence["ranks"] == minority
    assert (divergence["first_step"], divergence["cause"]) == (step, "gradient")
