"""Each fuzz target on its seeds, its past finds and a fixed series of mutations."""

import sys
from pathlib import Path

import pytest

from product import BUILD, SANITIZED, call

FUZZER = BUILD / "tests/fuzz/fuzz"
SEEDS = Path(__file__).parents[1] / "fuzz/seeds.py"
RUNS = {
    "wire": 12,
    "ring": 30,
    "journal": 14,
    "profiler": 40,
    "json_lines": 40,
    "flight": 40,
    "config": 100,
}


@pytest.mark.skipif(not SANITIZED, reason="it runs under the sanitizers")
@pytest.mark.parametrize("target", RUNS)
def test_a_target_survives_its_seeded_run(tmp_path, target):
    done = call(sys.executable, SEEDS, FUZZER, target, tmp_path / "seeds", 30)
    assert done.returncode == 0, done.stderr
    seeds = sorted((tmp_path / "seeds").iterdir())
    done = call(FUZZER, f"--target={target}", f"-runs={RUNS[target]}", *seeds, cwd=tmp_path)
    assert done.returncode == 0, f"{done.stderr[-4000:]}\nThe input is {tmp_path}/last-input"
    assert seeds and done.stdout == f"{len(seeds)} files and {RUNS[target]} mutations\n"
