"""`rankwatch diff` as a command. tests/unit/test_diff.c has its rules."""

import json
from pathlib import Path

import pytest

from product import BUILD, RANKWATCH, ROOT, call, mpirun, run
from pytorch import by_torchrun
from timelines import HOSTILE, TAMED, imported_job


def diff(before, after, *options):
    done = call(RANKWATCH, "diff", before, after, "--format", "json", *options)
    assert done.stderr == ""
    return done.returncode, json.loads(done.stdout)


def test_a_slower_layer_fails_and_its_name_stays_text(user):
    def spoil(data):
        return data.replace(b"<b>", b"\xff<b>")

    before = imported_job("be\x1bfore", spoil, layer=HOSTILE)
    assert diff(before, imported_job("again", spoil, layer=HOSTILE, seed=1))[0] == 0
    after = imported_job("after", spoil, layer=HOSTILE, slow=("all", 1), seed=2)

    status, found = diff(before, after)
    assert (status, found["verdict"], found["severity"]) == (1, "regression", "medium")
    first = found["parts"][0]
    assert (first["name"], first["status"]) == (f"?{TAMED}", "slower")
    assert first["change"] == pytest.approx(0.2, abs=0.01)
    assert diff(before, after, "--fail-on", "high")[0] == diff(after, before)[0] == 0

    done = call(RANKWATCH, "diff", before, after)
    assert done.returncode == 1
    assert f"?{TAMED} forward is 20% slower" in done.stdout
    assert done.stdout.index("Step time") < done.stdout.index("Slower")
    assert "\x1b" not in done.stdout


def test_a_label_that_is_cut_stays_text(user):
    def nest(data):
        for old, lead in ((b'"forward", "kind": "forward"', ""), (b'"mlp", "kind": "layer"', "x")):
            data = data.replace(old, f'"{lead}{"é" * 120}"'.encode())
        inner = [line for line in data.splitlines(True) if "xé".encode() in line]
        return data + b"".join(inner).replace(b'"x', b'"y')

    folder = imported_job("job", nest)
    labels = [part["label"] for part in diff(folder, folder)[1]["parts"]]
    assert [label[0] for label in labels if label.endswith("é?")] == ["y"]


def test_a_slower_kernel_is_named_in_a_few_steps(user):
    before = imported_job("before", first=10, steps=4)
    status, found = diff(before, imported_job("after", first=10, steps=4, gemm_ms=1.3))
    changed = [part for part in found["parts"] if part["status"] != "same"]
    assert status == 1
    assert [(part["kind"], part["name"]) for part in changed] == [("kernel", "gemm")]

    status, found = diff(before, imported_job("short", first=10, steps=1, gemm_ms=1.3))
    assert (status, found["verdict"]) == (0, "insufficient_data")


def test_what_is_no_run_is_refused(user):
    before = imported_job("before", steps=3)
    Path("empty").mkdir()
    for arguments, words in (
        ([before, "absent"], "cannot read the folder absent"),
        (["empty", before], "empty is no rankwatch recording"),
        ([before], "too few arguments"),
        ([before, before, "--format", "html"], "text or json"),
    ):
        done = call(RANKWATCH, "diff", *arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert words in done.stderr


@pytest.mark.thorough
def test_a_real_job_passes_twice_and_fails_with_a_fault(user):
    job = [*mpirun(2), BUILD / "examples/train_annotated", "--steps", "60"]
    before, again = run("before", job).folder, run("again", job).folder
    status, found = diff(before, again)
    assert status == 0, found["summary"]
    assert [row.get("first_step") for row in found["values"]] == [None] * 3

    status, found = diff(before, run("wrong", [*job, "--wrong-labels", "--from", "41"]).folder)
    assert [row["first_step"] for row in found["values"]] == [41] * 3
    status, found = diff(before, run("slow", [*job, "--slow-layer", "--from", "0"]).folder)
    assert (status, found["parts"][0]["name"]) == (1, "hidden")


@pytest.mark.pytorch
@pytest.mark.thorough
def test_pytorch_runs_pass_and_a_slow_layer_is_named(user):
    job = by_torchrun(2, ROOT / "examples/train_transformer.py")
    before = run("before", job).folder
    status, found = diff(before, run("again", job).folder)
    assert status == 0, found["summary"]
    status, found = diff(before, run("slow", [*job, "--fault=slow-layer", "--fault-step=0"]).folder)
    assert status == 1
    assert "blocks.1.mlp forward" in found["summary"]
