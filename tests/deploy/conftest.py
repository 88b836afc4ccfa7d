import os
import shutil
import tempfile
from pathlib import Path

import pytest

from hosts import Hosts, skip_reason
from images import Images, check
from product import BUILD, PREFIX, ROOT, WORKLOAD
from slurm import Slurm


@pytest.fixture(scope="session", autouse=True)
def _machine():
    if skip_reason():
        pytest.exit(skip_reason(), 1)
    for name in [name for name in os.environ if name.startswith(("RANKWATCH_", "SLURM_"))]:
        del os.environ[name]


@pytest.fixture(scope="session")
def public():
    """A folder that every user can read. It is not under /tmp or /home, which the units hide."""
    with tempfile.TemporaryDirectory(prefix="rankwatch-test-", dir="/opt") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def folder(public):
    made = Path(tempfile.mkdtemp(dir=public))
    made.chmod(0o755)
    return made


@pytest.fixture(scope="session")
def prefix(public):
    """The install, with the test jobs beside `rankwatch`."""
    shutil.copytree(PREFIX, public / "prefix", symlinks=True)
    for program in (BUILD / "examples/train_mlp", WORKLOAD, ROOT / "tests/deploy/elastic_job.py"):
        shutil.copy(program, public / "prefix/bin")
    return public / "prefix"


@pytest.fixture
def one_node(folder, prefix):
    with Hosts(1) as hosts, Slurm(hosts, folder, prefix, single=True) as slurm:
        yield slurm


@pytest.fixture
def cluster(folder, prefix):
    with Hosts(4) as hosts, Slurm(hosts, folder, prefix) as slurm:
        yield slurm


@pytest.fixture(scope="session")
def images():
    with Images(ROOT / "build/deploy/images") as store:
        yield store


@pytest.fixture(scope="session")
def release(public):
    """A folder with what a fresh clone of HEAD gives: `installed`, the packages, and `venv`.

    The clone and its build are gone.
    """
    release, clone = public / "release", public / "clone"
    check("git", "clone", "--quiet", ROOT, clone)
    variables = {name: value for name, value in os.environ.items() if name != "CI"}
    if shutil.which("ccache"):
        variables |= {
            "CMAKE_C_COMPILER_LAUNCHER": "ccache",
            "CCACHE_BASEDIR": str(clone),
            "CCACHE_NOHASHDIR": "1",
        }
    check("./dev", "install", release / "installed", cwd=clone, env=variables)
    check("./dev", "package", cwd=clone, env=variables)
    for package in (clone / "build/package").glob("rankwatch?*"):
        shutil.copy(package, release)
    check("/usr/bin/python3", "-m", "venv", release / "venv")
    check(release / "venv/bin/pip", "install", clone)
    shutil.rmtree(clone)
    return release


@pytest.fixture(scope="session")
def debian(images, public):
    """The name of an image with what a cluster's host has before rankwatch."""
    context = public / "debian"
    context.mkdir()
    (context / "Dockerfile").write_text(
        "ARG BASE\nFROM ${BASE}\n"
        "RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y "
        "--no-install-recommends openmpi-bin openssh-client slurm-client systemd\n"
    )
    images.build("debian", context / "Dockerfile", context)
    return "debian"


@pytest.fixture
def packaged(images, debian, release):
    """A container of that image, in which apt has installed the package."""
    container = images.container(debian)
    (package,) = release.glob("*.deb")
    shutil.copy(package, container.root / "tmp")
    container.apt("update")
    container.apt("install", f"/tmp/{package.name}")
    return container
