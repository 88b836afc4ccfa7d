"""The config file, as people save it and get it wrong."""

import json
import os
from pathlib import Path

import pytest

from product import RANKWATCH, call

JOURNAL = Path(__file__).parent / "journals/1/nccl"
SHOW = ["sh", "-c", 'echo "$RANKWATCH_TENSORS|$RANKWATCH_HISTORY|$RANKWATCH_NO_PYTORCH"']


def settings(text, *flags):
    """What a job is told by `run` with this file."""
    Path("rw.conf").write_bytes(text.encode())
    done = call(RANKWATCH, "run", "--config", "rw.conf", *flags, "--", *SHOW)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_flags_beat_variables_beat_sections_beat_shared_keys(user, monkeypatch):
    text = "tensors = shared\nhistory = 5\n[run]\nhistory = 6\n[exec]\ntensors = other\n"
    assert settings(text).startswith("shared|6|")
    monkeypatch.setenv("RANKWATCH_HISTORY", "7")
    monkeypatch.setenv("RANKWATCH_TENSORS", "variable")
    assert settings(text, "--history", "8").startswith("variable|8|")


def test_a_file_is_read_as_people_save_it(user):
    long = "layer," * 150 + "a=b:c"
    text = (
        "\ufeff# " + "a long comment " * 100 + "\r\n"
        "\r\n"
        "[ Run ]  ; the job\r\n"
        f'  tensors = "{long} ; #kept"  # quoted\r\n'
        "\tHistory:9\u00a0 ; points\r"
        "[serve]\n"
        "max-age = a slip that is none of run's business\n"
        "[run]\n"
        "max-steps =\n"
        "    no_pytorch = Yes"
    )
    assert settings(text) == f"{long} ; #kept|9|1"


MISTAKES = [
    ("[serve]\n\nmax-agee = 3d", "3: unknown key 'max-agee'; did you mean 'max-age'?"),
    ("[serve]\nstate_dir = /x", "2: unknown key 'state_dir'; did you mean 'state'?"),
    ("[serve]\n--http = a:1", "2: unknown key '--http'; did you mean 'http'?"),
    ("[serve]\nxyzzy = 1", "2: unknown key 'xyzzy'; the keys are the long options of"),
    ("[serve]\non-hang = abort", "2: [serve] has no key 'on-hang'; did you mean it for [run]?"),
    ("[serve]\ntoken = hunter2", "2: a config file holds no secret; did you mean 'token-file'?"),
    ("[keygen]\nrevoke = yes", "2: 'revoke' is only a flag"),
    ("interval = 2", "1: 'interval' must be in a section, such as [top]"),
    ("#\n[sevre]\n\nport = 1", "2: unknown section [sevre]; did you mean [serve]?"),
    ("[sevre]", "1: unknown section [sevre]; did you mean [serve]?"),
    ("[run]\n[tpo] # empty\n[run]", "2: unknown section [tpo]; did you mean [top]?"),
    ("[global]\nport = 1", "1: unknown section [global]; sections are named as commands"),
    ("[serve]\nport = 1\n[run]\n[serve]\nPort = 2", "5: port is set on line 2 already"),
    ("[serve]\nmax-age = 7", "2: max-age is '7', and must be a time"),
    ("insecure = maybe", "1: insecure is 'maybe', and must be yes or no"),
    ("[serve]\ninsecure", "2: this line must be `key = value`"),
    ("[serve\nport = 1", "1: this line must be `key = value`"),
    ("[serve] port = 1", "1: a [section] must have its line to itself"),
    ('state = "/a b', "1: the value of state lacks its closing quote"),
    ("state = \u201c/a\u201d", "1: the value of state has typographic quotes"),
    ("state = $HOME/x", "1: state is '$HOME/x', but a config file expands no variables"),
    ("on-finding = cat ; true", "1: the value of on-finding has a ; that may begin"),
    ("state = " + "x" * 5000, "1: the value of state is over 4096 bytes"),
    ("\x1b[31m = 1", "1: unknown key '?[31m'"),
    ("port = 1".encode("utf-16"), " is UTF-16, or no text"),
    ("#\n" * 600_000, " is over 1 MiB"),
]


def test_a_mistake_gets_its_line_and_a_way_out(user):
    for text, words in MISTAKES:
        Path("rw.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        done = call(RANKWATCH, "report", "--config", "rw.conf", JOURNAL)
        assert (done.returncode, done.stdout) == (2, ""), words
        (line,) = done.stderr.splitlines()
        assert line.removeprefix("rankwatch: rw.conf").lstrip(":").startswith(words)
    assert call(RANKWATCH, "report", "--config", "rw.conf", "--help").returncode == 0


def test_paths_are_relative_to_the_file_but_for_outputs(user, monkeypatch):
    Path("etc").mkdir()
    Path("etc/rw.conf").write_text("[report]\nformat = json\noutput = r\n[top]\nkey-file = k\n")
    monkeypatch.setenv("RANKWATCH_CONFIG", "etc/rw.conf")
    assert call(RANKWATCH, "report", JOURNAL).returncode == 0
    assert json.loads(Path("r").read_text())["schema"] == 1
    assert "cannot read etc/k" in call(RANKWATCH, "top", "127.0.0.1:1").stderr
    inherited = call(RANKWATCH, "top", "127.0.0.1:1", env={**os.environ, "RANKWATCH_KEY": "x"})
    assert "RANKWATCH_KEY holds no key" in inherited.stderr


@pytest.mark.parametrize(("command", "status"), [("exec", 0), ("run", 2)])
def test_a_host_that_lacks_the_file_runs_its_rank(user, monkeypatch, command, status):
    monkeypatch.setenv("RANKWATCH_CONFIG", "absent.conf")
    done = call(RANKWATCH, command, "--", "touch", "ran")
    assert (done.returncode, Path("ran").exists()) == (status, status == 0)
    assert "cannot read the config file absent.conf: No such file" in done.stderr


def test_a_slip_in_a_flag_or_a_command_gets_the_word_meant(user):
    assert "did you mean --max-age?" in call(RANKWATCH, "serve", "--maxage=1d").stderr
    assert "did you mean health?" in call(RANKWATCH, "helth").stderr
