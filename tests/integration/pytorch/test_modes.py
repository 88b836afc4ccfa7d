"""Healthy PyTorch jobs keep their results to the bit, are recorded, and are blamed for nothing."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from product import gap_kinds, run
from pytorch import (
    EXAMPLE,
    GPT2,
    NEEDS_PYTORCH,
    TAMPERED,
    THOROUGH,
    bare,
    by_mpirun,
    by_torchrun,
    environment,
    faults_of_the_job,
    job,
    results,
    watched,
    watched_once,
)

pytestmark = NEEDS_PYTORCH

# More than the 8 in which every weight is checked once.
STEPS = 12

# Importing PyTorch takes longer than a mode does, so modes share launches.
LAUNCHES = {
    "replicas": ["bucket_views", "comm_hook", "conv", "manual", "workers", "save", "evaluation"],
    "unusual_steps": [
        "accumulation",
        "checkpoint",
        "checkpoint_reentrant",
        "grad_scaler",
        "closure",
    ],
    "uneven_steps": ["two_optimizers", "join"],
    "shards": ["fsdp2", "tensor_parallel"],
    "compiled": ["compile_model", "compile_ddp", "compile_blocks", "compile_function"],
}
LAUNCH_OF = {mode: launch for launch, modes in LAUNCHES.items() for mode in modes}

# Whether a call's parts are equal is not a difference that the job's own count makes.
PLAIN_OPERATION = {
    "allgatherv": "allgather",
    "alltoallv": "alltoall",
    "reduce_scatter_block": "reduce_scatter",
}


def is_quick(name):
    return LAUNCH_OF.get(name, name) in ("ddp", "shards")


def cases(names):
    """Of modes or launches."""
    return [pytest.param(name, marks=[] if is_quick(name) else [THOROUGH]) for name in names]


@cache
def bare_output(quick):
    modes = [mode for mode in ["ddp", *LAUNCH_OF] if is_quick(mode) == quick]
    return bare(by_mpirun(2, *job(*modes, steps=STEPS)))


def bare_results(mode):
    return results(bare_output(is_quick(mode)), mode)


@pytest.fixture
def launch(out):
    return lambda name: watched_once(out, by_mpirun(2, *job(*LAUNCHES[name], steps=STEPS)))


def layers_by_name(done):
    return {layer["name"]: layer for layer in done.report["layers"]}


def test_torchrun_records_steps_layers_and_ddps_own_calls(out):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import os\nif 'RANK' in os.environ:\n    open('ran-' + os.environ['RANK'], 'w').close()\n"
    )
    launcher = by_torchrun(2, *job("ddp", steps=STEPS))
    done = watched(out, launcher, PYTHONPATH=str(Path("site").resolve()))
    assert results(done.stdout, "ddp") == bare_results("ddp")
    assert sorted(path.name for path in Path().glob("ran-*")) == ["ran-0", "ran-1"]
    assert faults_of_the_job(done) == []
    assert done.warnings == []
    assert "compiled" not in gap_kinds(done.report)

    summary = done.report["job"]
    assert (summary["ranks"], summary["ranks_seen"], summary["steps"]) == (2, 2, STEPS)
    assert done.calls("allreduce") == STEPS  # the model fits in one bucket

    layers = layers_by_name(done)
    assert {f"blocks.{n}.{part}" for n in range(3) for part in ("attn", "mlp")} <= layers.keys()
    mlp = layers["blocks.1.mlp"]
    width, hidden, tokens = 48, 192, 16 * 16
    assert mlp["type"] == "MLP"
    assert mlp["parameters"] == 2 * width * hidden + hidden + width
    assert mlp["parameter_bytes"] == 4 * mlp["parameters"]
    assert mlp["output_bytes"] == 4 * tokens * width
    assert mlp["forward_s"] > 0
    assert mlp["backward_s"] > 0
    assert not mlp.get("compiled")


@pytest.mark.parametrize("mode", cases(LAUNCH_OF))
def test_results_stay_the_same_to_the_bit(launch, mode):
    """So do Dynamo's counts, calls of comm hook and fused kernel, and a saved model's needs."""
    assert results(launch(LAUNCH_OF[mode]).stdout, mode) == bare_results(mode)


@pytest.mark.parametrize("name", cases(LAUNCHES))
def test_healthy_modes_are_seen_and_give_no_fault(launch, name):
    done = launch(name)
    assert faults_of_the_job(done) == []
    assert done.report["job"]["ranks_seen"] == 2
    assert done.report["layers"]
    assert not gap_kinds(done.report) & {"lost_events", "unmatched"}


@pytest.mark.parametrize("name", cases(name for name in LAUNCHES if name != "uneven_steps"))
def test_a_step_is_an_optimizer_step_even_if_the_scaler_skips_it(launch, name):
    assert launch(name).report["job"]["steps"] == STEPS * len(LAUNCHES[name])


@THOROUGH
def test_the_modes_do_what_they_are_there_for(user):
    def note(mode, name):
        return bare_results(mode)[0][name]

    skipped = [int(step) for step in note("grad_scaler", "skipped").split(",")]
    assert len(skipped) < STEPS
    assert skipped[-1] >= len(skipped), "no overflow after a good step"
    assert note("comm_hook", "hook_calls") == str(STEPS)
    assert int(note("evaluation", "fused_calls")) > 0
    assert note("save", "needs") == "models,torch"
    for mode in LAUNCHES["compiled"]:
        assert int(note(mode, "graphs")) > 0


def test_the_calls_of_sharded_models_are_recorded(launch):
    done = launch("shards")
    assert done.calls("allgather") >= 4 * STEPS  # FSDP2's three blocks and its root
    assert done.calls("allreduce") >= 6 * STEPS  # three parallel MLPs, forward and backward


@THOROUGH
def test_a_compiled_region_is_one_layer_and_the_report_says_so(launch):
    done = launch("compiled")
    assert "compiled" in gap_kinds(done.report)
    compiled = {layer["name"] for layer in done.report["layers"] if layer.get("compiled")}
    assert {"blocks.0", "blocks.1"} <= compiled
    assert layers_by_name(done)["blocks.2.mlp"]["forward_s"] > 0


@THOROUGH
def test_every_distributed_call_is_counted_once(out):
    repeats = 3
    done = watched(out, by_mpirun(3, *job("calls", steps=repeats)))
    made = results(done.stdout, "calls")[0]
    expected = Counter({op: int(count) for op, count in made.items() if op not in ("rank", "hash")})
    expected["barrier"] += 1  # the job's last
    seen, in_subgroup = Counter(), Counter()
    for row in done.report["collectives"] + done.report["messages"]:
        seen[PLAIN_OPERATION.get(row["op"], row["op"])] += row["calls"]
    for row in done.report["collectives"]:
        if row["members"] == "1-2" and row["op"] != "comm_create":
            in_subgroup[row["op"]] += row["calls"]
    del seen["comm_create"]
    assert seen == expected
    assert in_subgroup == {"allreduce": repeats, "bcast": repeats}
    assert "unmatched" not in gap_kinds(done.report)
    assert faults_of_the_job(done) == []


@THOROUGH
def test_hugging_faces_gpt2_gives_no_fault(out):
    done = watched(out, by_mpirun(2, GPT2, "--steps=30"))
    assert len(results(done.stdout, "gpt2")) == 2
    assert faults_of_the_job(done) == []
    assert done.report["job"]["steps"] == 30
    assert layers_by_name(done)["transformer.h.1.attn"]["type"] == "GPT2Attention"


@THOROUGH
def test_the_example_learns_and_gives_no_fault(out):
    done = watched(out, by_mpirun(2, EXAMPLE, "--steps=80"))
    assert int(re.findall(r"accuracy (\d+)%", done.stdout)[-1]) > 50
    assert faults_of_the_job(done) == []
    assert done.report["job"]["steps"] == 80
    assert all(row["compared"] and not row["differed"] for row in done.report["tensors"])


@THOROUGH
def test_a_failure_of_ours_never_reaches_the_job(out):
    script = job("ddp", steps=STEPS)
    done = run(out, by_mpirun(2, TAMPERED, "failing", *script), env=environment())
    assert done.status == 0, done.stderr
    assert results(done.stdout, "ddp") == bare_results("ddp")
    told = [gap["description"] for gap in done.report["gaps"] if gap["kind"] == "reduced_capture"]
    assert len(told) == 3
    assert all("OSError: planted" in description for description in told)
    assert done.report["job"]["steps"] == STEPS
