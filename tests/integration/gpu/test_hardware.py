"""All of the GPU capture, on a real GPU. `./dev test gpu` builds the programs and runs this."""

import json
import os
import re
from pathlib import Path

import pytest

import pytorch
from product import BUILD, call, gap_kinds, mpirun, run
from sweeps import probes, sweep

PROGRAMS = BUILD / "tests/integration/gpu"
TORCH_JOB = Path(__file__).with_name("hardware_torch.py")
MIB = 1 << 20
STEPS = 200

pytestmark = pytest.mark.skipif(
    not os.environ.get("RANKWATCH_TEST_GPU"), reason="needs a GPU: run ./dev test gpu"
)


def watched(out, job, options=()):
    done = run(out, job, options)
    assert done.status == 0, done.stderr
    assert not any(rank["dropped_events"] for rank in done.report["ranks"])
    return done


def row(done, table, text):
    (found,) = (row for row in done.report[table] if text in row["name"])
    return found


@pytest.fixture
def known(out):
    return watched(out, [PROGRAMS / "hardware_kernels.bin"])


def test_kernels_and_their_ranges(known):
    value, occupancy = map(float, known.stdout.split())
    assert value == STEPS
    timed = row(known, "kernels", "void timed<10>()")
    assert (timed["count"], timed["mean_s"]) == (STEPS, pytest.approx(0.01, rel=0.05))
    adding = row(known, "kernels", "add_one(float*)")
    shape = [adding["longest"][key] for key in ("grid", "block", "shared_bytes")]
    assert shape == [[8192, 2, 1], [256, 1, 1], 1024]
    assert adding["occupancy"] == pytest.approx(occupancy, abs=0.01)
    replayed = row(known, "kernels", "in_graph()")
    assert replayed["count"] == 2 * STEPS
    for name, kernel in {"spinning": timed, "adding": adding, "replaying": replayed}.items():
        assert row(known, "call_tree", name)["device_s"] == pytest.approx(kernel["total_s"])
    assert row(known, "call_tree", "spinning")["p50_s"] < 0.002

    # Work that was read after its time had been accounted for would not count as busy.
    (gpu,) = known.report["gpus"]
    total_s = sum(row["total_s"] for table in ("kernels", "copies") for row in known.report[table])
    assert gpu["busy_s"] == pytest.approx(total_s, rel=0.02)
    assert not known.warnings


def test_copies_and_allocations(known):
    copies = row(known, "copies", "device to host")
    assert (copies["count"], copies["bytes"]) == (STEPS, STEPS * 16 * MIB)
    assert 0.5 < copies["gb_s"] < 1000
    assert row(known, "call_tree", "copying")["device_s"] == pytest.approx(copies["total_s"])
    assert row(known, "copies", "fill")["bytes"] == 64 * MIB
    assert 192 * MIB <= row(known, "pools", "device allocations")["peak_used_bytes"] < 320 * MIB


def test_identity_and_gauges(known):
    (gpu,) = known.report["gpus"]
    assert gpu["uuid"] in call("nvidia-smi", "--list-gpus").stdout
    assert gpu["pci"][-7:] in call("nvidia-smi", "--query").stdout.lower()
    if gpu["uuid"].startswith("MIG"):
        pytest.skip("an instance of a GPU has few gauges")
    assert 0 < gpu["sm_mhz"] <= gpu["max_sm_mhz"]
    assert 0 < gpu["peak_celsius"] < 120
    assert 64 * MIB < gpu["peak_memory_bytes"] <= gpu["memory_bytes"]
    assert gpu["power_w"] > 0
    assert known.report["energy"]["kwh"] > 0


@pytest.fixture
def nccl_job(user, monkeypatch):
    program = PROGRAMS / "hardware_nccl.bin"
    if not program.exists():
        pytest.skip("NCCL was not found; set NCCL_HOME")
    for name, value in {"SOCKET_IFNAME": "lo", "IB_DISABLE": "1", "NET_PLUGIN": "none"}.items():
        monkeypatch.setenv(f"NCCL_{name}", value)
    bare = call("env", "NCCL_DEBUG=VERSION", *mpirun(2), program, 1, -1)
    if bare.returncode:
        pytest.skip(f"two NCCL ranks do not run here, even unwatched: {bare.stderr[-300:]}")
    version = re.search(r"NCCL version (\d+)\.(\d+)", bare.stdout + bare.stderr)
    if version and tuple(map(int, version.groups())) < (2, 27):
        pytest.skip(f"{version.group()} has no profiler interface that rankwatch speaks")
    return [*mpirun(2), program, STEPS]


def test_nccl_s_collectives(out, nccl_job):
    done = watched(out, [*nccl_job, -1])
    (reduces,) = (row for row in done.report["collectives"] if row["op"] == "allreduce")
    assert reduces["calls"] == STEPS
    assert reduces["bus_gb_s"] > 0
    assert all(rank["gpu"]["collective_s"] > 0 for rank in done.report["ranks"])
    assert "straggler" not in dict(done.faults)


def test_a_slow_kernel_on_one_of_two_gpus(out, nccl_job):
    done = watched(out, [*nccl_job, 1])
    if len({gpu["uuid"] for gpu in done.report["gpus"]}) < 2:
        pytest.skip("ranks that share a GPU slow each other")
    (finding,) = (f for f in done.report["findings"] if f["kind"] == "straggler")
    assert finding["ranks"] == [1]
    assert "varying" in finding["location"]


@pytest.fixture
def torch_job(user):
    probe = "import torch; assert torch.cuda.is_available()"
    if not pytorch.PYTHON or call(pytorch.PYTHON, "-c", probe).returncode:
        pytest.skip("RANKWATCH_TEST_PYTHON names no Python whose PyTorch has CUDA")
    return [pytorch.PYTHON, TORCH_JOB, "cuda"]


def test_pytorch_computes_the_same(out, torch_job):
    done = watched(out, torch_job, ["--sample-every", "5"])
    assert done.stdout == pytorch.bare(torch_job)
    assert done.report["ranks"][0]["gpu"]["kernels"] > 1000
    first = row(done, "layers", "0")
    assert first["device_forward_s"] > 0
    assert first["device_backward_s"] > 0
    assert "reduced_capture" not in gap_kinds(done.report)


def test_pytorch_s_profiler_still_sees_the_gpu(out, torch_job):
    done = watched(out, [*torch_job, "profile"])
    seen, seen_bare = (
        json.loads(text) for text in (done.stdout, pytorch.bare([*torch_job, "profile"]))
    )
    # The checks of gradients launch kernels of their own.
    assert set(seen["events"]) >= set(seen_bare["events"]) > set()
    assert 0 < seen["span_us"] < 10e6
    assert seen["loss"] == seen_bare["loss"]
    assert done.report["ranks"][0]["gpu"]["kernels"] > 1000
    assert "PyTorch's profiler" in done.gap("reduced_capture")["description"]


def test_a_sweep_times_each_gpu(out):
    done = sweep(out, mpirun(1), ["--timeout", "120"])
    (host,) = probes(done).values()
    assert done.findings == [], done.stdout
    assert host["gpus"]
    for gpu in host["gpus"]:
        assert gpu["tflop_per_s"] > 1, done.stdout
        assert gpu["sm_mhz"] > 0
    if len(host["gpus"]) > 1 and "libnccl" not in done.stdout:
        assert host["nccl_local_gb_s"] > 0.1
