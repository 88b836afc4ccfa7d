"""A sweep's GPU probes, against stand-ins for NVIDIA's libraries."""

from pathlib import Path

import pytest

from product import BUILD
from sweeps import blamed, local_hosts, on_host, probes, sweep

STANDIN = BUILD / "tests/integration/sweep/libsweep_standin.so"
NVML = BUILD / "tests/integration/gpu/standin"
LIBRARIES = ["libcuda.so.1", "libcublas.so.13", "libnccl.so.2"]
ONLY_GPUS = ["--skip", "compute,memory,disk,network", "--timeout", "60"]

pytestmark = pytest.mark.skipif(not STANDIN.exists(), reason="needs CUDA's and NCCL's headers")


def gpu_hosts(count, setup="", libraries=LIBRARIES, states=()):
    """`states` are those of the stand-in for NVML, on n1. An old driver counts no ECC errors."""
    for index in range(count):
        folder = Path(f"n{index}")
        folder.mkdir()
        for name in libraries:
            (folder / name).symlink_to(STANDIN)
        for state in states if index == 1 and states else ["old"]:
            (folder / state).touch()
    return local_hosts(count, f"export LD_LIBRARY_PATH=$PWD/$RANKWATCH_HOST:{NVML}; {setup or ':'}")


@pytest.mark.slow
def test_the_calls_are_those_of_nvidias_headers(out):
    done = sweep(out, gpu_hosts(1), ONLY_GPUS)
    (host,) = probes(done).values()
    assert [gpu["pci"] for gpu in host["gpus"]] == ["0000:a0:00.0", "0000:a1:00.0"]
    assert 0 < host["gpu_tflop_per_s"] <= 2 * 4096**3 / 1e-3 / 1e12, done.stdout
    assert 0 < host["nccl_local_gb_s"] <= (64 << 20) / 10e-3 / 1e9
    assert (host["gpus"][0]["celsius"], done.findings) == (61, [])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kind", "cause", "words"),
    [
        ("gpu_slow", "gpu", "matrix product is"),
        ("gpu_wrong", "gpu", "wrong result on the GPU at 0000:a1:00.0"),
        ("gpu_ecc", "gpu", "CUDA_ERROR_ECC_UNCORRECTABLE"),
        ("gpu_hangs", "gpu", "had not ended"),
        ("nvlink_slow", "gpu", "among its GPUs"),
        ("nccl_network_fails", "network", "unhandled system error"),
    ],
)
def test_a_planted_fault_is_named(out, kind, cause, words):
    done = sweep(out, gpu_hosts(3, on_host("n1", f"export SWEEP_FAULT={kind}")), ONLY_GPUS)
    assert blamed(done) == [("n1", cause)], done.stdout
    assert words in done.findings[0]["description"]
    assert probes(done)["n0"]["nccl_pair_gb_s"] > 0


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["none", "gpu_shared", "gpu_full"])
def test_a_gpu_in_use_is_no_fault(out, kind):
    done = sweep(out, gpu_hosts(3, on_host("n1", f"export SWEEP_FAULT={kind}")), ONLY_GPUS)
    assert done.report["verdict"] == "healthy", done.stdout
    assert ("in use" in done.stdout) == (kind != "none")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("states", "words"),
    [(["old", "throttled-1"], "1320 of 1980 MHz"), (["new"], "5 uncorrected memory errors")],
)
def test_a_gpus_state_is_read_without_cublas_or_nccl(out, states, words):
    done = sweep(out, gpu_hosts(2, libraries=LIBRARIES[:1], states=states), ONLY_GPUS)
    assert blamed(done) == [("n1", "gpu")], done.stdout
    assert words in done.findings[0]["description"]
