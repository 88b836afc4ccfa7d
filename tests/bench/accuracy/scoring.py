"""Judges runs against their known answers, and sums them up. A run is a dictionary, as simulate.c
prints it."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

ADVICE = ("bottleneck", "gradient_health")
BASELINES = {"last_to_arrive": "The last to arrive", "least_in_calls": "The least time in MPI"}
ONSET_STEPS = 3


def claims(faults):
    """A fault that has no culprit is a claim too."""
    return {(fault["kind"], rank) for fault in faults for rank in fault["ranks"] or [None]}


def is_fault(finding):
    return finding["severity"] != "low" and finding["kind"] not in ADVICE


@dataclass
class Verdict:
    run: dict
    planted: set
    claimed: set
    causes: list
    price_error: float | None
    onset_error: int | None

    @property
    def exact(self):
        return self.planted == self.claimed

    @property
    def right(self):
        return self.exact and all(self.causes)


def judge(run):
    """A planted fault that costs under 3% is rightly `low`, so its kind counts at any severity."""
    kinds = {fault["kind"] for fault in run["planted"]}
    found = [
        finding
        for finding in run["found"]
        if finding["kind"] in kinds or (is_fault(finding) and finding["kind"] not in run["allowed"])
    ]
    causes, price_error, onset_error = [], None, None
    for fault in run["planted"]:
        own = [finding for finding in found if claims([finding]) & claims([fault])]
        if fault["cause"]:
            causes.append(bool(own) and all(finding["cause"] == fault["cause"] for finding in own))
        prices = [finding["speedup"] for finding in own if finding["speedup"]]
        if fault["speedup"] and prices:
            price_error = max(prices) / fault["speedup"] - 1
        if own and "first_step" in run:
            onset_error = min(finding["first_step"] for finding in own) - run["first_step"]
    return Verdict(run, claims(run["planted"]), claims(found), causes, price_error, onset_error)


def share(part, whole):
    return f"{100 * part / whole:.1f}%" if whole else ""


def quantile(values, at):
    return sorted(values)[min(len(values) - 1, int(at * len(values)))]


def delay(verdicts):
    """The median: in steps, or for a hang in seconds after its timeout."""
    runs = [verdict.run for verdict in verdicts if "delay_s" in verdict.run and verdict.exact]
    if not runs or len({run["planted"][0]["kind"] for run in runs}) > 1:
        return ""
    if runs[0]["planted"][0]["kind"] == "hang" or not all(run.get("step_s") for run in runs):
        return f"{statistics.median(run['delay_s'] for run in runs):.1f} s"
    return f"{statistics.median(run['delay_s'] / run['step_s'] for run in runs):.1f} steps"


def row(name, verdicts):
    hits = sum(
        len(verdict.planted & verdict.claimed) / len(verdict.claimed)
        for verdict in verdicts
        if verdict.claimed
    )
    found = sum(
        len(verdict.planted & verdict.claimed) / len(verdict.planted) for verdict in verdicts
    )
    causes = [cause for verdict in verdicts for cause in verdict.causes]
    prices = [abs(verdict.price_error) for verdict in verdicts if verdict.price_error is not None]
    return [
        name,
        str(len(verdicts)),
        share(sum(verdict.exact for verdict in verdicts), len(verdicts)),
        share(hits, sum(bool(verdict.claimed) for verdict in verdicts)),
        share(found, len(verdicts)),
        share(sum(causes), len(causes)),
        delay(verdicts),
        f"{100 * statistics.median(prices):.1f}%, {100 * quantile(prices, 0.95):.1f}%"
        if prices
        else "",
    ]


def table(header, rows):
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *rows])


def by_kind(verdicts, detailed):
    groups = defaultdict(list)
    for verdict in verdicts:
        if verdict.planted:
            groups[verdict.run["name"] if detailed else verdict.run["planted"][0]["kind"]].append(
                verdict
            )
    rows = [row(f"`{name}`", group) for name, group in sorted(groups.items())]
    rows.append(row("all", [verdict for verdict in verdicts if verdict.planted]))
    header = [
        "Fault",
        "Runs",
        "Exact",
        "Precision",
        "Recall",
        "Right cause",
        "Time to detect",
        "Price error: median, 95%",
    ]
    return table(header, rows)


def beside_baselines(verdicts):
    """Each method on the one question that the baselines answer: which ranks are slow?"""
    timed = ("straggler", "imbalance", "slowdown", "slow_link", "network_bound")
    verdicts = [
        verdict for verdict in verdicts if all(kind in timed for kind, _ in verdict.planted)
    ]
    machines = ("straggler", "slow_link")

    def blamed(pairs):
        return {rank for kind, rank in pairs if kind in machines and rank is not None}

    methods = {"rankwatch": lambda verdict: blamed(verdict.claimed)}
    for key, name in BASELINES.items():
        methods[name] = lambda verdict, key=key: {verdict.run[key]} - {-1}
    rows = []
    for name, method in methods.items():
        pairs = [(blamed(verdict.planted), method(verdict)) for verdict in verdicts]
        guilty = [(truth, said) for truth, said in pairs if truth]
        spoken = [(truth, said) for truth, said in pairs if said]
        innocent = [said for truth, said in pairs if not truth]
        rows.append(
            [
                name,
                share(sum(truth == said for truth, said in guilty), len(guilty)),
                share(sum(len(truth & said) / len(said) for truth, said in spoken), len(spoken)),
                share(sum(len(truth & said) / len(truth) for truth, said in guilty), len(guilty)),
                f"{sum(map(bool, innocent))} of {len(innocent)}",
            ]
        )
    return table(
        ["Who is slow?", "Exact", "Precision", "Recall", "Blames a rank where none is at fault"],
        rows,
    )


def onsets(verdicts):
    fifths = [verdict for verdict in verdicts if verdict.run["name"].endswith("by_a_fifth")]
    if not fifths:
        return ""
    steps = [
        verdict.run["delay_s"] / verdict.run["step_s"]
        for verdict in fifths
        if "delay_s" in verdict.run
    ]
    right = sum(
        verdict.onset_error is not None and abs(verdict.onset_error) <= ONSET_STEPS
        for verdict in fifths
    )
    return (
        f"Of {len(fifths)} stragglers of 20%, {sum(count <= 10 for count in steps)} were announced "
        f"within 10 steps, and {right} have their onset right to {ONSET_STEPS} steps.\n"
    )


def summary(title, verdicts, detailed):
    healthy = [verdict for verdict in verdicts if not verdict.planted]
    alarms = sum(not verdict.exact for verdict in healthy)
    announced = sum(
        bool(verdict.run.get("announced")) and not any(verdict.run["allowed"])
        for verdict in healthy
    )
    return (
        f"{title}\n\n{by_kind(verdicts, detailed)}\n{beside_baselines(verdicts)}\n"
        f"Of {len(healthy)} healthy runs, {alarms} have a fault at `medium` or above, and "
        f"{announced} had one announced while they ran.\n{onsets(verdicts)}"
    )


def meets_targets(verdicts):
    faulty = [verdict for verdict in verdicts if verdict.planted]
    causes = [cause for verdict in faulty for cause in verdict.causes]
    return (
        sum(verdict.exact for verdict in faulty) >= 0.99 * len(faulty)
        and sum(causes) >= 0.95 * len(causes)
        and all(verdict.exact for verdict in verdicts if not verdict.planted)
    )


def describe_miss(verdict):
    run = verdict.run

    def brief(faults):
        return [
            (f["kind"], f["ranks"][:8], f["cause"], f.get("severity", ""), f["speedup"])
            for f in faults
            if f["kind"] not in ADVICE
        ]

    return (
        f"{run['name']} seed {run['seed']} ({run['notes']}): planted {brief(run['planted'])}, "
        f"found {brief(run['found'])[:4]}, gaps {run['gaps']}"
    )
