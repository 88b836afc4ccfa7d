"""Jobs that lack CPU time, storage or memory, and what takes those from them."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from product import BUILD, TIMEOUT_S

CORES = sorted(os.sched_getaffinity(0))
CGROUPS = Path("/sys/fs/cgroup")
PERIOD_US = 10_000


def hungry(**settings: object) -> list[str]:
    program = str(BUILD / "tests/integration/hungry")
    return [program, *(f"{name}={value}" for name, value in settings.items())]


def has_storage(folder: Path) -> bool:
    """Whether a file there is on a device, and the kernel counts what is written to it."""

    def written() -> str:
        return Path("/proc/self/io").read_text().split("write_bytes:")[1]

    try:
        before = written()
        (folder / "probe").write_bytes(bytes(1 << 16))
        (folder / "probe").unlink()
        return written() != before
    except OSError:
        return False


@contextmanager
def hog(core: int) -> Iterator[int]:
    """Keeps the job's core with this number busy. Gives the pid of the process that does."""
    spin = f"import time\nend = time.monotonic() + {TIMEOUT_S}\nwhile time.monotonic() < end: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            os.sched_setaffinity(process.pid, {CORES[core]})
            yield process.pid
        finally:
            process.kill()


def quota_parent() -> Path | None:
    """This process's own control group, if groups with a CPU quota can be made in it."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        folder = CGROUPS / controllers / group.lstrip("/")
        enabled = folder / "cgroup.subtree_control"
        offered = enabled.read_text().split() if enabled.exists() else controllers.split(",")
        if "cpu" in offered and os.access(folder, os.W_OK):
            return folder
    return None


@contextmanager
def quota(cores: float) -> Iterator[Path]:
    """Makes a control group with this CPU quota. Gives its list of processes."""
    parent = quota_parent()
    assert parent, "no control group can be made here"
    group = parent / f"rankwatch-test-{os.getpid()}"
    group.mkdir()
    try:
        if (group / "cpu.max").exists():
            (group / "cpu.max").write_text(f"{round(cores * PERIOD_US)} {PERIOD_US}")
        else:
            (group / "cpu.cfs_period_us").write_text(str(PERIOD_US))
            (group / "cpu.cfs_quota_us").write_text(str(round(cores * PERIOD_US)))
        yield group / "cgroup.procs"
    finally:
        group.rmdir()
