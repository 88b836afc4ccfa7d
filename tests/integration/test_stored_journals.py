"""Journals that a release wrote open whole in every later one. Never replace these files."""

import json
from pathlib import Path

import pytest

from product import RANKWATCH, call

# By format version. They are runs of the C example, and of the tests' jobs on stand-ins for GPUs.
JOURNALS = Path(__file__).with_name("journals")


@pytest.mark.parametrize(
    ("name", "steps", "events", "finding"),
    [
        ("1/tensors", 16, 1494, ("divergence", [2], "parameter", "hidden")),
        ("1/nccl", 100, 1608, ("straggler", [1], "gpu_throttle", None)),
        ("1/kernels", 40, 1288, ("straggler", [2], "compute", "gelu(float*)")),
    ],
)
def test_a_stored_journal_gives_its_finding(user, name, steps, events, finding):
    done = call(RANKWATCH, "report", "--format=json", JOURNALS / name)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["job"]["steps"], report["job"]["exit_status"]) == (steps, 0)
    assert sum(rank["events"] for rank in report["ranks"]) == events
    worst = report["findings"][0]
    assert tuple(worst.get(field) for field in ("kind", "ranks", "cause", "location")) == finding
    assert {gap["kind"] for gap in report["gaps"]} <= {"reduced_capture", "no_price"}
