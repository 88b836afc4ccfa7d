"""What each installed library exports. They are loaded into jobs, where a stray symbol could take
the place of the job's own, and programs that were linked against a release need all of its own."""

from pathlib import Path

import pytest

from product import PREFIX, SANITIZED, call

LISTS = Path(__file__).with_name("exports")
INSTALLED = {path.name: path for path in PREFIX.rglob("*.so*") if not path.is_symlink()}


@pytest.mark.skipif(SANITIZED, reason="the sanitizers add symbols")
@pytest.mark.parametrize("name", sorted({"librankwatch.so.0", *INSTALLED}))
def test_a_library_exports_what_its_list_has_and_no_more(name):
    done = call("nm", "--dynamic", "--defined-only", INSTALLED[name])
    exported = {line.split()[-1] for line in done.stdout.splitlines()}
    assert exported == set((LISTS / f"{name}.txt").read_text().split())
