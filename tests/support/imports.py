"""Runs `rankwatch import`, and finds or makes the recordings to give it."""

import os
from pathlib import Path

import pytest

from product import RANKWATCH, ROOT, Run, call
from pytorch import bare, by_torchrun

# Read on import: the `user` fixture removes every RANKWATCH_ variable.
DATA = Path(os.environ.get("RANKWATCH_TEST_DATA") or "/nonexistent")
NEEDS_DATA = pytest.mark.skipif(
    not DATA.is_dir(), reason="RANKWATCH_TEST_DATA names no folder of real recordings"
)

_recorded = []


def try_import(folder, *arguments):
    done = call(RANKWATCH, "import", "-o", folder, *arguments)
    return Run(Path(folder), done.returncode, done.stdout, done.stderr)


def imported(folder, *arguments):
    done = try_import(folder, *arguments)
    assert done.status == 0, done.stderr
    return done


def recorded_job(tmp_path_factory):
    """The folder that record_job.py fills with 2 ranks' files. The job runs once for all tests."""
    if not _recorded:
        _recorded.append(None)  # a failure is not repeated either
        folder = tmp_path_factory.mktemp("recorded")
        bare(by_torchrun(2, ROOT / "tests/integration/import/record_job.py", folder))
        _recorded[0] = folder
    assert _recorded[0], "the job failed in an earlier test"
    return _recorded[0]
