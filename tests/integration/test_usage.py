"""Bad input gets one clear message, and doctor tells the truth."""

import os
import re
import shutil
import socket
from pathlib import Path

import pytest

from product import PREFIX, RANKWATCH, WORKLOAD, call

JOB = "-- touch ran"


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("run -- no-such-program", 127, "no-such-program: not found"),
        ("run -- ./file", 126, "./file: Permission denied"),
        ("exec --coordinator 127.0.0.1:1 -- no-such-program", 127, "no-such-program"),
        (f"run -o file/out {JOB}", 2, "file/out: Not a directory"),
        (f"run -o /proc/out {JOB}", 2, "/proc/out"),
        (f"run --key-file absent/key {JOB}", 2, "absent/key: No such file"),
        (f"run --frobnicate {JOB}", 2, "unknown option --frobnicate"),
        (f"run -z {JOB}", 2, "unknown option -z"),
        (f"run --port 70000 {JOB}", 2, "--port is '70000'"),
        (f"run --max-journal 10 {JOB}", 2, "at least 64K"),
        (f"run --max-journal lots {JOB}", 2, "--max-journal is 'lots'"),
        (f"run --address 203.0.113.9 {JOB}", 2, "of this machine"),
        (f"run --insecure=1 {JOB}", 2, "--insecure takes no value"),
        ("run --port", 2, "--port needs a value"),
        ("run --", 2, "too few arguments"),
        (f"exec {JOB}", 2, "--coordinator"),
        (f"exec --coordinator nowhere {JOB}", 2, "HOST:PORT"),
        ("report", 2, "too few arguments"),
        ("report absent", 2, "absent: No such file"),
        ("report file", 2, "file: Not a directory"),
        ("report .", 2, "no rankwatch recording"),
        ("report junk", 2, "no rankwatch recording"),
        ("report . --format pdf", 2, "metrics or prometheus"),
        ("diff . . --format metrics", 2, "text or json"),
        (f"run --publish nowhere {JOB}", 2, "HOST:PORT or ipc://PATH"),
        (f"run --publish ipc://file {JOB}", 2, "no socket has that name"),
        (f"run --publish ipc://absent/socket {JOB}", 2, "absent/socket: No such file"),
        ("top file", 2, "file is no run's folder"),
        ("top 127.0.0.1:1", 2, "no key for the coordinator"),
        ("frobnicate", 2, "unknown command frobnicate"),
    ],
)
def test_bad_input_gets_one_message(user, command, status, words):
    Path("file").touch()
    Path("junk/journal/0001").mkdir(parents=True)
    Path("junk/journal/0001/00000001.rwj").write_text("not a journal" * 100)
    done = call(RANKWATCH, *command.split())
    assert (done.returncode, done.stdout) == (status, "")
    (line,) = done.stderr.splitlines()
    assert words in line
    assert not Path("ran").exists()


def test_a_port_in_use_is_named(user):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = call(RANKWATCH, "run", "--port", port, *JOB.split())
    assert done.returncode == 2
    assert done.stderr == f"rankwatch: cannot listen on --port {port}: Address already in use\n"


def test_a_socket_in_use_is_not_taken_for_publishing(user):
    with socket.create_server("taken", family=socket.AF_UNIX):
        done = call(RANKWATCH, "run", "--publish", "ipc://taken", *JOB.split())
    assert (done.returncode, Path("taken").is_socket()) == (2, True)
    assert done.stderr.endswith("--publish ipc://taken: Address already in use\n")


def test_a_key_takes_the_place_of_no_pipe_or_device(user):
    os.mkfifo("pipe")
    done = call(RANKWATCH, "run", "--key-file", "pipe", *JOB.split())
    assert (done.returncode, Path("pipe").is_fifo(), Path("ran").exists()) == (2, True, False)
    assert done.stderr == "rankwatch: cannot write --key-file pipe: it is no plain file\n"


def test_a_flag_beats_its_variable(user, monkeypatch):
    monkeypatch.setenv("RANKWATCH_OUTPUT", "from-variable")
    monkeypatch.setenv("RANKWATCH_PORT", "many")
    assert "RANKWATCH_PORT is 'many'" in call(RANKWATCH, "run", "true").stderr
    assert call(RANKWATCH, "run", "--port", "0", "true").returncode == 0
    assert Path("from-variable/report.json").exists()


@pytest.mark.parametrize("command", ["run", "exec", "report", "import", "diff", "top", "doctor"])
def test_the_reference_has_every_option_and_variable(user, command):
    reference = (PREFIX / "share/doc/rankwatch/docs/reference.md").read_text()
    names = re.findall(r"--[a-z-]+|RANKWATCH_\w+", call(RANKWATCH, command, "--help").stdout)
    assert names
    assert [name for name in names if name not in reference] == []


def test_doctor_passes_a_sound_install(user, monkeypatch):
    monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")
    done = call(RANKWATCH, "doctor", "--fail-on", "medium", WORKLOAD)
    assert done.returncode == 0, done.stdout
    assert "uses Open MPI" in " ".join(done.stdout.split())


def test_doctor_says_what_a_moved_install_lacks(user, monkeypatch):
    monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")
    shutil.copytree(PREFIX, "moved", symlinks=True)
    Path("moved/lib/rankwatch/librankwatch-mpi.so").unlink()
    done = call("moved/bin/rankwatch", "doctor", "--fail-on", "medium")
    assert done.returncode == 1
    assert "FIX MPI capture" in " ".join(done.stdout.split())
    assert "1 thing to fix" in done.stdout
