"""Recordings from real clusters give the figures that were counted from them by other means."""

import functools
import gzip
import json
import random

import pytest

from imports import DATA, NEEDS_DATA, imported

pytestmark = NEEDS_DATA

KINETO = DATA / "kineto"
KERNELS = [245, 310, 246, 315, 251, 245, 246, 246]
COLLECTIVE_US = [5798, 11336, 3492, 9774, 6587, 6251, 3558, 1746]
OVERLAP_PERCENT = [4.50, 2.47, 7.88, 3.31, 0.56, 0.64, 7.56, 9.51]
LAST_TO_ENTER = [7, 7, 7, 7, 7, 5, 5, 4]


def is_collective(event):
    return event.get("cat") == "kernel" and event["name"].startswith("ncclKernel")


@functools.cache
def eight_ranks():
    """Each rank's trace with only what bears on its collectives, and their kernels in order."""
    traces = []
    for path in sorted((KINETO / "dlrm-8-ranks").glob("*.gz")):
        trace = json.loads(gzip.decompress(path.read_bytes()))
        kernels = sorted(filter(is_collective, trace["traceEvents"]), key=lambda e: e["ts"])
        launches = {kernel["args"]["correlation"] for kernel in kernels}
        trace["traceEvents"] = [
            event
            for event in trace["traceEvents"]
            if event.get("cat") == "user_annotation"
            or (event.get("cat") == "cuda_runtime" and event["args"]["correlation"] in launches)
        ]
        traces.append((trace, kernels))
    return traces


def import_changed(folder, ranks=range(8), shifts_us=(0,) * 8, keep=lambda rank, index: True):
    folder.mkdir(parents=True)
    for rank in ranks:
        trace, kernels = eight_ranks()[rank]
        events = trace["traceEvents"] + [k for i, k in enumerate(kernels) if keep(rank, i)]
        events = [{**event, "ts": event["ts"] + shifts_us[rank]} for event in events]
        (folder / f"{rank}.json").write_text(json.dumps({**trace, "traceEvents": events}))
    return imported(folder / "out", folder)


def true_waits_s(ranks=range(8), indexes=range(8)):
    starts = {rank: [kernel["ts"] for kernel in eight_ranks()[rank][1]] for rank in ranks}
    last = [max(own[i] for own in starts.values()) for i in range(8)]
    return [1e-6 * sum(last[i] - starts[rank][i] for i in indexes) for rank in ranks]


def waits_s(done):
    return [rank["wait_s"] for rank in done.report["ranks"]]


def seconds_apart(seed):
    chance = random.Random(seed)
    return [chance.randrange(-30_000_000, 30_000_000) for _ in range(8)]


def test_eight_ranks_give_their_figures_and_one_step_blames_nobody(out):
    done = imported(out, KINETO / "dlrm-8-ranks")
    gpus = [rank["gpu"] for rank in done.report["ranks"]]
    assert [gpu["kernels"] for gpu in gpus] == KERNELS
    assert [round(1e6 * gpu["collective_s"]) for gpu in gpus] == COLLECTIVE_US
    assert [round(100 * gpu["overlap"], 2) for gpu in gpus] == OVERLAP_PERCENT
    assert [(gpu["model"], gpu["device"]) for gpu in gpus] == [
        ("Tesla V100-SXM2-32GB", rank) for rank in range(8)
    ]
    assert sum(k["count"] for k in done.report["kernels"] if k["kind"] == "collective") == 8 * 8
    assert (done.calls("alltoall"), done.calls("allreduce")) == (5, 3)
    assert waits_s(done) == pytest.approx(true_waits_s(), abs=20e-6)
    assert all(abs(host["clock"]["offset_ns"]) <= 7000 for host in done.report["hosts"])
    assert (done.report["job"]["steps"], done.findings) == (1, [])
    assert done.report["verdict"] == "insufficient_data"


def test_the_last_to_enter_each_collective_does_not_wait(out):
    for index, last in enumerate(LAST_TO_ENTER):
        waits = waits_s(import_changed(out / str(index), keep=lambda _, i, only=index: i == only))
        assert [rank for rank, wait_s in enumerate(waits) if wait_s < 1e-6] == [last]


@pytest.mark.parametrize("seed", range(3))
def test_clocks_that_are_seconds_apart_move_no_wait(out, seed):
    shifts = seconds_apart(seed)
    done = import_changed(out, shifts_us=shifts)
    assert waits_s(done) == pytest.approx(true_waits_s(), abs=100e-6)
    for host, shift in zip(done.report["hosts"], shifts, strict=True):
        error_ns = abs(host["clock"]["offset_ns"] - 1000 * (shift - shifts[0]))
        assert error_ns <= min(7000, host["clock"]["error_bound_ns"])


def test_a_few_ranks_wait_only_for_each_other(out):
    done = import_changed(out, ranks=[1, 4, 6], shifts_us=seconds_apart(3))
    assert waits_s(done) == pytest.approx(true_waits_s([1, 4, 6]), abs=30e-6)
    assert done.gap("missing_ranks")["ranks"] == [0, 2, 3, 5, 7]
    assert not any("bus_gb_s" in row for row in done.report["collectives"])


# The third and fourth collectives are of one kind, and follow each other within microseconds.
@pytest.mark.parametrize(
    "lost",
    [{(3, 0)}, {(0, 0)}, {(7, 4)}, {(0, 2), (1, 3)}, {(2, 0), (5, 7)}, {(6, 0), (6, 1), (6, 2)}],
    ids=str,
)
def test_lost_kernels_invent_no_skew(out, lost):
    done = import_changed(out, shifts_us=seconds_apart(4), keep=lambda *one: one not in lost)
    whole = set(range(8)) - {index for _, index in lost}
    assert done.calls("alltoall") + done.calls("allreduce") == len(whole)
    assert waits_s(done) == pytest.approx(true_waits_s(indexes=whole), abs=30e-6)
    assert done.gap("lost_events")["ranks"] == sorted({rank for rank, _ in lost})


@pytest.mark.parametrize(
    ("name", "rank", "size", "kernels", "collectives", "collective_us"),
    [
        ("nccl_parser_config", 0, 2, 2700, 21, 46876.493),
        ("negative_queue_length_values_check", 0, 16, 6080, 80, 190345),
        ("ns_resolution_trace", 0, 1, 4350, 0, 0),
        ("amd_trace", 0, 1, 14, 0, 0),
        ("cpu_only", 34, 300, 0, 0, 0),
        ("rank_unavailable", 0, 1, 0, 0, 0),
        ("distributed_info_unavailable", 0, 1, 0, 0, 0),
    ],
)
def test_single_ranks(out, name, rank, size, kernels, collectives, collective_us):
    done = imported(out, KINETO / f"single-rank/{name}.json.gz")
    (own,) = done.report["ranks"]
    assert (own["rank"], done.report["job"]["ranks"]) == (rank, size)
    assert own.get("gpu", {"kernels": 0})["kernels"] == kernels
    rows = [row for row in done.report["kernels"] if row["kind"] == "collective"]
    assert sum(row["count"] for row in rows) == collectives
    assert 1e6 * own.get("gpu", {}).get("collective_s", 0) == pytest.approx(collective_us, abs=1e-3)
    assert (done.report["verdict"], done.faults) == ("insufficient_data", [])
    if name == "nccl_parser_config":
        assert round(100 * own["gpu"]["overlap"], 2) == 15.61
        assert (done.calls("allreduce"), done.calls("bcast")) == (15, 6)
    elif name.startswith("negative"):  # all are called SendRecv; 5 were launched too early
        operations = ("alltoall", "allreduce", "allgather", "reduce_scatter")
        assert [done.calls(op) for op in operations] == [45, 10, 10, 10]
    elif name == "cpu_only":
        assert done.calls("allreduce") == 10
    elif name.endswith("unavailable"):
        assert name in done.gap("unknown_rank")["description"]


@pytest.mark.parametrize(
    ("name", "busy_ms", "total_ms", "model"),
    [
        ("h100-bert", 0.309438, 3.907825, "NVIDIA H100 80GB HBM3"),
        pytest.param(
            "mi300x-sd35", 712.488, 1171.629, "AMD Instinct MI300X", marks=pytest.mark.slow
        ),
    ],
)
def test_busy_and_total_time(out, name, busy_ms, total_ms, model):
    report = imported(out, KINETO / f"gpu-time/{name}.json.gz").report
    gpu = report["ranks"][0]["gpu"]
    assert 1e3 * gpu["busy_s"] == pytest.approx(busy_ms, rel=2e-5)
    assert 1e3 * gpu["total_s"] == pytest.approx(total_ms, rel=2e-5)
    assert gpu["model"] == model
    assert max(layer.get("device_forward_s", 0) for layer in report["layers"]) > 0


@pytest.mark.parametrize(
    ("name", "op", "blocks"),
    [
        ("allreduce", "allreduce", 1),
        ("allgather", "allgather", 8),
        ("reducescatter", "reduce_scatter", 8),
        ("alltoall", "alltoall", 1),
        ("broadcast", "bcast", 1),
        ("reduce", "reduce", 1),
    ],
)
def test_bus_bandwidth_is_that_of_nccl_tests(out, tmp_path, name, op, blocks):
    text = (DATA / f"nccl-tests/nccl_{name}.log").read_text()
    rows = [
        line.split() for line in text.splitlines() if line.split()[:1] and line.split()[0].isdigit()
    ]
    assert len(rows) >= 30
    for column in (-8, -4):  # out of place, and in place
        lines, expected, now_us = [{"rankwatch": 1, "world_size": 8}], {}, 0
        for words in rows:
            size, time_us, bus = int(words[0]), float(words[column]), float(words[column + 2])
            if size and size not in expected:
                expected[size] = bus
                call = {"event": "collective", "op": op, "bytes": size // blocks}
                call |= {"begin_us": now_us, "end_us": round(now_us + time_us, 2)}
                lines += [{**call, "rank": rank} for rank in range(8)]
                now_us += round(time_us) + 100
        lines += [{"event": "rank", "rank": rank, "clock": "one"} for rank in range(8)]
        path = tmp_path / "events.jsonl"
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        found = {row["size_bytes"]: row for row in imported(out, path).report["collectives"]}
        assert found.keys() == expected.keys()
        for size, bus in expected.items():
            # The log rounds bandwidths to two decimals, and times to four digits or more.
            assert found[size]["bus_gb_s"] == pytest.approx(bus, abs=0.0051 + 5e-4 * bus)
