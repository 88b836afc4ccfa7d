"""Jobs on the installed NCCL plugin, with stand-ins for NCCL, the driver and NVML."""

import os
from pathlib import Path

import pytest

import pytorch
from product import BUILD, gap_kinds, mpirun, run

PROGRAMS = BUILD / "tests/integration/gpu"
GIB = 1 << 30


@pytest.fixture
def nvml(user, monkeypatch):
    """Puts the stand-in NVML in these states."""
    folder = Path("nvml").resolve()
    folder.mkdir()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{folder}{os.pathsep}{PROGRAMS / 'standin'}")
    return lambda *states: [(folder / state).touch() for state in states]


def job(**settings):
    return [PROGRAMS / "nccl_job", "meeting", *(f"{k}={v}" for k, v in settings.items())]


def watch(out, launch, ranks, options=()):
    done = run(out, launch, options)
    assert (done.status, done.stdout) == (0, "done\n" * ranks), done.stderr
    return done


def uuid(number):
    return f"GPU-5a5a5a5a-5a5a-5a5a-5a5a-5a5a5a5a5a{number:02x}"


def notices(done):
    return [gap["description"] for gap in done.report["gaps"] if gap["kind"] == "reduced_capture"]


def gpus(done):
    return {gpu["rank"]: gpu for gpu in done.report["gpus"]}


def stragglers(done):
    return [finding for finding in done.report["findings"] if finding["kind"] == "straggler"]


def test_a_throttled_gpu_is_named(out, nvml):
    nvml("throttled-1")
    done = watch(out, [*mpirun(4), *job(slow=1)], 4)
    assert done.faults == [("straggler", [1])], done.stderr
    (finding,) = stragglers(done)
    assert finding["cause"] == "gpu_throttle"
    assert [(gpu["uuid"], gpu["pci"]) for gpu in finding["gpus"]] == [(uuid(1), "0000:a1:00.0")]


@pytest.mark.slow
def test_a_slow_gpu_at_full_clock_is_not_called_throttled(out, nvml):
    done = watch(out, [*mpirun(4), *job(slow=3, version=4, steps=60)], 4)
    assert done.faults == [("straggler", [3])], done.stderr
    (finding,) = stragglers(done)
    assert finding["cause"] != "gpu_throttle"
    assert [gpu["uuid"] for gpu in finding["gpus"]] == [uuid(3)]


def test_a_rank_whose_waits_have_no_times_is_not_blamed(out, nvml):
    done = watch(out, [*mpirun(4), *job(slow=1, mute=3, steps=40)], 4)
    assert done.faults == [("straggler", [1])], done.stderr
    gap = done.gap("untimed_calls")
    assert 3 in gap["ranks"]
    assert gap["limits_verdict"]


def test_a_healthy_job_whose_gpus_answer_or_not(out, nvml):
    nvml("throttled-1", "lost-2", "stuck-3")
    done = watch(out, [*mpirun(4), *job(steps=120)], 4)
    assert (done.report["verdict"], done.faults) == ("healthy", []), done.stderr

    rows = done.report["collectives"] + done.report["messages"]
    assert {(row["op"], row["group"], row["members"], row["size_bytes"]) for row in rows} == {
        ("allreduce", "all", "0-3", 1 << 20),
        ("allgather", "half", "0,2", 2 << 16),
        ("allgather", "half", "1,3", 2 << 16),
        ("send", "all", "0-3", 2 << 10),
    }
    # Until a proxy has once been prompt, times may be too far off to match.
    for row in rows:
        calls = 480 if row["op"] == "send" else 120
        assert 0.8 * calls <= row["calls"] <= calls
    (allreduce,) = (row for row in rows if row["op"] == "allreduce")
    assert allreduce["transfer_s"] / allreduce["calls"] == pytest.approx(500e-6, rel=0.5)

    expected = {
        "model": "Stand-in GPU",
        "sm_mhz": 1980,
        "max_sm_mhz": 1980,
        "memory_mhz": 2600,
        "throttled": 0,
        "peak_celsius": 61,
        "power_w": 400,
        "power_limit_w": 700,
        "uncorrected_errors": 0,
        "peak_memory_bytes": 3 * GIB,
        "memory_bytes": 80 * GIB,
        "sm_use": 0.1,
        "achieved_occupancy": 0.15,
        "memory_bandwidth_use": 0.5,
    }
    sound, throttled, _, stuck = gpus(done).values()
    assert {key: sound[key] for key in expected} == pytest.approx(expected)
    assert 0 < sound["corrected_errors"] < 100
    assert (throttled["throttled"], throttled["sm_mhz"]) == (1, 1320)
    assert "sm_mhz" not in stuck
    (notice,) = notices(done)
    assert uuid(2) in notice
    assert "fallen off the bus" in notice


def without_launcher(**settings):
    ranks = (" ".join(map(str, job(rank=rank, size=2, **settings))) for rank in range(2))
    return ["sh", "-c", " & ".join([*ranks, "wait"])]


def test_without_a_launcher_the_ranks_are_nccls(out, nvml):
    nvml("no_permission")
    done = watch(out, without_launcher(steps=30), 2)
    assert [rank["rank"] for rank in done.report["ranks"]] == [0, 1]
    assert done.calls("allreduce") > 20
    assert "unfinished_ranks" not in gap_kinds(done.report)
    assert ["no permission" in notice for notice in notices(done)] == [True]


def test_processes_with_two_ranks_each_match_nothing(out, nvml):
    done = watch(out, without_launcher(steps=5, twins=1), 2)
    assert done.report["job"]["ranks"] == 2
    assert (done.calls("allreduce"), done.report["messages"], done.faults) == (0, [], [])
    assert ["several ranks" in notice for notice in notices(done)] == [True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("states", "mig", "expected"),
    [
        ((), True, {"sm_mhz": 1980, "memory_bytes": 10 * GIB, "sm_use": 0.05}),
        (
            ("old", "no_uuids"),
            False,
            {"peak_celsius": 61, "peak_memory_bytes": 4 * GIB, "sm_use": None},
        ),
    ],
)
def test_instances_and_old_drivers(out, nvml, monkeypatch, states, mig, expected):
    nvml(*states)
    if mig:
        monkeypatch.setenv("STANDIN_MIG", "1")
    gpu = gpus(watch(out, job(steps=120), 1))[0]
    assert gpu["uuid"].startswith("MIG-6b" if mig else "GPU-5a")
    assert {key: gpu.get(key) for key in expected} == pytest.approx(expected)


def test_nvml_can_be_turned_off(out, nvml):
    done = watch(out, job(steps=40), 1, ["--no-gpu", "nvml"])
    assert "sm_mhz" not in gpus(done)[0]
    assert ["--no-gpu" in notice for notice in notices(done)] == [True]


@pytest.mark.pytorch
@pytorch.NEEDS_PYTORCH[1]
@pytest.mark.thorough
def test_pytorch_leaves_out_what_nccl_records_and_reports_its_pool(out, nvml):
    launch = pytorch.by_mpirun(2, Path(__file__).with_name("nccl_torch.py"))
    done = pytorch.watched(out, launch)
    sizes = sorted(row["bytes"] for row in done.report["collectives"])
    assert sizes == [1, 3, 4, 5, 6]
    pools = [
        (p["uuid"], p["peak_used_bytes"], p["peak_reserved_bytes"]) for p in done.report["pools"]
    ]
    assert sorted(pools) == [(uuid(32 + rank), 300 << 20, 400 << 20) for rank in range(2)]
