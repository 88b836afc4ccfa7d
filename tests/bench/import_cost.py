"""The time and memory of `rankwatch import`, beside Holistic Trace Analysis (HTA) and alone.

Exits 0 if every target is met, 1 if one is missed, and 2 if a measurement could not be made.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from kineto_traces import write_trace
from measure import BenchError, folder_bytes, machine

LEAST_SPEEDUP = 10
MOST_SHARE_OF_MEMORY = 1 / 5
MOST_MB_ALONE = 500
RANKS = 8
PARTS = ("real", "generated", "large")

# Under the folder of real traces. HTA takes a folder to be one job.
REAL = (
    "dlrm-8-ranks/*.gz",
    "gpu-time/mi300x-sd35.json.gz",
    "single-rank/negative_queue_length_values_check.json.gz",
    "single-rank/ns_resolution_trace.json.gz",
    "single-rank/nccl_parser_config.json.gz",
)

# The clock starts after Python has loaded HTA and pandas.
HTA_LOAD = """
import sys, time
from hta.trace_analysis import TraceAnalysis
start_s = time.monotonic()
traces = TraceAnalysis(trace_dir=sys.argv[1]).t.traces
print(time.monotonic() - start_s, sum(len(events) > 0 for events in traces.values()))
"""


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float  # of the largest process


def timed(argv: list[str]) -> tuple[str, Cost]:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start_s = time.monotonic()
        child = subprocess.Popen(argv, stdout=out, stderr=err)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        wall_s = time.monotonic() - start_s
        out.seek(0)
        err.seek(0)
        if child.returncode != 0:
            raise BenchError(f"{shlex.join(argv)} failed:\n{err.read()[-2000:]}")
        cpu_s = usage.ru_utime + usage.ru_stime
        return out.read(), Cost(wall_s, cpu_s, usage.ru_maxrss * 1024 / 1e6)


def by_rankwatch(rankwatch: str, traces: Path, kernels: int | None) -> Cost:
    """The whole command, with the journal, the analysis and the three reports."""
    with tempfile.TemporaryDirectory() as out:
        _, cost = timed([rankwatch, "import", "-o", out, str(traces)])
        report = json.loads(Path(out, "report.json").read_text())
    counted = sum(rank.get("gpu", {}).get("kernels", 0) for rank in report["ranks"])
    if counted == 0 or kernels not in (None, counted):
        raise BenchError(f"the report of {traces} lacks some of the kernels")
    return cost


def by_hta(python: str, traces: Path) -> Cost:
    output, cost = timed([python, "-c", HTA_LOAD, str(traces)])
    load_s, loaded = output.split()[-2:]
    if int(loaded) != len(list(traces.iterdir())):
        raise BenchError(f"HTA loaded only {loaded} of the files in {traces}")
    return Cost(float(load_s), cost.cpu_s, cost.peak_mb)


def compare(options: argparse.Namespace, title: str, traces: Path, kernels: int | None) -> bool:
    ours, theirs = [], []
    for _ in range(options.rounds):
        theirs.append(by_hta(options.hta_python, traces))
        ours.append(by_rankwatch(options.rankwatch, traces, kernels))
    speedups = [hta.wall_s / own.wall_s for own, hta in zip(ours, theirs, strict=True)]
    share = median(c.peak_mb for c in ours) / median(c.peak_mb for c in theirs)
    met = median(speedups) >= LEAST_SPEEDUP and share <= MOST_SHARE_OF_MEMORY
    print(f"\n{title}, {folder_bytes(traces) / 1e6:.1f} MB on disk")
    for name, costs in (("rankwatch", ours), ("HTA", theirs)):
        print(
            f"  {name:9} {median(c.wall_s for c in costs):7.3f} s, "
            f"{median(c.cpu_s for c in costs):6.2f} s of CPU, "
            f"{median(c.peak_mb for c in costs):5.0f} MB"
        )
    print(
        f"  {'met' if met else 'MISSED'}: {median(speedups):.1f} times as fast "
        f"({min(speedups):.1f} to {max(speedups):.1f}; at least {LEAST_SPEEDUP}), "
        f"in {share:.3f} of the memory (at most {MOST_SHARE_OF_MEMORY})",
        flush=True,
    )
    return met


def generate(folder: Path, kind: str, ranks: int, size_bytes: float) -> int:
    return sum(
        write_trace(folder / f"{rank}.json", kind, rank, ranks, int(size_bytes / ranks))
        for rank in range(ranks)
    )


def compare_real(options: argparse.Namespace, pattern: str) -> bool:
    paths = list(Path(options.data, "kineto").glob(pattern))
    if not paths:
        raise BenchError(f"{options.data}/kineto has no {pattern}")
    with tempfile.TemporaryDirectory() as name:
        for path in paths:
            Path(name, path.name).symlink_to(path.resolve())
        return compare(options, pattern, Path(name), None)


def compare_generated(options: argparse.Namespace, kind: str, ranks: int) -> bool:
    with tempfile.TemporaryDirectory() as name:
        kernels = generate(Path(name), kind, ranks, options.megabytes * 1e6)
        return compare(
            options, f"{kind} trace, {ranks} x {kernels // ranks} kernels", Path(name), kernels
        )


def measure_large(options: argparse.Namespace, ranks: int) -> bool:
    with tempfile.TemporaryDirectory() as name:
        kernels = generate(Path(name), "dense", ranks, options.gigabytes * 1e9)
        cost = by_rankwatch(options.rankwatch, Path(name), kernels)
        total_gb = folder_bytes(Path(name)) / 1e9
    met = cost.peak_mb < MOST_MB_ALONE
    print(
        f"\n{'met' if met else 'MISSED'}: {ranks} of {total_gb / ranks:.2f} GB, with {kernels} "
        f"kernels: {cost.peak_mb:.0f} MB at the peak (under {MOST_MB_ALONE}), {cost.wall_s:.1f} s, "
        f"{cost.cpu_s:.1f} s of CPU",
        flush=True,
    )
    return met


def benchmark(options: argparse.Namespace) -> bool:
    parts = [options.only] if options.only else PARTS
    print(machine())
    print(f"Medians of {options.rounds} rounds. HTA's time is of loading alone, and its CPU time")
    print("includes Python's start. Memory is that of the largest process, and HTA has several.")
    met = []
    if "real" in parts and options.data:
        met += [compare_real(options, pattern) for pattern in REAL]
    elif "real" in parts:
        print("Real traces are left out, as RANKWATCH_TEST_DATA is not set.")
    if "generated" in parts:
        cases = (("usual", RANKS), ("usual", 1), ("dense", RANKS))
        met += [compare_generated(options, kind, ranks) for kind, ranks in cases]
    if "large" in parts:
        met += [measure_large(options, ranks) for ranks in (1, RANKS)]
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankwatch", required=True)
    parser.add_argument("--hta-python", required=True, help="a Python that has HTA")
    parser.add_argument("--only", choices=PARTS, help="large is without HTA")
    parser.add_argument("--rounds", type=int, default=3, help="beside HTA (%(default)s)")
    parser.add_argument("--megabytes", type=float, default=400, help="generated (%(default)s)")
    parser.add_argument("--gigabytes", type=float, default=2, help="large (%(default)s)")
    options = parser.parse_args()
    options.data = os.environ.get("RANKWATCH_TEST_DATA")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        return 0 if benchmark(options) else 1
    except (BenchError, OSError) as error:
        print(f"import: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
