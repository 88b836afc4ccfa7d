"""The JSON Lines format of docs/import.md."""

import json
import math
import random
import re

import pytest

from imports import imported, try_import
from product import ROOT


def write(path, size, events):
    lines = [{"rankwatch": 1, "world_size": size}, *events]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def event(kind, rank, begin, end, /, **fields):
    return {"event": kind, "rank": rank, "begin_ms": begin, "end_ms": end, **fields}


def training(size=4, steps=20, slow=None, **call):
    """Steps of 10 ms in a layer and an all-reduce. Each rank's clock is 7 s after the last."""
    chance, events, now = random.Random(1), [], 0
    for step in range(steps):
        works = [chance.uniform(9.9, 10.1) * (1.5 if rank == slow else 1) for rank in range(size)]
        for rank, work in enumerate(works):
            at = now + 7000 * rank
            end = at + max(works) + 1
            events += [
                event("step", rank, at, end, step=step, batch_size=8),
                event("region", rank, at + 5, at + work, name="mlp", kind="feed_forward"),
                event("region", rank, at, at + work, name="forward", kind="forward"),
                event("collective", rank, at + work, end, op="allreduce", bytes=1 << 20, **call),
            ]
        now += max(works) + 1.01
    return events


def test_a_slow_rank_is_named_with_its_place(out, tmp_path):
    hosts = [{"event": "rank", "rank": rank, "host": f"node{rank}"} for rank in range(4)]
    done = try_import(out, "--fail-on", "high", write(tmp_path / "e", 4, training(slow=2) + hosts))
    (finding,) = done.findings
    assert (done.status, done.faults) == (1, [("straggler", [2])])
    assert (finding["hosts"], finding["location"]) == (["node2"], "mlp forward")
    assert "rank 2 (node2) is a straggler" in done.stderr


def test_the_order_of_lines_and_files_does_not_matter(out, tmp_path):
    events = training()
    whole = imported(out, write(tmp_path / "all", 4, events)).report
    assert whole["verdict"] == "healthy"
    random.Random(1).shuffle(events)
    parts = [write(tmp_path / str(i), 4, events[i::3]) for i in range(3)]
    assert imported(out, *parts).report == whole


def test_the_documented_example(out, tmp_path):
    example = re.search(r"```json\n(.*?)```", (ROOT / "docs/import.md").read_text(), re.S)[1]
    (tmp_path / "example").write_text(example)
    done = imported(out, tmp_path / "example")
    assert done.warnings == []
    assert [rank["wait_s"] for rank in done.report["ranks"]] == pytest.approx([0.012, 0], abs=1e-6)


def test_a_pipeline_is_aligned_by_its_messages(out, tmp_path):
    events = []
    for at in range(0, 100, 20):
        events += [
            event("send", 0, at + 5, at + 5.1, peer=1, bytes=64),
            event("recv", 1, 9000 + at, 9000 + at + 5.2, peer=0, bytes=64),
            event("send", 1, 9000 + at + 15, 9000 + at + 15.1, peer=0, bytes=64),
            event("recv", 0, at + 6, at + 15.2, peer=1, bytes=64),
        ]
    report = imported(out, write(tmp_path / "e", 2, events)).report
    assert [rank["wait_s"] for rank in report["ranks"]] == pytest.approx([0.045, 0.025], abs=1e-3)
    assert report["hosts"][1]["clock"]["offset_ns"] == 9_000_000_000


def test_groups_numbers_and_one_clock(out, tmp_path):
    events = [{"event": "rank", "rank": rank, "clock": "ptp"} for rank in range(3)]
    for seq, at in enumerate([0, 50]):
        call = {"op": "bcast", "root": 2, "group": "ends", "seq": seq, "bytes": 8}
        events += [event("collective", 0, at, at + 30, **call)]
        events += [event("collective", 2, at + 20, at + 21, **call)]
    events += [event("collective", 0, 90, 99, **call | {"seq": 2})]
    events += [{"event": "group", "name": "ends", "ranks": [2, 0]}]
    done = imported(out, write(tmp_path / "e", 3, events))
    assert [(row["group"], row["calls"]) for row in done.report["collectives"]] == [("ends", 2)]
    own = done.report["ranks"][0]
    assert (own["wait_s"], own["unattributed_s"]) == pytest.approx((0.040, 0.009), abs=1e-6)
    assert done.gap("missing_ranks")["ranks"] == [1]


def test_kernels_and_collectives_on_a_gpu(out, tmp_path):
    events = [
        {
            "event": "gpu",
            "rank": 0,
            "gpu": 1,
            "name": "Big",
            "uuid": "GPU-1",
            "pci": "0000:01:00.0",
        },
        event("region", 0, 0, 1, name="mlp", kind="layer"),
        event("step", 0, 0, 10, step=0),
        event("kernel", 0, 2, 6, name="gemm", gpu=1, launch_ms=0.5, grid=[8], occupancy=0.5),
        event("copy", 0, 1, 2, gpu=1, bytes=1000),
        event("collective", 0, 5, 9, op="allreduce", gpu=1),
    ]
    report = imported(out, write(tmp_path / "e", 1, events)).report
    gpu = report["ranks"][0]["gpu"]
    assert (gpu["uuid"], gpu["pci"], gpu["kernels"]) == ("GPU-1", "0000:01:00.0", 2)
    assert (gpu["busy_s"], gpu["overlap"]) == pytest.approx((0.008, 0.25))
    assert report["layers"][0]["device_forward_s"] == pytest.approx(0.004)


def readings(kind, value, **fields):
    """One of each rank in each step, just before its all-reduce."""
    return [
        {"event": kind, "rank": e["rank"], "step": e["step"], "time_ms": e["begin_ms"] + 9}
        | fields
        | value(e["rank"], e["step"])
        for e in training()
        if e["event"] == "step"
    ]


@pytest.mark.parametrize("odd", [None, 3])
def test_checksums_show_a_replica_that_differs(out, tmp_path, odd):
    def summary(rank, step):
        return {"norm": 1.5, "checksum": f"{step}-{rank == odd and step >= 12}"}

    tensors = readings("tensor", summary, name="w", role="parameter", group="world")
    done = imported(out, write(tmp_path / "e", 4, training() + tensors))
    assert done.faults == ([("divergence", [odd])] if odd else [])


def test_a_whole_local_gradient_shows_an_outlier(out, tmp_path):
    def summary(rank, step):
        return {"norm": (8 if rank == 1 else 1) + 0.01 * ((rank + step) % 3)}

    fields = {"name": "all", "role": "local_gradient", "group": "world", "whole": True}
    events = training() + readings("tensor", summary, **fields)
    assert imported(out, write(tmp_path / "e", 4, events)).faults == [("gradient_outlier", [1])]


def test_a_call_in_the_background_costs_only_from_its_wait(out, tmp_path):
    call = {"op": "allreduce", "bytes": 8, "seq": 0, "wait_ms": 7}
    events = [event("collective", 0, 0, 10, **call), event("collective", 1, 9, 10, **call)]
    own = imported(out, write(tmp_path / "e", 2, events)).report["ranks"][0]
    assert (own["compute_s"], own["wait_s"]) == pytest.approx((0.007, 0.002), abs=1e-6)


def test_a_nan_as_python_writes_it_is_placed(out, tmp_path):
    def loss(rank, step):
        return {"value": math.nan if step > 9 or (step, rank) == (9, 1) else 2.0}

    done = imported(
        out, write(tmp_path / "e", 4, training() + readings("scalar", loss, name="loss"))
    )
    assert done.faults == [("non_finite", [1])]
    assert done.report["findings"][0]["first_step"] == 9


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (event("step", 2, 0, 1, step=1), "\"rank\" is '2', and must be a whole number from 0 to 1"),
        (event("step", 0, 0, 1), '"step" is missing'),
        (event("step", 0, 2, 1, step=1), "ends before it begins"),
        (event("step", 0, 2, 3, step=0), "rank 0 has had step 0 before"),
        (event("step", 0, "soon", 1, step=1), "\"begin_ms\" is 'soon'"),
        (event("step", 0, 1e18, 1e18, step=1), "must be a time in that unit"),
        ({"event": "step", "rank": 0, "step": 1, "begin": 0}, "one of begin_ns, begin_us"),
        (event("collective", 0, 0, 1, op="sum"), "must be one of barrier, bcast"),
        (event("collective", 0, 0, 1, op="bcast", bytes=1.5), "\"bytes\" is '1.5'"),
        (event("collective", 0, 0, 1, op="bcast", group="x"), "no line defines the group 'x'"),
        (event("kernel", 0, 0, 1, name="k", grid=[1, 2, 3, 4]), '"grid" is a list'),
        ({"event": "group", "name": "x", "ranks": [1, 1]}, "a list of different ranks"),
        ({"event": "group", "name": "world", "ranks": [1]}, "already has other ranks"),
        ({"rankwatch": 1, "world_size": 3}, "3 here and 2 before"),
        ({"rankwatch": 2, "world_size": 2}, "version is 2"),
        ([1], "must be a JSON object"),
        ({"rank": 0}, '"event" is missing'),
    ],
)
def test_a_bad_line_is_named(out, tmp_path, line, cause):
    done = try_import(out, write(tmp_path / "e", 2, [event("step", 0, 0, 1, step=0), line]))
    assert (done.status, out.exists()) == (2, False)
    assert f"{tmp_path}/e, line 3" in done.stderr
    assert cause in done.stderr


def test_an_unknown_kind_of_event_is_skipped_with_a_warning(out, tmp_path):
    done = imported(out, write(tmp_path / "e", 4, [*training(), {"event": "colective"}]))
    assert "'colective' in line 322" in done.gap("unknown_events")["description"]
    assert done.report["verdict"] == "healthy"


def test_events_without_a_header_are_not_passed_over(out, tmp_path):
    (tmp_path / "e").write_text("".join(json.dumps(line) + "\n" for line in training()))
    done = try_import(out, tmp_path)
    assert (done.status, "the first line must be a header" in done.stderr) == (2, True)
