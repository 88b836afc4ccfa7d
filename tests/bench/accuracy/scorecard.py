"""Plants seeded faults in real and simulated jobs, and prints how well rankwatch names them."""

import argparse
import importlib
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import scoring

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "support"))

from product import BUILD  # noqa: E402

# Rules are tuned on lower seeds.
FIRST_UNSEEN_SEED = 400_000
MAX_PRICE_ERROR = 0.05

LOOPBACK = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "RANKWATCH_ADDRESS": "127.0.0.1",
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--simulated", type=int, default=1000, help="faulty runs, and as many healthy ones")
    add("--real", type=int, default=100, help="the same for real runs")
    add("--each", type=int, help="run each case this often instead")
    add("--seed", type=int, default=FIRST_UNSEEN_SEED, help="the first one")
    add("--only", default="", help="the cases whose names have this in them")
    add("--most-ranks", type=int, default=1024, help="of a simulated job")
    add("--jobs", type=int, default=1, help="runs at once, but for real ones that fill a core")
    add("--detailed", action="store_true", help="a row for each case")
    add("--keep", type=Path, help="a folder for the real runs, and for runs.jsonl")
    return parser.parse_args()


def repeats(arguments, total, cases):
    """By name. `cases` says of each whether it is healthy."""
    chosen = {name: healthy for name, healthy in cases.items() if total and arguments.only in name}
    alike = list(chosen.values())
    return {
        name: arguments.each or math.ceil(total / alike.count(healthy))
        for name, healthy in chosen.items()
    }


def simulate(arguments):
    program = BUILD / "tests/bench/simulate"
    listing = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    cases = {name: word == "healthy" for name, word in map(str.split, listing.splitlines())}

    def play(item):
        name, count = item
        argv = [program, str(arguments.seed), str(count), name, str(arguments.most_ranks)]
        lines = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout
        return [run for run in map(json.loads, lines.splitlines()) if run["name"] == name]

    with ThreadPoolExecutor(arguments.jobs) as pool:
        played = pool.map(play, repeats(arguments, arguments.simulated, cases).items())
        return [run for runs in played for run in runs]


def real_cases():
    """By name. A case that cannot run here, for want of root or of PyTorch, is not in CASES."""
    cases = {}
    for path in sorted(HERE.glob("real_*.py")):
        for draw in importlib.import_module(path.stem).CASES:
            cases[f"{path.stem.removeprefix('real_')}/{draw.__name__}"] = draw
    return cases


def draw_case(name, seed):
    return real_cases()[name](random.Random(f"{name} {seed}"))


def describe(finding):
    return {
        "kind": finding["kind"],
        "severity": finding["severity"],
        "ranks": finding["ranks"],
        "cause": finding.get("cause", ""),
        "first_step": finding.get("first_step", 0),
        "speedup": finding.get("expected_speedup", 0),
    }


def run_real(name, seed, root):
    """In a process of its own, as it changes the folder and the environment."""
    case = draw_case(name, seed)
    folder = root / f"{name.replace('/', '-')}-{seed}"
    folder.mkdir(parents=True)
    os.chdir(folder)
    with tempfile.TemporaryDirectory() as sessions:
        os.environ.update(LOOPBACK, OMPI_MCA_orte_tmpdir_base=sessions)
        done = case.run(folder / "out")
        report, speedup = done.report, 0
        if case.without_fault:
            speedup = case.step_s(done) / case.step_s(case.without_fault(folder / "sound"))
    baselines = subprocess.run(
        [BUILD / "tests/bench/blame_simply", done.folder], capture_output=True, check=True
    )
    run = {
        "name": name,
        "seed": seed,
        "notes": case.notes,
        "allowed": list(case.allowed),
        "announced": done.stderr.count("rankwatch: while the job runs"),
        "planted": [
            {
                "kind": fault.kind,
                "ranks": list(fault.ranks),
                "cause": fault.cause,
                "speedup": speedup,
            }
            for fault in case.faults
        ],
        "found": [describe(finding) for finding in report["findings"]],
        "gaps": [gap["kind"] for gap in report["gaps"]],
        **json.loads(baselines.stdout),
        **case.timing,
    }
    if case.first_step is not None:
        run["first_step"] = case.first_step
    return run


def run_all_real(arguments, root):
    cases = {name: not draw_case(name, 0).faults for name in real_cases()} if arguments.real else {}
    work = [
        (name, arguments.seed + at)
        for name, count in repeats(arguments, arguments.real, cases).items()
        for at in range(count)
    ]
    runs = []
    for busy in (False, True):
        with ProcessPoolExecutor(1 if busy else arguments.jobs) as pool:
            chosen = [item for item in work if draw_case(*item).busy == busy]
            for future in [pool.submit(run_real, *item, root) for item in chosen]:
                runs.append(future.result())
                print(f"{len(runs)} of {len(work)} real runs", end="\r", file=sys.stderr)
    return runs


def main():
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        root = (arguments.keep or Path(scratch)).resolve()
        root.mkdir(parents=True, exist_ok=True)
        sets = {"Simulated jobs": simulate(arguments), "Real jobs": run_all_real(arguments, root)}
        with (root / "runs.jsonl").open("a") as out:
            out.writelines(json.dumps(run) + "\n" for runs in sets.values() for run in runs)
    met = True
    for title, runs in sets.items():
        verdicts = [scoring.judge(run) for run in runs]
        for verdict in verdicts:
            if not verdict.right or abs(verdict.price_error or 0) > MAX_PRICE_ERROR:
                print("miss:" if not verdict.right else "price:", scoring.describe_miss(verdict))
        if verdicts:
            print(f"\n{scoring.summary(title, verdicts, arguments.detailed)}")
            met &= scoring.meets_targets(verdicts)
    print("The targets are met." if met else "A target is missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
