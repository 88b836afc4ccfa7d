"""What the tests of deploy/ share."""

import json
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from product import ROOT, call, wait_until

DEPLOY = ROOT / "deploy"

# With this much, the slow rank stands out also on a busy machine.
DEMO_OPTIONS = ["--steps=80", "--slow-rank=2", "--slow-factor=2"]

# For sweeps that are to find a throttled link: the test hosts share their cores and disk.
SHARED_PARTS = "compute,memory,disk"


def blamed(report, kind="straggler"):
    """(ranks, hosts) of each finding of this kind, at medium or above."""
    findings = (f for f in report["findings"] if f["kind"] == kind and f["severity"] != "low")
    return [(finding["ranks"], finding["hosts"]) for finding in findings]


@contextmanager
def background(argv, log: Path, **options):
    """Runs a command for the length of the block, and shows its output if that fails."""
    with log.open("a") as out:
        process = subprocess.Popen(
            [str(word) for word in argv],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=out,
            **options,
        )
    try:
        yield process
    except BaseException:
        print(f"{log.name}:\n{log.read_text()[-4000:]}")
        raise
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()


class Http:
    """A server in the network namespace of a test host."""

    def __init__(self, host, url, *options):
        self._curl = ["ip", "netns", "exec", host.namespace, "curl", "--silent", "--fail"]
        self._curl += ["--noproxy", "*", "--max-time", "20", *options]
        self._url = url

    def get(self, path, **query):
        """The body, or None if there is no answer or it is an error."""
        fields = (word for item in query.items() for word in ("--data-urlencode", "=".join(item)))
        done = call(*self._curl, "--get", *fields, self._url + path)
        return None if done.returncode else done.stdout

    def json(self, path, **query):
        body = self.get(path, **query)
        assert body, f"{path} {query} was not answered"
        return json.loads(body)

    def await_answer(self, path):
        wait_until(lambda: self.get(path), every_s=0.2)

    def finished_jobs(self, count):
        """Waits until `serve` has this many jobs, all finished, and gives their reports."""

        def jobs():
            return self.json("/jobs.json").get("jobs", [])

        wait_until(lambda: [job["state"] for job in jobs()] == ["finished"] * count, every_s=0.5)
        return [self.json(f"/jobs/{job['id']}/report.json") for job in jobs()]
