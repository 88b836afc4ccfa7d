"""The node agent's CPU time, and the journal's bytes for a GPU's kernels.

Exits 0 if every target is met, 1 if one is missed, and 2 if a measurement could not be made.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import BenchError, adopt_orphans, folder_bytes, machine, reap_adopted

MOST_SHARE_OF_A_CORE = 0.02
MOST_BYTES_A_STEP = 2500
EVENTS_A_SECOND = KERNELS_A_STEP = 10_000
RANKS = 8

# A job goes on for this long after it has been measured.
MARGIN_S = 3
# Single kernels are kept for a sample of the time, whose pattern has this period.
SAMPLE_PERIOD_S = 128


@dataclass(frozen=True)
class Window:
    share_of_a_core: float
    bytes_a_second: float
    report: dict[str, Any]


def find_agent(job: subprocess.Popen[bytes]) -> Path:
    """It detaches from its rank, and stays a descendant of this process."""
    while job.poll() is None:
        parents, agents = {}, []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                head, _, rest = stat.read_text().rpartition(")")
                parents[int(stat.parent.name)] = int(rest.split()[1])
                agents += [stat.parent] if head.endswith("(rankwatch-agent") else []
        for agent in agents:
            pid = int(agent.name)
            while pid not in (0, os.getpid()):
                pid = parents.get(pid, 0)
            if pid:
                return agent
        time.sleep(0.5)
    raise BenchError("the job had no agent")


def cpu_s(process: Path) -> float:
    """Of all its threads, in the kernel too."""
    return sum(int(path.read_text().split()[0]) for path in process.glob("task/*/schedstat")) / 1e9


def watch(options: argparse.Namespace, ranks: int, program: list[str], seconds: float) -> Window:
    gpu = options.build / "tests/integration/gpu"
    libraries = [str(gpu / "standin-cupti"), str(gpu / "standin")]
    libraries += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    launcher = [options.mpirun, "--oversubscribe", "--bind-to", "none", "-np", str(ranks)]
    launcher += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        journal = Path(name, "journal")
        with subprocess.Popen(
            [options.rankwatch, "run", "-o", name, "--", *launcher, *program],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(libraries)},
        ) as job:
            agent = find_agent(job)
            time.sleep(options.settle)
            before = time.monotonic(), cpu_s(agent), folder_bytes(journal)
            time.sleep(seconds)
            after = time.monotonic(), cpu_s(agent), folder_bytes(journal)
            ended_early = job.poll() is not None
        reap_adopted()
        if job.returncode != 0 or ended_early:
            log.seek(0)
            raise BenchError(f"{program[0]} failed:\n{log.read()}")
        report = json.loads(Path(name, "report.json").read_text())
    if len(report["ranks"]) != ranks or any(row["dropped_events"] for row in report["ranks"]):
        raise BenchError(f"some events of {program[0]} were lost")
    wall_s, used_s, stored = (late - early for early, late in zip(before, after, strict=True))
    return Window(used_s / wall_s, stored / wall_s, report)


def tell(met: bool, text: str) -> bool:
    print(f"{'met' if met else 'MISSED':6}  {text}", flush=True)
    return met


def tell_cpu(window: Window, events: str) -> bool:
    return tell(
        window.share_of_a_core <= MOST_SHARE_OF_A_CORE,
        f"{RANKS} ranks, each with {EVENTS_A_SECOND:,} {events} a second: the agent takes "
        f"{window.share_of_a_core:.2%} of a core (at most {MOST_SHARE_OF_A_CORE:.0%})",
    )


def measure_calls(options: argparse.Namespace) -> bool:
    seconds = min(options.seconds, 30)
    whole_s = seconds + options.settle + MARGIN_S
    program = [str(options.build / "tests/bench/paced_calls"), str(whole_s)]
    window = watch(options, RANKS, program, seconds)
    if any(row["events"] < whole_s * EVENTS_A_SECOND for row in window.report["ranks"]):
        raise BenchError("the report lacks some of the calls")
    return tell_cpu(window, "MPI calls")


def measure_kernels(options: argparse.Namespace, ranks: int, step_ms: int) -> bool:
    steps = (options.seconds + options.settle + MARGIN_S) * 1000 // step_ms
    program = [str(options.build / "tests/bench/kernel_steps"), str(steps), str(step_ms)]
    if not Path(program[0]).exists():
        raise BenchError("the build has no CUPTI source, for want of a CUDA toolkit")
    window = watch(options, ranks, program, options.seconds)
    rows = window.report["ranks"]
    if any(row.get("gpu", {}).get("kernels") != steps * KERNELS_A_STEP for row in rows):
        raise BenchError("the report lacks some of the kernels")
    stored = window.bytes_a_second * window.report["job"]["step_s"] / ranks
    met = tell(
        stored <= MOST_BYTES_A_STEP,
        f"{ranks} to a host, {KERNELS_A_STEP:,} kernels in a step of {step_ms} ms: {stored:,.0f} "
        f"journal bytes a step and rank (at most {MOST_BYTES_A_STEP:,})",
    )
    return (ranks != RANKS or tell_cpu(window, "kernels")) and met


def main() -> int:
    cases: dict[str, Callable[[argparse.Namespace], bool]] = {
        "calls": measure_calls,
        "kernels": lambda options: measure_kernels(options, RANKS, 1000),
        "lone-rank": lambda options: measure_kernels(options, 1, 1000),
        "short-steps": lambda options: measure_kernels(options, 1, 100),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankwatch", required=True, help="the installed bin/rankwatch")
    parser.add_argument("--build", required=True, type=Path, help="the build's folder")
    parser.add_argument("--mpirun", default="mpirun", help="Open MPI's launcher")
    parser.add_argument("--only", choices=cases)
    parser.add_argument(
        "--seconds",
        type=int,
        default=SAMPLE_PERIOD_S,
        help="measured of each job; bytes are right only for a multiple of %(default)s",
    )
    parser.add_argument(
        "--settle",
        type=int,
        default=6,
        help="seconds left out at the start (%(default)s)",
    )
    options = parser.parse_args()
    print(machine(), flush=True)
    try:
        adopt_orphans()
        met = [measure(options) for name, measure in cases.items() if options.only in (None, name)]
    except (BenchError, OSError) as error:
        print(f"agent: {error}", file=sys.stderr)
        return 2
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
