"""Each way to install, from a fresh clone of HEAD that is then deleted with its build."""

import json

import pytest

from hosts import Hosts
from images import PATH, check
from product import SHARED_CORES
from site_parts import DEMO_OPTIONS, blamed
from slurm import USER

USERS = pytest.mark.parametrize("user", [0, USER.pw_uid], ids=["root", "nobody"])
MPIRUN = ["mpirun", "--allow-run-as-root", *SHARED_CORES, "-np", "4"]
DEMO = "share/rankwatch/examples/train_mlp.c"

PROGRAM = """\
#include <rankwatch/rankwatch.h>
int main(void)
{
    for (int step = 0; step < 20; step++) {
        rankwatch_step_begin(1, 1, 0);
        rankwatch_begin(RANKWATCH_FUNCTION, "own_region");
        rankwatch_end();
        rankwatch_step_end();
    }
    return 0;
}
"""
PROJECT = """\
cmake_minimum_required(VERSION 3.18)
project(user C)
find_package(rankwatch 0.1 REQUIRED)
add_executable(program program.c)
target_link_libraries(program PRIVATE rankwatch::rankwatch)
"""
SCRIPT = """\
import rankwatch
for _ in range(20):
    with rankwatch.step(), rankwatch.region("own_region"):
        pass
"""


@pytest.fixture
def host():
    """An argv prefix, for a host with no way out."""
    with Hosts(1) as hosts:
        check(*hosts.inside(hosts[0]), "chmod", "1777", "/dev/shm")
        yield hosts.inside(hosts[0])


@pytest.fixture
def home(folder):
    folder.chmod(0o777)
    return folder


def as_user(user, home):
    settings = [f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    return ["setpriv", *settings, "env", "-i", f"--chdir={home}", f"HOME={home}", f"PATH={PATH}"]


def in_container(container, user, home):
    mounts = [(home, home, False), ("/etc/hosts", "/etc/hosts", True)]
    return container.command(*as_user(user, home), mounts=mounts)


def report_of(shell, home, prefix, *job):
    check(*shell, f"{prefix}/bin/rankwatch", "run", "-o", "out", "--", *job)
    return json.loads((home / "out/report.json").read_text())


def assert_diagnoses_the_demo(shell, home, prefix, root=""):
    check("mpicc", "-O2", f"{root}{prefix}/{DEMO}", "-o", home / "demo", "-lm")
    report = report_of(shell, home, prefix, *MPIRUN, "./demo", *DEMO_OPTIONS)
    assert blamed(report) == [([2], ["node1"])]
    assert "straggler" in (home / "out/report.html").read_text()
    check(*shell, f"{prefix}/bin/rankwatch", "doctor", "--fail-on=high")


def unpack_and_move(release, target):
    (tarball,) = release.glob("*.tar.gz")
    check("tar", "-xf", tarball, "-C", target.parent)
    (target.parent / tarball.name.removesuffix(".tar.gz")).rename(target)
    return target


@USERS
def test_the_package(packaged, host, home, user):
    shell = [*host, *in_container(packaged, user, home)]
    assert_diagnoses_the_demo(shell, home, "/usr", packaged.root)


def test_removing_the_package_keeps_the_history(packaged):
    history = packaged.root / "var/lib/rankwatch/fleet.db"
    history.parent.mkdir(exist_ok=True)
    history.touch()
    packaged.apt("purge", "rankwatch")
    assert history.exists()
    assert list((packaged.root / "usr").rglob("*rankwatch*")) == []


@USERS
def test_the_moved_tarball(release, host, home, user):
    prefix = unpack_and_move(release, home / "moved")
    assert_diagnoses_the_demo([*host, *as_user(user, home)], home, prefix)


@USERS
def test_the_build_from_a_fresh_clone(release, host, home, user):
    assert_diagnoses_the_demo([*host, *as_user(user, home)], home, release / "installed")


@pytest.mark.parametrize(
    "build",
    [
        'export PKG_CONFIG_PATH="$0/lib/pkgconfig"; '
        "cc program.c -o program $(pkg-config --cflags --libs rankwatch) "
        '-Wl,-rpath,"$(pkg-config --variable=libdir rankwatch)"',
        'cmake -G Ninja -DCMAKE_PREFIX_PATH="$0" . && cmake --build .',
    ],
    ids=["pkg-config", "find_package"],
)
def test_a_program_builds_against_the_moved_tarball(release, host, home, build):
    prefix = unpack_and_move(release, home / "moved")
    (home / "program.c").write_text(PROGRAM)
    (home / "CMakeLists.txt").write_text(PROJECT)
    shell = [*host, *as_user(USER.pw_uid, home)]
    check(*shell, "sh", "-c", build, prefix)
    report = report_of(shell, home, prefix, "./program")
    assert "own_region" in {node["name"] for node in report["call_tree"]}


def test_the_python_package_works_with_and_without_rankwatch(release, host, home):
    shell, python = [*host, *as_user(USER.pw_uid, home)], release / "venv/bin/python"
    check(*shell, python, "-c", SCRIPT)
    report = report_of(shell, home, release / "installed", python, "-c", SCRIPT)
    assert "own_region" in {node["name"] for node in report["call_tree"]}
