"""The installed CUPTI source, loaded as the driver loads it, beside a stand-in for CUPTI."""

import functools
import os
from pathlib import Path

import pytest

import pytorch
import timelines
from product import BUILD, PREFIX, call, mpirun, run

PROGRAMS = BUILD / "tests/integration/gpu"
SOURCE = PREFIX / "lib/rankwatch/librankwatch-cupti.so"
STANDIN = PROGRAMS / "standin-cupti/libcupti.so.13"
MIB = 1 << 20

pytestmark = pytest.mark.skipif(not SOURCE.exists(), reason="built without a CUDA toolkit")


@functools.cache
def cupti_works_without_a_driver():
    return "cuptiGetVersion" not in call(PROGRAMS / "cupti_scenarios", "probe").stderr


@pytest.fixture(autouse=True)
def standin(user, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(STANDIN.parent), prepend=os.pathsep)
    if not cupti_works_without_a_driver():
        pytest.skip("this CUPTI, like that of CUDA 13.5, reads no record without a real driver")


def scenario(out, name):
    done = run(out, [PROGRAMS / "cupti_scenarios", name])
    assert (done.status, done.stdout) == (0, "done\n"), done.stderr
    return done


def named(done, table):
    return {row["name"]: row for row in done.report[table]}


def counts(done):
    return {name: row["count"] for name, row in named(done, "kernels").items()}


def dropped(done):
    return done.report["ranks"][0]["dropped_events"]


def notices(done):
    return " ".join(g["description"] for g in done.report["gaps"] if g["kind"] == "reduced_capture")


@pytest.mark.parametrize("own_clock", [False, True])
def test_kernels_copies_and_allocations(out, monkeypatch, own_clock):
    if own_clock:
        monkeypatch.setenv("STANDIN_OWN_CLOCK", "1")
    done = scenario(out, "records")
    assert dropped(done) == 0
    assert "GPU kernels" not in notices(done)

    kernels = named(done, "kernels")
    gemm = kernels["void nn::gemm<float>(float*, int)"]
    assert gemm["total_s"] == pytest.approx(200e-6)
    shape = ("grid", "block", "shared_bytes", "registers", "stream")
    assert [gemm["longest"][key] for key in shape] == [[4096, 2, 1], [256, 1, 1], 1024, 32, 7]
    # An A100 has 108 SMs, each with 2,048 threads, 65,536 registers and 164 KiB.
    limited = {"f": 0.5 * 256 / 2048, "many_registers": 2 / 8, "much_shared_memory": 1 / 8}
    assert gemm["occupancy"] == pytest.approx(1)
    assert {name: kernels[name]["occupancy"] for name in limited} == pytest.approx(limited)
    assert kernels["ncclDevKernel_AllReduce_Sum_bf16_RING_LL(void*)"]["kind"] == "collective"
    assert [len(name) for name in kernels if name.startswith("void long<")] == [255, 255]
    assert kernels["node"]["count"] == 3
    assert "unfinished" not in kernels

    assert {name: row["gb_s"] for name, row in named(done, "copies").items()} == pytest.approx(
        {
            "pageable host to device": 10,
            "host to device": 20,
            "device to host": 30,
            "device to device": 40,
            "peer to peer": 50,
            "fill": 60,
        }
    )
    regions = named(done, "call_tree")
    assert regions["replayed"]["device_s"] == pytest.approx(150e-6)
    assert regions["moving"]["device_s"] == pytest.approx(600e-6)

    pools = named(done, "pools")
    assert {name: pool["peak_used_bytes"] / MIB for name, pool in pools.items()} == {
        "device allocations": 164,
        "managed allocations": 8,
        "stream-ordered pool": 24,
    }
    assert pools["stream-ordered pool"]["fragmentation"] == pytest.approx(0.25)
    gpus = {gpu["pci"]: gpu for gpu in done.report["gpus"]}
    assert gpus["0000:c0:00.0"]["busy_s"] == pytest.approx(400e-6)
    assert gpus["0000:a0:00.0"]["busy_s"] == pytest.approx(1852e-6, abs=20e-6)


def test_buffers_of_several_threads_out_of_order(out):
    done = scenario(out, "threads")
    names = ["first", "second", "third", "fourth"]
    assert counts(done) == {"start": 1, **dict.fromkeys(names, 5000)}
    assert [named(done, "call_tree")[name]["device_s"] for name in names] == pytest.approx(
        [0.1] * 4
    )
    assert dropped(done) == 0


def test_drops_and_records_without_times_are_counted(out):
    done = scenario(out, "drops")
    assert (counts(done), dropped(done)) == ({"timed": 1}, 43)


def test_a_flood_is_counted_and_no_buffer_is_refused(out):
    done = scenario(out, "flood")
    assert dropped(done) > 0
    assert counts(done)["flood"] + dropped(done) == 330_000


def test_kernels_leave_room_for_other_names(out):
    done = scenario(out, "many_names")
    assert counts(done)["other kernels"] == 5000 - 4096
    assert "still named" in named(done, "call_tree")


def test_the_hold_waits_for_a_long_kernel_and_follows_an_idle_gpu(out):
    (gpu,) = scenario(out, "hold").report["gpus"]
    assert gpu["busy_s"] == pytest.approx(0.4, abs=1e-4)


def test_what_was_flushed_outlives_a_kill(out):
    assert counts(run(out, [PROGRAMS / "cupti_scenarios", "killed"])) == {"flushed": 1}


def test_children_and_signals_are_left_alone(out):
    assert counts(scenario(out, "forks")) == {"parent": 2}


@pytest.mark.parametrize(
    ("name", "recorded", "notice"),
    [
        ("second_subscriber", {}, "not recorded: another profiler holds CUPTI"),
        ("give_way", {"before": 1}, "no longer recorded: the job started PyTorch's profiler"),
        ("taken_over", {"before": 1}, "no longer recorded: another profiler has taken CUPTI"),
        ("fatal_error", {"before": 1}, "no longer recorded: CUPTI met a fatal error"),
    ],
)
def test_it_stands_down_and_says_so(out, name, recorded, notice):
    done = scenario(out, name)
    assert counts(done) == recorded
    assert notice in notices(done)


def test_a_program_that_links_cupti_gets_it(out):
    done = run(out, [PROGRAMS / "cupti_own_profiler"])
    assert (done.status, done.stdout) == (0, "done\n"), done.stderr
    assert "left to the profiler in cupti_own_profiler" in done.stderr


@pytest.mark.slow
def test_a_flush_that_hangs_does_not_keep_the_job_from_ending(out):
    assert counts(scenario(out, "stuck_at_exit")) == {}


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this host has a driver")
def test_the_real_cupti_without_a_driver(out, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "")
    done = scenario(out, "no_driver")
    assert "not recorded: CUPTI did not start, with CUPTI_ERROR_" in notices(done)
    assert "layer" in named(done, "call_tree")


def test_outside_rankwatch_it_does_nothing(monkeypatch):
    monkeypatch.setenv("CUDA_INJECTION64_PATH", str(SOURCE))
    assert call(PROGRAMS / "cupti_scenarios", "unwatched").stdout == "done\n"


def test_a_program_with_no_other_source_is_the_launcher_s_rank(out):
    done = run(out, [*mpirun(2), PROGRAMS / "cupti_plain"])
    assert [(rank["rank"], rank["gpu"]["kernels"]) for rank in done.report["ranks"]] == [
        (0, 1),
        (1, 1),
    ]


def train(out, slow_rank):
    """Each rank first runs a helper, which has its variables and must not be taken for it."""
    job = PROGRAMS / "cupti_job"
    done = run(out, [*mpirun(4), "sh", "-c", f"{job} helper && exec {job} 70 {slow_rank}"])
    assert done.status == 0, done.stderr
    assert len(done.report["attempts"]) == 1
    assert [rank["gpu"]["kernels"] for rank in done.report["ranks"]] == [70 * 6] * 4
    return done


@pytest.mark.slow
def test_one_slow_kernel_makes_a_straggler(out):
    done = train(out, slow_rank=2)
    assert done.faults == [("straggler", [2])]
    finding = done.report["findings"][0]
    assert "gelu(float*)" in finding["location"]
    assert [gpu["pci"] for gpu in finding["gpus"]] == ["0000:a2:00.0"]
    attention = named(done, "layers")["attention"]
    assert attention["device_forward_s"] == pytest.approx(0.002, rel=0.05)
    assert attention["device_backward_s"] == pytest.approx(0.004, rel=0.05)
    assert attention["forward"]["p50_s"] < 0.001


@pytest.mark.thorough
def test_what_is_left_of_a_capped_journal_has_the_kernels_names(out):
    """The run is long enough to be abridged, and short enough to keep every launch."""
    done = run(out, [*mpirun(4), PROGRAMS / "cupti_job", 650, 2], ["--max-journal", "64K"])
    assert counts(done)["flash_bwd"] == 4 * 650
    assert not list(out.glob("journal/*/00000001.rwj"))
    trace = timelines.timeline(out)
    assert len(trace.named("flash_bwd")) >= len(trace.named("backward")) > 0


@pytest.mark.slow
def test_like_gpus_are_healthy(out):
    done = train(out, slow_rank=-1)
    assert (done.faults, done.report["verdict"]) == ([], "healthy")


@pytest.mark.pytorch
@pytest.mark.skipif(not pytorch.PYTHON, reason="RANKWATCH_TEST_PYTHON names no Python")
@pytest.mark.thorough
def test_pytorch_s_layers_and_profiler(out):
    script = Path(__file__).with_name("cupti_torch.py")
    job = [pytorch.PYTHON, script, PROGRAMS / "standin/libcuda.so.1", STANDIN]
    done = run(out, job, ["--sample-every", "1"], env=pytorch.environment())
    assert (done.status, done.stdout) == (0, "done\n"), done.stderr
    # The first forward pass comes before anything says which rank this is.
    assert counts(done) == {"in_a_layer": 4}
    assert named(done, "layers")["0"]["device_forward_s"] == pytest.approx(10e-6)
    assert "the job started PyTorch's profiler" in notices(done)
