"""Runs a benchmark's commands, and describes the machine that they ran on."""

import ctypes
import os
import platform
import resource
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_RUN_TIMEOUT_S = 300
_EXIT_TIMEOUT_S = 15


class BenchError(Exception):
    """A measurement could not be made, as opposed to a target being missed."""


def adopt_orphans() -> None:
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise BenchError("cannot adopt detached processes, so their CPU time would be missed")


def run(argv: Sequence[str], cwd: Path) -> tuple[str, float]:
    """Returns the stdout of `argv`, and the CPU seconds of it and of all that it started.

    A daemon that detaches, as the node agent does, is adopted and waited for, so it counts too.
    """
    adopt_orphans()
    before_s = _children_cpu_s()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        child = subprocess.Popen(argv, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        try:
            status = child.wait(_RUN_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise BenchError(f"no end after {_RUN_TIMEOUT_S} s: {shlex.join(argv)}") from None
        finally:
            _stop(child)
        out.seek(0)
        err.seek(0)
        if status != 0:
            raise BenchError(f"status {status} from {shlex.join(argv)}\n{err.read()}")
        if not reap_adopted():
            raise BenchError(f"a process was left running by {shlex.join(argv)}")
        return out.read(), _children_cpu_s() - before_s


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def first_line(*argv: str) -> str:
    """What a program says first, on either stream: its version, as a rule."""
    done = subprocess.run(argv, capture_output=True, text=True, timeout=30)
    return (done.stdout + done.stderr).strip().partition("\n")[0] or "unknown"


def machine() -> str:
    models = (
        line.partition(":")[2].strip()
        for line in Path("/proc/cpuinfo").read_text().splitlines()
        if line.startswith("model name")
    )
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{next(models, platform.machine())}, {len(os.sched_getaffinity(0))} CPUs, "
        f"{memory_gib:.0f} GiB, load {os.getloadavg()[0]:.1f}; "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release()}"
    )


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _stop(child: subprocess.Popen[bytes]) -> None:
    # SIGTERM first, so that a launcher takes its ranks with it.
    child.terminate()
    try:
        child.wait(_EXIT_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def reap_adopted() -> bool:
    deadline = time.monotonic() + _EXIT_TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(0.01)
        except ChildProcessError:
            return True
    return False
