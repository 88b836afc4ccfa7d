"""rankwatch top, in a real terminal and in a pipe."""

import json
import os
import re
import signal
import struct
import threading
from pathlib import Path

import pytest
import zmq

from product import RANKWATCH, Started, call, mpirun, wait_until, workload
from terminal import Terminal

AWKWARD = b'<b>"\x1b[2J\x1b]0;x\x07\n\xff\xe7\xaf\x80'
SHOWN = '<b>"?[2J?]0;x???\u7bc0'
COLOUR = re.compile(r"\x1b\[(\d+;)*3[0-7]m")
SLOW = [*mpirun(3), *workload(slow=1, factor=3, ms=5, steps=20000, stop_file="stop")]


def top(*words):
    return call(RANKWATCH, "top", *words)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """Protocol buffers' encoding of (number, value) pairs."""
    packed = []
    for number, value in fields:
        if isinstance(value, int):
            packed += varint(number << 3), varint(value)
        elif isinstance(value, float):
            packed += varint(number << 3 | 1), struct.pack("<d", value)
        else:
            packed += varint(number << 3 | 2), varint(len(value)), value
    return b"".join(packed)


def snapshot(ranks):
    """Of a job with a straggler, in which every name is awkward; see report_live.proto."""
    rows = [(10, message((1, rank), (2, AWKWARD), (4, 0.5 / (1 + rank)))) for rank in range(ranks)]
    waiting = message((1, b"allreduce"), (2, AWKWARD), (3, ranks), (5, 1), (5, 2), (6, 2.5))
    live = message((1, 0), (2, ranks), (3, ranks), (5, 70), (6, 9), (7, 0.25), *rows, (11, waiting))
    finding = message(
        *((1, b"straggler"), (2, b"high"), (3, b"rank 0 lags " + AWKWARD), (4, 0)),
        *((11, b"the evidence " + AWKWARD), (12, b"drain it"), (15, 1.19)),
    )
    job = message((2, b"train " + AWKWARD), (4, 7200.0), (8, ranks))
    return message((1, 1), (2, b"findings"), (3, b""), (4, job), (5, finding), (28, live))


@pytest.fixture
def address(user):
    """Of a stand-in for the coordinator of 4,096 ranks, with no key."""
    answer, done = message((10, snapshot(4096))), threading.Event()
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.linger = 0
        port = router.bind_to_random_port("tcp://127.0.0.1")

        def serve():
            while not done.is_set():
                if router.poll(20):
                    router.send_multipart([router.recv_multipart()[0], answer])

        thread = threading.Thread(target=serve)
        thread.start()
        yield f"127.0.0.1:{port}"
        done.set()
        thread.join()


def on_terminal(*words, environment=()):
    clean = ("env", "-u", "NO_COLOR", "LC_ALL=C.UTF-8", "TERM=screen")
    return Terminal(*clean, *environment, RANKWATCH, "top", *words)


def test_thousands_of_ranks_scroll_resize_and_quit(address):
    with on_terminal("--insecure", address) as terminal:
        screen = terminal.shows("4096 of 4096 ranks", "4.00 steps/s", "ranks 1-", "+50.0%")
        assert f"up 2:00:00: train {SHOWN}" in screen
        assert f"HIGH  rank 0 lags {SHOWN} (1.19x faster" in screen
        assert re.search(r"allreduce +2.50 s .* 2 of 4096: 1-2", screen)
        assert COLOUR.search(terminal.screen(styles=True))
        terminal.press("End")
        terminal.shows("  4095  ", "-4096 of 4096")
        terminal.press("Home", "Down")
        terminal.shows("ranks 2-")
        terminal.resize(120, 50)
        terminal.shows("    30  ")
        for size in ((1, 1), (20, 4)):
            terminal.resize(*size)
        terminal.shows("4096 of 4096 ranks", "HIGH")
        terminal.resize(80, 24)
        terminal.press("f")
        terminal.shows(f"the evidence {SHOWN}", "try: drain it", "q quit")
        terminal.press("q")
        terminal.shows("status 0")


def test_no_color_and_a_plain_locale_keep_the_culprit_marked(address):
    with on_terminal("--insecure", address, environment=["NO_COLOR=1", "LC_ALL=C"]) as terminal:
        assert terminal.shows("!    0  ", "q quit").isascii()
        assert not COLOUR.search(terminal.screen(styles=True))


@pytest.mark.parametrize("name", ["dumb", "no-such-terminal"])
def test_a_terminal_that_cannot_draw_gets_plain_text(address, name):
    with on_terminal("--insecure", address, environment=[f"TERM={name}"]) as terminal:
        terminal.shows("  4095  ", "status 0")


def test_a_pipe_gets_one_plain_snapshot_of_all_ranks(address):
    done = top("--insecure", address)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.replace("\n", "").isprintable()
    assert len(re.findall(r"\+\d+\.\d%", done.stdout)) == 4096
    assert "without it the job would run 1.19x faster" in done.stdout


@pytest.mark.slow
def test_a_job_is_followed_from_before_it_begins_to_its_end(out):
    out.mkdir()
    with on_terminal(out) as terminal:
        terminal.shows("Waiting for a job to begin")
        with Started(out, SLOW, ["--key-file", "key"]) as job:
            rows = terminal.shows("3 of 3 ranks", "steps/s", "straggler").split("now")[-1]
            assert re.match(r"\s*! +1 .* \+\d\d\.\d%", rows)
            card = out / "live.json"
            assert card.stat().st_mode & 0o077 == 0
            address = json.loads(card.read_text())["coordinator"]
            assert "straggler" in top("--key-file", "key", address).stdout
            Path("stop").touch()
            done = job.finish()
        terminal.shows("The job has ended, with exit status 0", "status 0\n")
    assert not list(out.rglob("live.json"))
    assert done.report["summary"] in top(out).stdout
    assert json.loads(call(RANKWATCH, "report", "--format=json", out).stdout) == done.report


def test_a_coordinator_that_died_is_told_from_a_job_that_ended(out):
    with Started(out, ["sh", "-c", "until [ -e stop ]; do sleep 0.05; done"]) as job:
        wait_until(lambda: list(out.glob("journal/*/*.rwj")))
        os.kill(json.loads((out / "live.json").read_text())["pid"], signal.SIGKILL)
        done = top(out)
        Path("stop").touch()
        assert job.finish().status == 0
    assert (done.returncode, done.stdout) == (2, "")
    assert "coordinator has died" in done.stderr
    assert "The job has ended, with exit status 0" in top(out).stdout


@pytest.mark.thorough
def test_a_wrong_key_and_a_folder_with_no_job_are_errors(out):
    Path("wrong").write_text("ab" * 64)
    with Started(out, ["sleep", "60"]):
        wait_until((out / "live.json").exists)
        address = json.loads((out / "live.json").read_text())["coordinator"]
        assert "No rank has reported yet" in top(out).stdout
        for words, cause in [
            (["--key-file", "wrong", address], "the key is not its job's"),
            (["--insecure", address], "the key is not its job's"),
            (["absent"], "No such file"),
            (["."], "no job has begun"),
        ]:
            done = top(*words)
            assert (done.returncode, done.stdout) == (2, "")
            assert cause in done.stderr
