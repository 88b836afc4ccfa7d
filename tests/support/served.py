"""`rankwatch serve` on loopback, and the jobs that it keeps."""

import json
import re
import subprocess
import urllib.request
from pathlib import Path

import zmq
from zmq.utils import z85

from product import (
    LENIENT,
    RANKWATCH,
    TIMEOUT_S,
    call,
    gap_kinds,
    processes,
    result_line,
    wait_until,
    workload,
)

SHORT = workload(steps=12, ms=5)
ENDLESS = workload(steps=10**6, ms=10, stop_file="stop", announce_step=20)
LOSSES = {"lost_events", "silent_ranks", "journal_damaged", "journal_unfinished", "clock_jump"}

NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Serve:
    """Leaving the `with` block stops it, and checks that it ends in order."""

    def __init__(self, *options, state="state", address="127.0.0.1", prefix=()):
        self.state = Path(state).resolve()
        self.key_file = self.state / "keys/client.key"
        self._log = Path(f"{self.state}.log")
        self._host, self._options, self._prefix = address, options, prefix

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, failure, *_):
        if self.process.poll() is None and failure:
            self.kill()
        elif self.process.poll() is None:
            self.stop()

    def start(self, prefix=()):
        """A later start takes the port of the first."""
        argv = [*self._prefix, *prefix, RANKWATCH, "serve", "--state", self.state, "--port", 0]
        argv += ["--address", self._host, "--http", "127.0.0.1:0", *self._options]
        card = self.state / "serve.json"
        card.unlink(missing_ok=True)
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [str(word) for word in argv], stdin=subprocess.DEVNULL, stderr=log
            )
        wait_until(lambda: card.exists() or self.process.poll() is not None)
        assert card.exists(), self.log
        told = json.loads(card.read_text())
        self.pid, self.port, self.url = told["pid"], told["port"], told["http"]
        self.address = f"{self._host}:{self.port}"

    def stop(self):
        self.process.terminate()
        assert self.process.wait(TIMEOUT_S) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def options(self):
        """For `run`, `exec` and `top`'s --key-file."""
        return ["--coordinator", self.address, "--key-file", str(self.key_file)]

    def exec(self, program, *options):
        words = [RANKWATCH, "exec", *self.options, *options, "--", *LENIENT, *program]
        return [str(word) for word in words]

    def get(self, path):
        with NO_PROXY.open(self.url + path, timeout=TIMEOUT_S) as response:
            return response.read().decode()

    @property
    def jobs(self):
        return json.loads(self.get("/jobs.json")).get("jobs", [])

    @property
    def folders(self):
        return sorted((self.state / "jobs").glob("[!.]*"))

    def await_reports(self, count):
        """The reports, once so many jobs have ended and none runs."""

        def all_ended():
            ended = [(folder / "outcome.pb").exists() for folder in self.folders]
            return len(ended) >= count and all(ended)

        wait_until(all_ended)
        assert len(self.folders) == count, self.log
        return [json.loads((folder / "report.json").read_text()) for folder in self.folders]


def jobs_in_history(serve):
    done = call(RANKWATCH, "health", "--state", serve.state, "--format", "prometheus")
    return int(re.search(r"^rankwatch_fleet_jobs (\d+)", done.stdout, re.M)[1])


def analysts(serve):
    return [pid for pid, parent, _ in processes() if parent == serve.pid]


def await_ranks(serve, count=2):
    wait_until(lambda: [job for job in serve.jobs if job.get("ranks") == count], every_s=0.1)


def finish_whole(started, ranks=2):
    """Ends an ENDLESS job, and checks that each of its steps was counted once."""
    Path("stop").touch()
    done = started.finish()
    assert (done.status, done.warnings) == (0, [])
    assert done.stdout.endswith(result_line(ranks, done.calls("allreduce")))
    assert not LOSSES & gap_kinds(done.report)
    assert "the job hangs" not in done.stderr
    return done


def ask(serve, key_text, socket):
    """Whether a ping with this key is answered."""
    if not socket.getsockopt(zmq.LAST_ENDPOINT):
        if key_text:
            socket.curve_serverkey = bytes.fromhex(serve.key_file.read_text()[:64])
            socket.curve_secretkey = secret = z85.encode(bytes.fromhex(key_text[64:128]))
            socket.curve_publickey = zmq.curve_public(secret)
        socket.linger = 0
        socket.connect(f"tcp://{serve.address}")
    socket.send(b"\x08\x01\x10\x01", zmq.DONTWAIT)
    return bool(socket.poll(300) and socket.recv())
