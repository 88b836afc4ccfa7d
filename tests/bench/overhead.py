"""What recording adds to an 8-byte MPI_Allreduce, beside EZTrace in the same run.

Exits 0 if every target is met, 1 if one is missed, and 2 if a measurement could not be made.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from loop_runs import Runner, Sample, find_eztrace_module
from measure import BenchError, first_line, machine

RANK_COUNTS = (1, 2)
MOST_SHARE_OF_EZTRACE = 1 / 8
MOST_JOURNAL_BYTES_A_CALL = 8
# Above a bare rank's own variation between runs, and about one byte for each of the further calls.
MOST_RSS_GROWTH_BYTES = 2**20
# Peak RSS varies little, so the short loop needs few rounds.
SHORT_ROUNDS = 3

Rounds = dict[str, list[Sample]]


@dataclass(frozen=True)
class Target:
    met: bool
    text: str


def measure(runner: Runner, ranks: int, calls: int, rounds: int) -> Rounds:
    """Runs each way once a round. The order rotates, so that no way is always first."""
    ways = [
        ("bare", runner.bare),
        ("rankwatch", runner.under_rankwatch),
        ("bare again", runner.bare),
        ("EZTrace", runner.under_eztrace),
    ]
    samples: Rounds = {name: [] for name in ("bare", "bare again", "rankwatch", "EZTrace")}
    for turn in range(rounds):
        first = turn % len(ways)
        for name, way in ways[first:] + ways[:first]:
            samples[name].append(way(ranks, calls))
    return samples


def column(samples: Sequence[Sample], field: str) -> list[float]:
    return [getattr(sample, field) for sample in samples]


def added(rounds: Rounds, name: str, field: str) -> list[float]:
    """Each round's excess over the bare run of the same round."""
    pairs = zip(column(rounds[name], field), column(rounds["bare"], field), strict=True)
    return [value - bare for value, bare in pairs]


def spread(values: Sequence[float]) -> str:
    return f"{median(values):.0f} ({min(values):.0f} to {max(values):.0f})"


def rss_bytes(rounds: Rounds, name: str) -> float:
    return median(column(rounds[name], "peak_rss_bytes"))


def print_table(title: str, full: Rounds, short: Rounds) -> None:
    rows = [(title, "loop ns", "added ns", "added CPU ns", "bytes", "peak RSS, MiB")]
    for name, samples in full.items():
        stored = median(column(samples, "stored_bytes_a_call"))
        rows.append(
            (
                name,
                spread(column(samples, "loop_ns_a_call")),
                "" if name == "bare" else spread(added(full, name, "loop_ns_a_call")),
                "" if name == "bare" else spread(added(full, name, "cpu_ns_a_call")),
                f"{stored:.2f}" if stored else "",
                f"{rss_bytes(short, name) / 2**20:.1f} to {rss_bytes(full, name) / 2**20:.1f}",
            )
        )
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("   ".join(map(str.ljust, row, widths)).rstrip(), flush=True)


def time_target(full: Rounds) -> Target:
    ours = median(added(full, "rankwatch", "loop_ns_a_call"))
    theirs = median(added(full, "EZTrace", "loop_ns_a_call"))
    if theirs <= 0:
        raise BenchError("EZTrace added no time: the machine is too busy to measure on")
    noise = median(map(abs, added(full, "bare again", "loop_ns_a_call")))
    margin = abs(theirs * MOST_SHARE_OF_EZTRACE - ours)
    caveat = f"; too close to call, as bare runs differ by {noise:.0f} ns" if margin < noise else ""
    return Target(
        ours <= theirs * MOST_SHARE_OF_EZTRACE,
        f"adds {ours:.0f} ns a call, {ours / theirs:.3f} of EZTrace's {theirs:.0f} "
        f"(at most {MOST_SHARE_OF_EZTRACE:.3f}){caveat}",
    )


def targets(full: Rounds, short: Rounds) -> list[Target]:
    every_run = full["rankwatch"] + short["rankwatch"]
    stored = median(column(full["rankwatch"], "stored_bytes_a_call"))
    dropped = sum(sample.dropped_events for sample in every_run)
    short_ranks = sum(sample.short_ranks for sample in every_run)
    growth = {name: rss_bytes(full, name) - rss_bytes(short, name) for name in full}
    return [
        time_target(full),
        Target(
            stored <= MOST_JOURNAL_BYTES_A_CALL,
            f"{stored:.2f} journal bytes a call (at most {MOST_JOURNAL_BYTES_A_CALL})",
        ),
        Target(
            dropped == 0 and short_ranks == 0,
            f"{dropped} events dropped and {short_ranks} ranks short of events in "
            f"{len(every_run)} runs (none)",
        ),
        Target(
            growth["rankwatch"] <= MOST_RSS_GROWTH_BYTES,
            f"peak RSS changes by {growth['rankwatch'] / 2**20:+.1f} MiB at ten times the calls, "
            f"EZTrace's by {growth['EZTrace'] / 2**20:+.1f} "
            f"(at most {MOST_RSS_GROWTH_BYTES / 2**20:+.1f})",
        ),
    ]


def benchmark(options: argparse.Namespace) -> bool:
    runner = Runner(
        os.path.abspath(options.rankwatch),
        os.path.abspath(options.loop),
        options.mpirun,
        find_eztrace_module(),
    )
    short_calls = options.calls // 10
    print(f"8-byte MPI_Allreduce, {options.calls:,} calls a run, mpirun's default binding")
    print(machine())
    print(
        "; ".join(first_line(p, "--version") for p in (runner.rankwatch, runner.mpirun, "eztrace"))
    )
    print(f"Figures are for one call on one rank: median (range) of {options.rounds} rounds.")
    print("CPU is the whole command's, with start-up, agent, coordinator and report.")
    print(f"Peak RSS is a rank's, at {short_calls:,} and {options.calls:,} calls.", flush=True)

    verdicts = []
    for ranks in RANK_COUNTS:
        title = "1 rank" if ranks == 1 else f"{ranks} ranks"
        # The short loop goes first, and so also warms the page cache for the timed one.
        short = measure(runner, ranks, short_calls, SHORT_ROUNDS)
        full = measure(runner, ranks, options.calls, options.rounds)
        print_table(title, full, short)
        verdicts += [(title, target) for target in targets(full, short)]

    print()
    for title, target in verdicts:
        print(f"{'met' if target.met else 'MISSED':6}  {title}: {target.text}")
    return all(target.met for _, target in verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankwatch", required=True, help="the installed bin/rankwatch")
    parser.add_argument("--loop", required=True, help="the built allreduce_loop")
    parser.add_argument("--mpirun", default="mpirun", help="Open MPI's launcher")
    parser.add_argument("--calls", type=int, default=1_000_000, help="in a run (%(default)s)")
    parser.add_argument("--rounds", type=int, default=12, help="runs of each way (%(default)s)")
    options = parser.parse_args()
    if options.calls < 10 or options.rounds < 1:
        parser.error("--calls must be at least 10, and --rounds at least 1")
    try:
        return 0 if benchmark(options) else 1
    except (BenchError, OSError) as error:
        print(f"overhead: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
