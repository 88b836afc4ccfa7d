"""Profiler traces of simulated jobs, whose true waits and clocks are known, and of a real one."""

import json
import shutil

import pytest

from imports import imported, recorded_job
from product import gap_kinds
from pytorch import NEEDS_PYTORCH
from traces import Job

GRID = [[[0, 1], [2, 3]], [[0, 2], [1, 3]]]


def assert_true_waits(done, job, lost=()):
    assert done.calls("allreduce") == job.count - len(lost)
    for rank in done.report["ranks"]:
        assert rank["wait_s"] == pytest.approx(job.wait_s(rank["rank"], lost), abs=4e-6 * job.count)


@pytest.mark.parametrize("named", [False, True, "seq"])
def test_a_slow_gpu_is_named(out, tmp_path, named):
    job = Job(4).run(16, slow=2).scatter_clocks()
    done = imported(out, job.write(tmp_path / "in", named=named))
    assert done.faults == [("straggler", [2])]
    assert done.report["findings"][0]["first_step"] >= 100
    assert done.report["findings"][0]["location"] == "gemm"
    assert done.report["job"]["steps"] == 16
    assert_true_waits(done, job)


def test_an_even_job_is_healthy(out, tmp_path):
    done = imported(out, Job(4).run(16).scatter_clocks().write(tmp_path / "in"))
    assert (done.report["verdict"], done.report["gaps"], done.warnings) == ("healthy", [], [])
    assert "exit_status" not in done.report["job"]


@pytest.mark.parametrize("named", [False, True])
def test_clocks_are_aligned_through_chains_of_groups(out, tmp_path, named):
    job = Job(4, GRID, jitter=0.3).run(10).scatter_clocks()
    done = imported(out, job.write(tmp_path / "in", named=named))
    assert {row["members"] for row in done.report["collectives"]} == {"0-1", "2-3", "0,2", "1,3"}
    assert ("guessed_groups" in gap_kinds(done.report)) == (not named)
    for host, own in zip(done.report["hosts"], job.ranks, strict=True):
        error_ns = abs(host["clock"]["offset_ns"] - 1000 * (own.shift - job.ranks[0].shift))
        assert error_ns <= min(20_000, host["clock"]["error_bound_ns"])


def test_drift_is_followed(out, tmp_path):
    job = Job(2).run(40, work=500_000).scatter_clocks()
    job.ranks[1].drift = 50e-6
    done = imported(out, job.write(tmp_path / "in"))
    assert done.report["hosts"][1]["clock"]["drift_ppm"] == pytest.approx(50, abs=2)
    assert_true_waits(done, job)


@pytest.mark.parametrize("jitter", [0, 0.03])
@pytest.mark.parametrize("named", [False, "seq"])
def test_order_alone_would_match_the_wrong_calls(out, tmp_path, jitter, named):
    """Both ranks have equally many calls of one size, and no nth is the other's nth."""
    job = Job(2, jitter=jitter).run(1, layers=12, slow=1).scatter_clocks()
    done = imported(out, job.write(tmp_path / "in", without={0: [0], 1: [11]}, named=named))
    assert_true_waits(done, job, lost=[0, 11])
    assert done.gap("unmatched_calls")["description"].startswith("2 of the ranks' 22 calls")


def test_a_rank_whose_calls_are_lost_is_not_blamed(out, tmp_path):
    job = Job(4, jitter=0.2).run(40).scatter_clocks()
    lost = range(30, job.count)
    done = imported(out, job.write(tmp_path / "in", without={1: lost}))
    assert (done.faults, done.gap("lost_events")["ranks"]) == ([], [1])
    assert_true_waits(done, job, lost)


def test_ranks_of_different_runs_are_not_matched(out, tmp_path):
    Job(2, jitter=0.3, seed=1).run(12).write(tmp_path / "in", ranks=[0])
    Job(2, jitter=0.3, seed=2).run(12).write(tmp_path / "in", ranks=[1])
    done = imported(out, tmp_path / "in")
    assert (done.report["collectives"], done.faults) == ([], [])
    assert done.gap("unaligned")["limits_verdict"]


def test_a_profilers_windows_are_one_job(out, tmp_path):
    job = Job(2).scatter_clocks()
    job.ranks[1].drift = 20e-6
    for window in range(4):
        begin = min(own.now for own in job.ranks)
        job.run(4, first=100 * window + 10, slow=1)
        job.write(tmp_path / "in", suffix=f".{9 - window}", span=(begin - 1, job.ranks[0].now + 50))
        job.pause(60e6)
    done = imported(out, tmp_path / "in")
    assert (len(done.report["attempts"]), done.report["job"]["steps"]) == (1, 16)
    assert done.faults == [("straggler", [1])]
    assert all(
        rank["compute_s"] < 1 and rank["gpu"]["total_s"] < 1 for rank in done.report["ranks"]
    )
    assert_true_waits(done, job)


def test_different_jobs_stay_apart(out, tmp_path):
    Job(2).run(16).write(tmp_path / "first")
    again = Job(2, seed=2)
    again.pause(3600e6)
    again.run(16, slow=0).write(tmp_path / "again")
    Job(3).run(16).write(tmp_path / "larger")
    done = imported(out, *(tmp_path / name for name in ("first", "again", "larger")))
    assert [attempt["ranks_seen"] for attempt in done.report["attempts"]] == [2, 3, 2]
    assert [(f["ranks"], f["attempt"]) for f in done.report["findings"] if f["ranks"]] == [([0], 2)]
    assert "3 jobs" in done.gap("several_jobs")["description"]


def test_a_copy_of_a_file_counts_once(out, tmp_path):
    folder = Job(2).run(2).write(tmp_path / "in")
    before = imported(out, folder).report
    shutil.copy(folder / "worker1.json", folder / "worker1.json.bak")
    assert imported(out, folder, folder / "worker0.json").report == before


def test_a_rank_comes_from_the_name_only_if_the_file_has_none(out, tmp_path):
    job = Job(2).run(2)
    for rank, name in enumerate(["trace_rank-0.json", "rank1.json"]):
        (tmp_path / name).write_text(json.dumps({**job.trace(rank), "distributedInfo": {}}))
    assert_true_waits(imported(out, tmp_path / "trace_rank-0.json", tmp_path / "rank1.json"), job)
    (tmp_path / "rank1.json").write_text(json.dumps(job.trace(0)))
    assert imported(out, tmp_path / "rank1.json").report["ranks"][0]["rank"] == 0


def span(category, name, ts, dur, tid=1, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 9,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def write_trace(path, events, **info):
    path.write_text(json.dumps({"traceEvents": events, "distributedInfo": info}))
    return path


def test_kernels_belong_to_what_launched_them(out, tmp_path):
    shape = {"grid": [4, 2, 1], "block": [128, 1, 1], "est. achieved occupancy %": 25}
    memory = {"Device Type": 1, "Device Id": 3, "Total Allocated": 600, "Total Reserved": 1000}
    events = [
        span("kernel", "late", 900, 50, device=3, stream=7, correlation=1, **shape),
        span("kernel", "gradient", 960, 20, device=3, stream=7, correlation=2),
        span("kernel", "early", 190, 5, device=3, stream=7, correlation=3),
        span("gpu_memcpy", "Memcpy HtoD", 100, 10, device=3, correlation=4, bytes=4096),
        span("gpu_user_annotation", "forward", 900, 50),
        span("cuda_runtime", "cudaLaunchKernel", 30, 2, correlation=1),
        span("cuda_runtime", "cudaLaunchKernel", 330, 2, tid="2", correlation=2),
        span("cuda_driver", "cuLaunchKernel", 200, 2, correlation=3),
        span("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 300, 10, tid=2),
        span("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 320, 20, tid=2),
        span("python_function", "nn.Module: SelfAttention_0", 20, 30),
        span("user_annotation", "## forward ##", 10, 250),
        span("user_annotation", "ProfilerStep#7", 0, 1000),
        {"ph": "i", "name": "[memory]", "ts": 5, "args": memory},
    ]
    report = imported(out, write_trace(tmp_path / "t.json", events, rank=0, world_size=1)).report
    regions = {kernel["name"]: kernel["longest"].get("region") for kernel in report["kernels"]}
    assert regions == {
        "late": "SelfAttention_0",
        "gradient": "backward",
        "early": "## forward ##",
    }
    late = report["kernels"][0]
    assert (late["occupancy"], late["longest"]["grid"]) == (0.25, [4, 2, 1])
    assert [(copy["name"], copy["bytes"]) for copy in report["copies"]] == [("Memcpy HtoD", 4096)]
    (layer,) = report["layers"]
    assert (layer["kind"], layer["device_forward_s"]) == ("attention", pytest.approx(50e-6))
    assert "parameters" not in layer
    assert report["pools"][0]["fragmentation"] == pytest.approx(0.4)


def test_messages_and_shortened_lists_of_ranks(out, tmp_path):
    group = {"Group size": 40, "Process Group Name": "5", "dtype": "BFloat16"}
    group |= {"Process Group Ranks": "[1, 3, 5, ..., 79]", "In msg nelems": 8, "Out msg nelems": 8}
    for rank, name, peer in [(1, "send", {"Dst Rank": 3}), (3, "recv", {"Src Rank": 1})]:
        events = []
        for at in (1000, 2300, 4000):
            for title, ts, early in [(name, at, 100 * rank), ("allreduce", at + 500, 20)]:
                args = {"Collective name": title, **group, **peer}
                events.append(
                    span("kernel", "ncclDevKernel_SendRecv", ts - early, early + 10, **args)
                )
        write_trace(tmp_path / f"{rank}.json", events, rank=rank, world_size=80)
    report = imported(out, tmp_path / "1.json", tmp_path / "3.json").report
    assert [(row["calls"], row["size_bytes"]) for row in report["messages"]] == [(3, 16)]
    assert [(row["calls"], row["ranks"]) for row in report["collectives"]] == [(3, 40)]
    assert [rank["wait_s"] for rank in report["ranks"]] == pytest.approx([0, 600e-6], abs=2e-6)


def test_work_beside_a_gloo_call_is_no_wait(out, tmp_path):
    for rank, begin in enumerate([100, 900]):
        events = [span("user_annotation", "ProfilerStep#1", 0, 1100)]
        events.append(span("user_annotation", "gloo:all_reduce", begin, 1000 - begin, tid=2))
        events.append(span("cpu_op", "aten::mm", 50, 550))
        events.append(span("cpu_op", "aten::copy_", 950, 20, tid=2))
        write_trace(tmp_path / f"{rank}.json", events, rank=rank, world_size=2)
    done = imported(out, tmp_path / "0.json", tmp_path / "1.json")
    assert [rank["wait_s"] for rank in done.report["ranks"]] == pytest.approx([300e-6, 0], abs=1e-6)
    assert "record_shapes" in done.gap("no_sizes")["description"]


@pytest.mark.thorough
class TestRecordedByPytorch:
    pytestmark = NEEDS_PYTORCH

    def test_the_slow_rank_is_named(self, out, tmp_path_factory):
        done = imported(out, recorded_job(tmp_path_factory) / "traces")
        (finding,) = (f for f in done.report["findings"] if f["kind"] == "straggler")
        assert (finding["ranks"], finding["location"]) == ([1], "augment")
        assert done.report["job"]["steps"] == 24
