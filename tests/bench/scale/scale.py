"""Follows a large simulated job in real time, and measures how the analysis scales."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from measure import folder_bytes

GB = 1e9
REPLICA = 64

# Behind the job, at its end. The analysis waits about this long for late batches in any case.
REAL_TIME_S = 5


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rankwatch", required=True)
    add("--job", required=True, help="the program scale_job")
    add("--ranks", type=int, default=16384, help="a multiple of 64")
    add("--steps", type=int, default=36)
    add("--seed", type=int, default=1)
    add("--rounds", type=int, default=1, help="of each replay; the median counts")
    add("--only", choices=["live", "replay"])
    return parser.parse_args()


def verdict(met):
    return "met" if met else "MISSED"


def names_the_faults(report, planted):
    expected = {
        ("straggler", planted["straggler"]),
        ("divergence", planted["diverged"]),
        ("slow_link", planted["slow_host"]),
    }
    found = {
        (finding["kind"], culprit)
        for finding in report["findings"]
        for culprit in finding["hosts" if finding["kind"] == "slow_link" else "ranks"]
    }
    return found == expected


class Coordinator:
    """The child of `run` that is not the job."""

    def __init__(self, run):
        self.run = run
        self.peak_bytes = self.cpu_s = 0

    def sample(self):
        try:
            pid = Path(f"/proc/{self.run}/task/{self.run}/children").read_text().split()[0]
            status = Path(f"/proc/{pid}/status").read_text()
            stat = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            self.peak_bytes = max(self.peak_bytes, 1024 * int(status.split("VmHWM:")[1].split()[0]))
            self.cpu_s = max(self.cpu_s, (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK"))
        except (OSError, IndexError):
            pass


def follow_live(arguments, scratch):
    out, said = scratch / "live", scratch / "said"
    job = [arguments.job, "play", *map(str, (arguments.ranks, arguments.steps, arguments.seed))]
    argv = [arguments.rankwatch, "run", "-o", out, "--address", "127.0.0.1"]
    with said.open("w") as stderr:
        run = subprocess.Popen([*argv, "--", *job], stdout=subprocess.PIPE, stderr=stderr)
    coordinator, announced = Coordinator(run.pid), []
    while run.poll() is None:
        coordinator.sample()
        while len(announced) < said.read_text().count("while the job runs"):
            announced.append(time.monotonic())
        time.sleep(0.1)
    reported = time.monotonic()
    if run.returncode:
        sys.exit(f"the run failed:\n{said.read_text()}")
    played, report = json.load(run.stdout), json.loads((out / "report.json").read_text())
    seconds = played["ended_s"] - played["began_s"]
    events = sum(rank["events"] for rank in report["ranks"])
    named = names_the_faults(report, played)
    moments = ", ".join(f"{at - played['began_s']:.0f} s" for at in announced)
    behind = max(played["late_s"], played["lag_s"])
    met = named and behind < REAL_TIME_S and coordinator.peak_bytes < 4 * GB
    print(
        f"{arguments.ranks} ranks on {len(report['hosts'])} hosts for {seconds:.0f} s: "
        f"{events / seconds / 1e6:.2f} million events and "
        f"{played['messages'] / seconds:.0f} messages a second\n"
        f"  the three faults, and no others, are named: {verdict(named)}\n"
        f"  they began after a third of the steps, and were announced at {moments}\n"
        f"  behind the job at its end: {behind:.1f} s ({verdict(behind < REAL_TIME_S)})\n"
        f"  slowest acknowledgement: {played['slowest_ack_s']:.1f} s\n"
        f"  from the job's end to the reports: {reported - played['ended_s']:.1f} s\n"
        f"  coordinator: {coordinator.peak_bytes / GB:.2f} GB "
        f"({verdict(coordinator.peak_bytes < 4 * GB)}), {coordinator.cpu_s:.0f} s of CPU time\n"
        f"  journal: {folder_bytes(out / 'journal') / events:.1f} bytes an event"
    )
    shutil.rmtree(out)
    return met


@dataclass
class Cost:
    cpu_s: float
    peak_bytes: int
    stdout: bytes


def cost_of(argv):
    with tempfile.TemporaryFile() as out:
        child = subprocess.Popen(argv, stdout=out)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            sys.exit(f"status {child.returncode} from {argv}")
        out.seek(0)
        return Cost(usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss, out.read())


def replay_all(arguments, scratch, sizes):
    """By size, the median costs of the analysis and of decoding, which take turns."""
    for ranks, steps in sizes:
        folder = scratch / f"{ranks}x{steps}"
        cost_of([arguments.job, "record", str(ranks), str(steps), str(arguments.seed), folder])
    costs = {size: ([], []) for size in sizes}
    for _ in range(arguments.rounds):
        for (ranks, steps), (analyses, decodings) in costs.items():
            folder = scratch / f"{ranks}x{steps}"
            decodings.append(cost_of([arguments.job, "decode", folder]))
            analyses.append(cost_of([arguments.rankwatch, "report", folder]))
    return {
        size: [sorted(runs, key=lambda cost: cost.cpu_s)[len(runs) // 2] for runs in both]
        for size, both in costs.items()
    }


def compare_replays(arguments, scratch):
    tenth = max(1, arguments.ranks // REPLICA // 10) * REPLICA
    steps = arguments.steps
    small, large, long = (tenth, steps), (10 * tenth, steps), (tenth, 10 * steps)
    costs = replay_all(arguments, scratch, [small, large, long])
    print("\nranks  steps  decoding  analysis  ratio  memory")
    shares = []
    for (ranks, count), (analysis, decoding) in costs.items():
        events = json.loads(decoding.stdout)["events"] / 1e6
        shares.append(decoding.cpu_s / analysis.cpu_s)
        print(
            f"{ranks:5}  {count:5}  {events / decoding.cpu_s:4.1f} M/s  "
            f"{events / analysis.cpu_s:4.1f} M/s  {shares[-1]:5.2f}  "
            f"{analysis.peak_bytes / GB:.2f} GB"
        )
    checks = [
        ("the analysis's rate over decoding's, in the median", statistics.median(shares), 0.25, 99),
        ("ten times the ranks, time", costs[large][0].cpu_s / costs[small][0].cpu_s, 0, 12),
        ("and memory", costs[large][0].peak_bytes / costs[small][0].peak_bytes, 0, 12),
        (
            "ten times the steps, memory",
            costs[long][0].peak_bytes / costs[small][0].peak_bytes,
            0,
            1.5,
        ),
    ]
    for name, value, least, most in checks:
        print(f"{name}: {value:.2f} (target {least or most}, {verdict(least <= value <= most)})")
    return all(least <= value <= most for _, value, least, most in checks)


def main():
    arguments = parse_arguments()
    parts = {"live": follow_live, "replay": compare_replays}
    with tempfile.TemporaryDirectory() as scratch:
        met = [
            part(arguments, Path(scratch))
            for name, part in parts.items()
            if arguments.only in (None, name)
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
