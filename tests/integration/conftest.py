import json
import os

import pytest

from hosts import Hosts, skip_reason
from schema import violations

MPI_FOLDER_VARIABLE = "OMPI_MCA_orte_tmpdir_base"
SANITIZER_VARIABLES = ("ASAN_OPTIONS", "UBSAN_OPTIONS")


@pytest.fixture
def user(request, monkeypatch, tmp_path, tmp_path_factory):
    """A user in an empty folder, whose jobs and coordinators stay on loopback.

    Agents have no stderr, so sanitizers write to files, and any such file fails the test.
    In the thorough tests, which have the time, so does a report that breaks the schema.
    """
    for name in [name for name in os.environ if name.startswith("RANKWATCH_")]:
        monkeypatch.delenv(name)
    logs = tmp_path_factory.mktemp("sanitizers")
    for name, value in {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "OMPI_MCA_pml": "ob1",
        # Launches that start or end together race for the folder that they share by default.
        MPI_FOLDER_VARIABLE: str(tmp_path_factory.mktemp("mpi")),
        "RANKWATCH_ADDRESS": "127.0.0.1",
        **dict.fromkeys(SANITIZER_VARIABLES, f"log_path={logs}/log"),
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield
    assert [log.read_text() for log in logs.iterdir()] == []
    if request.node.get_closest_marker("thorough"):
        for report in tmp_path.glob("*/report.json"):
            assert violations(json.loads(report.read_text())) == []


@pytest.fixture
def out(user, tmp_path):
    return tmp_path / "out"


@pytest.fixture
def make_hosts(user, monkeypatch):
    """Makes test hosts, which are removed after the test."""
    if skip_reason():
        pytest.skip(skip_reason())
    for name in ("RANKWATCH_ADDRESS", "OMPI_MCA_btl", "OMPI_MCA_oob_tcp_if_include"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("TMPDIR", os.environ[MPI_FOLDER_VARIABLE])  # for the hub alone
    monkeypatch.delenv(MPI_FOLDER_VARIABLE)
    environment = {name: os.environ[name] for name in SANITIZER_VARIABLES}
    environment["LSAN_OPTIONS"] = "detect_leaks=0"
    made = []

    def make(count=4, **options):
        made.append(Hosts(count, environment=environment, **options).__enter__())
        return made[-1]

    yield make
    for hosts in made:
        hosts.close()
