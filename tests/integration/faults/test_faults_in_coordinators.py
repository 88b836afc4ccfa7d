"""Coordinators that are absent, frozen, killed or restarted, or whose disk is full."""

import contextlib
import errno
import os
import signal
import socket
import subprocess
import time
from pathlib import Path
from urllib.error import HTTPError

import pytest
from trial import MIB, OUTAGE_S, Trial, frozen

from hosts import skip_reason
from product import assert_all_end
from served import Serve, jobs_in_history

THOROUGH = pytest.mark.thorough
EVERYONE = [0, 1, 2]


@THOROUGH
def test_an_absent_coordinator_costs_one_warning(out):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        absent = ["--coordinator", f"127.0.0.1:{closed.getsockname()[1]}", "--insecure"]
        with Trial(out, absent) as trial:
            trial.advance()
            pids = trial.descendants()
            trial.order(1, "flood", 20)
            trial.advance(seconds=OUTAGE_S)
            done = trial.check_job()
    assert len(done.warnings) == 1
    assert_all_end(pids)


@THOROUGH
def test_a_coordinator_that_comes_late_gets_everything(out):
    with Serve() as serve:
        serve.stop()
        with Trial(out, serve=serve) as trial:
            trial.advance(seconds=OUTAGE_S)
            serve.start()
            trial.begin()
            assert len(trial.check().warnings) == 1


def test_a_killed_coordinator_leaves_a_report_that_says_what_is_missing(out):
    with Trial(out) as trial:
        trial.begin()
        pids = trial.descendants()
        os.kill(trial.coordinator, signal.SIGKILL)
        trial.advance()
        done = trial.check(gaps={"silent_ranks"}, uncounted=EVERYONE)
    assert done.report["job"]["exit_status"] == 0
    assert_all_end(pids)


@THOROUGH
def test_a_frozen_coordinator_loses_nothing(out):
    with Trial(out) as trial:
        trial.begin()
        with frozen(trial.coordinator):
            trial.advance(seconds=OUTAGE_S)
        done = trial.check()
    assert done.calls("allreduce") == trial.rows[0].steps


@THOROUGH
@pytest.mark.parametrize("seconds", [OUTAGE_S, 30])
def test_hosts_that_a_frozen_coordinator_kept_waiting_are_all_judged(out, make_hosts, seconds):
    with Trial(out, hosts=make_hosts()) as trial:
        trial.begin()
        with frozen(trial.coordinator):
            trial.advance(seconds=seconds)
        trial.advance(seconds=OUTAGE_S)
        done = trial.check()
    assert done.calls("allreduce") == trial.rows[0].steps
    assert all(rank["unattributed_s"] < 1 for rank in done.report["ranks"])


@THOROUGH
def test_a_coordinator_that_stays_frozen_holds_up_no_rank(out):
    with Trial(out) as trial:
        trial.begin()
        with frozen(trial.coordinator):
            trial.advance()
            done = trial.check(gaps={"silent_ranks"}, uncounted=EVERYONE)
    assert "the coordinator failed" in done.warnings[0]


@THOROUGH
def test_past_the_agents_backlog_the_oldest_events_are_counted_as_lost(out):
    with Trial(out) as trial:
        trial.begin()
        with frozen(trial.coordinator):
            for _ in range(14):
                trial.order(1, "flood", 100)
            assert trial.peak_bytes["agent"] > 64 * MIB
        trial.advance(seconds=OUTAGE_S)
        done = trial.check(gaps={"lost_events"}, suspects=[1], flood=True)
    assert " 0 on the way" not in done.gap("lost_events")["description"]


@pytest.mark.slow
def test_a_restart_of_serve_in_mid_frame_loses_nothing(out):
    with Serve() as serve, Trial(out, serve=serve) as trial:
        trial.begin()
        serve.kill()
        (segment,) = trial.recording.glob("0*.rwj")
        segment.write_bytes(segment.read_bytes() + segment.read_bytes()[:40])
        trial.advance()
        serve.start()
        done = trial.check()
        assert serve.await_reports(1) == [done.report]
        assert jobs_in_history(serve) == 1
    assert (done.warnings, done.calls("allreduce")) == ([], trial.rows[0].steps)


@THOROUGH
@pytest.mark.parametrize("outage", ["kill", "stop", "freeze", "reboot", "at the end", "many kills"])
def test_an_outage_of_serve_loses_nothing(out, outage):
    if outage == "reboot" and skip_reason():
        pytest.skip(skip_reason())
    with Serve() as serve, Trial(out, serve=serve) as trial:
        trial.begin()
        if outage == "freeze":
            with frozen(serve.pid):
                trial.advance(seconds=OUTAGE_S)
        elif outage == "many kills":
            for pause in range(12):
                serve.kill()
                serve.start()
                trial.advance(1, seconds=0.05 * pause)
        else:
            serve.stop() if outage == "stop" else serve.kill()
            trial.advance(seconds=OUTAGE_S)
            if outage == "at the end":
                trial.end_job()
                time.sleep(3)
            back = ["unshare", "--time", f"--monotonic={1 - int(time.monotonic())}"]
            serve.start(back if outage == "reboot" else ())
        if outage != "at the end":
            trial.advance(seconds=3)
        done = trial.check()
        assert serve.await_reports(1) == [done.report]
        assert jobs_in_history(serve) == 1
    assert done.calls("allreduce") == trial.rows[0].steps


class SmallDisk:
    """A tmpfs on `folder`, for commands that start with `prefix`. The test sees it at `seen`."""

    def __init__(self, folder, holder):
        self.prefix = ["nsenter", f"--target={holder}", "--mount", f"--wdns={Path.cwd()}"]
        self.seen = Path(f"/proc/{holder}/root{folder}")

    def fill(self):
        with (self.seen / "filler").open("ab", 0) as filler, pytest.raises(OSError) as error:
            while True:
                filler.write(bytes(MIB))
        assert error.value.errno == errno.ENOSPC

    def empty(self):
        (self.seen / "filler").unlink()


@contextlib.contextmanager
def small_disk(folder):
    if skip_reason():
        pytest.skip(skip_reason())
    folder.mkdir()
    mount = 'mount -t tmpfs -o size=16m small "$0" && echo && exec cat'
    with subprocess.Popen(
        ["unshare", "--mount", "sh", "-c", mount, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        assert holder.stdout.readline() == b"\n"
        yield SmallDisk(folder, holder.pid)


@pytest.mark.parametrize("relief", [False, pytest.param(True, marks=THOROUGH)])
def test_a_full_disk_costs_detail_and_not_the_report(out, relief):
    with small_disk(out) as disk, Trial(out, prefix=disk.prefix) as trial:
        trial.folder = disk.seen
        trial.begin()
        disk.fill()
        trial.order(1, "flood")
        trial.await_output("No space left")
        if relief:
            disk.empty()
        trial.advance()
        done = trial.check(gaps={"journal_partial"}, suspects=[1])
        assert (disk.seen / "report.html").exists()
        assert done.calls("allreduce") == trial.rows[0].steps
    assert len(done.warnings) == 1


@THOROUGH
def test_under_serve_a_full_disk_that_is_emptied_loses_nothing(out):
    with small_disk(Path("state").resolve()) as disk:
        serve = Serve(prefix=disk.prefix)
        serve.state, serve.key_file = disk.seen, disk.seen / "keys/client.key"
        with serve, Trial(out, serve=serve) as trial:
            trial.begin()
            disk.fill()
            trial.advance(seconds=OUTAGE_S)
            trial.wait(lambda: "No space left" in serve.log)
            with pytest.raises(HTTPError, match="503"):
                serve.get("/healthz")
            disk.empty()
            trial.catch_up()
            done = trial.check()
    assert done.calls("allreduce") == trial.rows[0].steps
