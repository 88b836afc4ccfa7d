"""The installed rankwatch, run as a user runs it."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PREFIX = Path(os.environ.get("RANKWATCH_PREFIX", "build/plain/stage")).resolve()
BUILD = Path(os.environ.get("RANKWATCH_BUILD", "build/plain")).resolve()
RANKWATCH = str(PREFIX / "bin/rankwatch")
WORKLOAD = str(BUILD / "tests/integration/workload")
SANITIZED = bool(os.environ.get("RANKWATCH_TEST_ASAN"))
# An argv prefix: the leaks of mpirun and of the job are not ours to find.
LENIENT = ["env", "LSAN_OPTIONS=detect_leaks=0"] if SANITIZED else []
TIMEOUT_S = 120

SHARED_CORES = ["--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]


def mpirun(ranks, *flags):
    return ["mpirun", *SHARED_CORES, *flags, "-np", str(ranks)]


def workload(**settings):
    return [WORKLOAD, *(f"{name}={value}" for name, value in settings.items())]


def result_line(ranks, steps):
    """What the workload prints when each of its steps is a sum over all ranks."""
    return f"result {sum(rank + step for rank in range(ranks) for step in range(steps))}\n"


def call(*argv, **options):
    argv = [str(word) for word in argv]
    return subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT_S, **options)


def run_argv(folder, job, options=()):
    return [str(word) for word in (RANKWATCH, "run", "-o", folder, *options, "--", *LENIENT, *job)]


def calls(report, op="allreduce"):
    return sum(row["calls"] for row in report["collectives"] if row["op"] == op)


def gap_kinds(report):
    return {gap["kind"] for gap in report["gaps"]}


def faults(report):
    """(kind, ranks) of each finding at medium or above."""
    return [(f["kind"], f["ranks"]) for f in report["findings"] if f["severity"] != "low"]


@dataclass
class Run:
    folder: Path
    status: int
    stdout: str
    stderr: str

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    @property
    def findings(self):
        """All but the advice on the bottleneck, which a healthy job has too."""
        return [f for f in self.report["findings"] if f["kind"] != "bottleneck"]

    @property
    def faults(self):
        return faults(self.report)

    @property
    def warnings(self):
        return [line for line in self.stderr.splitlines() if "rankwatch: warning" in line]

    def gap(self, kind):
        (gap,) = (gap for gap in self.report["gaps"] if gap["kind"] == kind)
        return gap

    def calls(self, op):
        return calls(self.report, op)


def run(folder, job, options=(), prefix=(), **popen_options):
    done = call(*prefix, *run_argv(folder, job, options), **popen_options)
    return Run(folder, done.returncode, done.stdout, done.stderr)


class Started:
    """A run in the background, in a session of its own. Leaving the `with` block kills it."""

    def __init__(self, folder, job, options=(), prefix=()):
        self.folder = folder
        self._stdout, self._stderr = Path(f"{folder}.stdout"), Path(f"{folder}.stderr")
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                [*prefix, *run_argv(folder, job, options)],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            signal_all([*self.descendants(), self.process.pid], signal.SIGKILL)
            self.process.wait()

    def await_output(self, text):
        wait_until(lambda: text in self._stdout.read_text() + self._stderr.read_text())

    def descendants(self, name=None):
        """Agents are among them, as `run` adopts its job's orphans."""
        table = {pid: (parent, comm) for pid, parent, comm in processes()}
        found = [self.process.pid]
        for pid in found:
            found.extend(child for child, (parent, _) in table.items() if parent == pid)
        return [pid for pid in found[1:] if name in (None, table[pid][1])]

    def finish(self):
        status = self.process.wait(TIMEOUT_S)
        return Run(self.folder, status, self._stdout.read_text(), self._stderr.read_text())


def processes():
    """(pid, parent, name) of each live process."""
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            head, _, tail = path.read_text().rpartition(") ")
        except OSError:
            continue
        if not tail.startswith("Z"):
            yield int(path.parent.name), int(tail.split()[1]), head.partition(" (")[2]


def signal_all(pids, number):
    """Some may have ended since they were listed."""
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def wait_until(condition, every_s=0.02, within_s=TIMEOUT_S / 2):
    deadline = time.monotonic() + within_s
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every_s)


def assert_all_end(pids):
    wait_until(lambda: not set(pids) & {pid for pid, _, _ in processes()})
