"""`rankwatch serve` on loopback, and the jobs that it keeps."""

import json
import subprocess
import urllib.request
from pathlib import Path

from product import RANKWATCH, SANITIZED, TIMEOUT_S, wait_until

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
        lenient = ["env", "LSAN_OPTIONS=detect_leaks=0"] if SANITIZED else []
        words = [RANKWATCH, "exec", *self.options, *options, "--", *lenient, *program]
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


def calls(report, op="allreduce"):
    return sum(row["calls"] for row in report["collectives"] if row["op"] == op)


def gap_kinds(report):
    return {gap["kind"] for gap in report.get("gaps", [])}


def faults(report):
    return [(f["kind"], f["ranks"]) for f in report["findings"] if f["severity"] != "low"]
