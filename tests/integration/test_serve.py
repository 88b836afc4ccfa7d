"""`serve` with real jobs: both ways to feed it, its keys and limits, and its own death."""

import json
import os
import random
import re
import signal
import sqlite3
import stat
import subprocess
import time
from contextlib import closing
from pathlib import Path
from urllib.error import HTTPError

import pytest
import zmq
from zmq.utils import z85

from hanging import ABORT, program
from hosts import skip_reason
from product import (
    RANKWATCH,
    Started,
    call,
    mpirun,
    processes,
    result_line,
    run,
    wait_until,
    workload,
)
from served import Serve, calls, faults, gap_kinds

pytestmark = pytest.mark.usefixtures("user")
THOROUGH = pytest.mark.thorough

SHORT = workload(steps=12, ms=5)
ENDLESS = workload(steps=10**6, ms=10, stop_file="stop", announce_step=20)
LOSSES = {"lost_events", "silent_ranks", "journal_damaged", "journal_unfinished", "clock_jump"}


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


def test_run_and_exec_feed_one_coordinator_at_once(out):
    with Serve() as serve:
        bare = subprocess.Popen([*mpirun(2), *serve.exec(SHORT)], stdout=subprocess.PIPE, text=True)
        job = [*mpirun(3), *workload(steps=12, ms=5)]
        options = [*serve.options, "--job", "../x", "--warmup-steps", "3"]
        done = run(out, ["sh", "-c", '"$@"; exit 7', "sh", *job], options)
        assert (done.status, done.stdout, done.warnings) == (7, result_line(3, 12), [])
        assert f"the full report is in {out}/report.txt" in done.stderr
        assert bare.communicate()[0] == result_line(2, 12)

        by_run, by_exec = serve.await_reports(2)
        assert by_run == done.report
        assert (by_run["job"]["name"], by_run["job"]["exit_status"]) == ("../x", 7)
        assert "bounded" in gap_kinds(by_run)
        assert (by_exec["job"]["source"], by_exec["job"]["ranks_seen"]) == ("pmix", 2)
        assert calls(by_exec) == 12
        assert "exit_status" not in by_exec["job"]
        for folder, report in zip([*serve.folders, out], [by_run, by_exec, by_run], strict=True):
            assert json.loads(call(RANKWATCH, "report", folder, "--format=json").stdout) == report
        assert jobs_in_history(serve) == 2

        refused = call(RANKWATCH, "report", out, "--format=perfetto", "-o", "trace")
        assert refused.returncode == 2
        assert f"jobs/{by_run['job']['id']} in the state folder" in refused.stderr
        wait_until(lambda: not analysts(serve))


@pytest.mark.slow
def test_a_kill_and_a_restart_lose_nothing_and_the_job_does_not_notice(out):
    with Serve() as serve, Started(out, [*mpirun(2), *ENDLESS], serve.options) as started:
        await_ranks(serve)
        serve.kill()
        (segment,) = serve.state.glob("jobs/*/journal/0001/*.rwj")
        segment.write_bytes(segment.read_bytes() + segment.read_bytes()[:40])  # a torn frame
        time.sleep(0.5)
        serve.start()
        done = finish_whole(started)
        assert serve.await_reports(1) == [done.report]
        assert jobs_in_history(serve) == 1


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


def test_only_allowed_keys_are_answered_and_a_revoked_one_is_cut_off():
    with Serve() as serve, zmq.Context() as context:
        keys = serve.key_file.parent
        assert call(RANKWATCH, "keygen", keys, "ada").returncode == 0
        key = (keys / "ada.key").read_text()
        with context.socket(zmq.DEALER) as stranger, context.socket(zmq.DEALER) as plain:
            assert not ask(serve, "1" * 128, stranger)
            assert not ask(serve, None, plain)
        with context.socket(zmq.DEALER) as client:
            wait_until(lambda: ask(serve, key, client))
            assert call(RANKWATCH, "keygen", "--revoke", keys, "ada").returncode == 0
            wait_until(lambda: not ask(serve, key, client))
        assert serve.log.count("a client is refused") == 1


def test_keys_are_private_and_never_written_over(out):
    assert call(RANKWATCH, "keygen", "keys", "ada").returncode == 0
    before = {path: path.read_bytes() for path in Path("keys").iterdir()}
    for name in ("server.secret", "ada.key"):
        assert stat.S_IMODE(Path("keys", name).stat().st_mode) == 0o600
    for words, said in (
        (["keygen", "keys", "bob", "ada"], "ada has a key in keys already"),
        (["keygen", "keys", "../up"], "cannot name a client"),
        (["keygen", "--revoke", "keys", "ada", "bob"], "has no client bob"),
        (["run", "--key-file", "keys/ada.key", "true"], "would write over it"),
    ):
        done = call(RANKWATCH, *words)
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert {path: path.read_bytes() for path in Path("keys").iterdir()} == before


@pytest.mark.slow
def test_what_cannot_work_is_refused_in_words():
    with Serve() as serve:
        other = ["--address", "127.0.0.1", "--http", "127.0.0.1:0", "--state"]
        serve.key_file.with_name("server.secret").chmod(0o644)
        for words, said in (
            (["serve"], "needs --state DIR"),
            (["serve", *other, serve.state], "another `rankwatch serve` is using"),
            (["serve", *other, "b", "--port", serve.port], "Address already in use"),
            (["serve", *other, "b", "--keys", "none"], "`rankwatch keygen none` makes it"),
            (["serve", *other, "b", "--keys", serve.key_file.parent], "open to every user"),
            (["run", *serve.options, "--port", "7100", "true"], "--port is for a coordinator"),
            (["run", *serve.options, "--publish", "127.0.0.1:0", "true"], "must be ipc://PATH"),
            (["top", *serve.options[2:], serve.address], "it has 0 running jobs"),
        ):
            done = call(RANKWATCH, *words)
            assert (done.returncode, said in done.stderr) == (2, True), done.stderr
        assert (serve.state / "serve.json").exists()


@THOROUGH
@pytest.mark.parametrize("trouble", ["absent", "wrong key", "no key", "full"])
def test_a_coordinator_that_is_no_use_costs_one_warning(out, trouble):
    with Serve("--max-jobs", 1) as serve, Started("first", [*mpirun(2), *ENDLESS], serve.options):
        await_ranks(serve)
        if trouble == "absent":
            serve.stop()
        elif trouble == "wrong key":
            serve.key_file.write_text(serve.key_file.read_text()[:64] + "1" * 64)
        elif trouble == "no key":
            serve.key_file.unlink()
        done = run(out, [*mpirun(2), *SHORT], serve.options)
        assert (done.status, done.stdout) == (0, result_line(2, 12))
        assert len(done.stderr.splitlines()) == len(done.warnings) == 1
        assert trouble != "full" or "--max-jobs" in done.stderr
        done = call(*mpirun(2), *serve.exec(SHORT))
        assert (done.returncode, done.stdout) == (0, result_line(2, 12))
        assert done.stderr.count("rankwatch: warning") == 1
        assert len(serve.folders) == 1


@THOROUGH
def test_findings_come_while_the_job_runs_and_top_shows_it(out):
    job = workload(steps=10**6, ms=20, slow=1, factor=2, stop_file="stop")
    with Serve() as serve:
        options = [*serve.options, "--job", "slow", "--on-finding", "cat >>findings"]
        with Started(out, [*mpirun(3), *job], options) as started:
            started.await_output("while the job runs")
            address = [*serve.options[2:], serve.address]
            for target in ([out], serve.folders, address, ["--job", "slow", *address]):
                assert "straggler" in call(RANKWATCH, "top", *target).stdout
            wait_until(lambda: "still running" in call(RANKWATCH, "report", out).stdout, 0.5)
            assert "still running" in call(RANKWATCH, "report", *serve.folders).stdout
            serve.kill()
            serve.start()
            time.sleep(2)
            done = finish_whole(started, 3)
        assert done.faults == [("straggler", [1])]
        assert done.stderr.count("while the job runs") == 1
        assert json.loads(Path("findings").read_text())["job"] == done.report["job"]["id"]
        for target in ([out], serve.folders, ["--job", "slow", *address]):
            assert "The job has ended" in call(RANKWATCH, "top", *target).stdout


@THOROUGH
def test_a_hung_job_is_ended_and_its_neighbour_is_not(out):
    with Serve() as serve, Started(Path("a"), [*mpirun(2), *ENDLESS], serve.options) as calm:
        done = run(out, [*mpirun(3), *program("sleep", [1])], [*serve.options, *ABORT])
        assert (done.status, done.faults) == (124, [("hang", [1])])
        finish_whole(calm)


@THOROUGH
@pytest.mark.parametrize("outage", ["SIGTERM", "SIGSTOP", "reboot", "at the end", "many kills"])
def test_an_outage_is_no_hang(out, outage):
    if outage == "reboot" and skip_reason():
        pytest.skip(skip_reason())
    with Serve() as serve, Started(out, [*mpirun(2), *ENDLESS], [*serve.options, *ABORT]) as job:
        await_ranks(serve)
        if outage == "SIGSTOP":
            os.kill(serve.pid, signal.SIGSTOP)
            time.sleep(7)
            os.kill(serve.pid, signal.SIGCONT)
        elif outage == "many kills":
            for pause in range(12):
                serve.kill()
                serve.start()
                time.sleep(0.05 * pause)
        else:
            serve.stop() if outage == "SIGTERM" else serve.kill()
            if outage == "at the end":
                Path("stop").touch()
            time.sleep(7)
            back = ["unshare", "--time", f"--monotonic={1 - int(time.monotonic())}"]
            serve.start(back if outage == "reboot" else ())
        time.sleep(3)
        done = finish_whole(job)
        assert "hang" not in [kind for kind, _ in done.faults]
        assert serve.await_reports(1) == [done.report]
        assert jobs_in_history(serve) == 1


@THOROUGH
def test_a_frozen_or_dead_analysis_disturbs_no_job(out):
    with Serve() as serve, Started(Path("a"), [*mpirun(2), *ENDLESS], serve.options) as first:
        await_ranks(serve)
        (analyst,) = analysts(serve)
        os.kill(analyst, signal.SIGSTOP)
        assert run(out, [*mpirun(2), *SHORT], serve.options).calls("allreduce") == 12
        os.kill(analyst, signal.SIGKILL)
        finish_whole(first)
        assert "has died (Killed); its journal is safe" in serve.log


@THOROUGH
def test_a_flood_of_bad_batches_disturbs_no_other_job(out):
    with (
        Serve() as serve,
        Started(out, [*mpirun(2), *ENDLESS], serve.options) as started,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as client,
    ):
        wait_until(lambda: ask(serve, serve.key_file.read_text(), client))
        noise = random.Random(1)
        for number in range(1, 128):
            client.send(noise.randbytes(number * 100))
            # Agent 1's next batch, with a body that is no zstd frame, in the job "bad".
            batch = b"\x09\x01\0\0\0\0\0\0\0\x10%c\x1a\x04junk\x2a\x03bad" % number
            batch += b"\x20\x01" * (number == 127)
            client.send(b"\x08\x01\x1a%c%s" % (len(batch), batch))
        await_ranks(serve)
        done = finish_whole(started)
        bad, good = serve.await_reports(2)
        assert good == done.report
        assert (bad["verdict"], "malformed" in gap_kinds(bad)) == ("insufficient_data", True)
        assert 'refused_total{reason="malformed"} 127' in serve.get("/metrics")


@THOROUGH
def test_a_coordinator_that_comes_late_gets_the_whole_job(out):
    with Serve() as serve:
        serve.stop()
        with Started(out, [*mpirun(2), *ENDLESS], serve.options) as started:
            started.await_output("does not answer")
            serve.start()
            await_ranks(serve)
            Path("stop").touch()
            done = started.finish()
    assert len(done.warnings) == 1
    assert done.stdout.endswith(result_line(2, done.calls("allreduce")))


@THOROUGH
def test_a_requeue_is_an_attempt_and_a_job_that_it_submits_is_not():
    def launch(*prefix, **variables):
        done = call(*prefix, *mpirun(2), *serve.exec(SHORT), env={**os.environ, **variables})
        assert (done.returncode, done.stderr) == (0, "")

    with Serve() as serve:
        launch(SLURM_JOB_ID="7")
        serve.await_reports(1)
        serve.kill()
        serve.start()
        launch(SLURM_JOB_ID="7", SLURM_RESTART_COUNT="1")
        (report,) = serve.await_reports(1)
        assert (report["job"]["name"], len(report["attempts"])) == ("slurm-7", 2)
        assert jobs_in_history(serve) == 2  # each attempt, once

        launch(*serve.exec(["env", "SLURM_JOB_ID=8"]), SLURM_JOB_ID="7")
        assert [r["job"]["name"] for r in serve.await_reports(2)] == ["slurm-7", "slurm-8"]


@THOROUGH
def test_the_rank_that_died_is_named_with_no_status_of_the_job():
    with Serve() as serve:
        done = call(*mpirun(3), *serve.exec(workload(steps=50, ms=5, crash_step=30)))
        (report,) = serve.await_reports(1)
    assert (done.returncode, faults(report)) == (137, [("rank_died", [2])])


@THOROUGH
def test_a_run_that_was_requeued_goes_on_with_its_job(out):
    def launch(status, **variables):
        job = [*mpirun(2), *workload(steps=12, ms=5, status=status)]
        slurm = {**os.environ, "SLURM_JOB_ID": "7", **variables}
        job = run(out, job, serve.options, env=slurm).report
        return job["job"]["exit_status"], len(job["attempts"])

    with Serve() as serve:
        assert launch(3) == (3, 1)
        assert launch(0, SLURM_RESTART_COUNT="1") == (0, 2)
        assert launch(0, SLURM_RESTART_COUNT="1") == (0, 1)
        serve.await_reports(2)


@THOROUGH
def test_a_full_disk_delays_events_and_loses_none(out):
    if skip_reason():
        pytest.skip(skip_reason())
    Path("state").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", "state"], check=True)
    try:
        with Serve() as serve, Started(out, [*mpirun(2), *ENDLESS], serve.options) as started:
            await_ranks(serve)
            call("dd", "if=/dev/zero", "of=state/filler", "bs=4k", "count=512")
            wait_until(lambda: "No space left" in serve.log)
            with pytest.raises(HTTPError, match="503"):
                serve.get("/healthz")
            Path("state/filler").unlink()
            finish_whole(started)
    finally:
        subprocess.run(["umount", "--lazy", "state"], check=True)


@THOROUGH
def test_a_job_outlives_its_run_and_a_silent_job_is_ended(out):
    with Serve("--job-timeout", 3) as serve:
        with Started(out, [*mpirun(2), *ENDLESS], serve.options) as started:
            await_ranks(serve)
            started.process.kill()
            time.sleep(4)
            Path("stop").touch()
            (report,) = serve.await_reports(1)
        assert (out.parent / "out.stdout").read_text().endswith(result_line(2, calls(report)))
        Path("stop").unlink()
        with Started(out, [*mpirun(2), *ENDLESS], serve.options) as started:
            wait_until(lambda: [job.get("ranks") for job in serve.jobs] == [2, 2], 0.1)
            for pid in started.descendants():
                os.kill(pid, signal.SIGSTOP)
        serve.await_reports(2)
        wait_until(lambda: sorted(job["state"] for job in serve.jobs) == ["finished", "lost"])


@THOROUGH
def test_a_capped_journal_keeps_the_totals_and_across_a_restart_the_findings(out):
    fast = workload(steps=300_000, ms=0, bytes=8)
    with Serve() as serve:
        done = run(out, [*mpirun(2), *fast], [*serve.options, "--max-journal", "256K"])
        assert done.calls("allreduce") == 300_000
        assert "cover the whole run" in done.gap("journal_partial")["description"]
        assert sum(f.stat().st_size for f in serve.state.glob("jobs/*/journal/*/*")) < 512 << 10

        job = workload(steps=10**6, ms=5, slow=1, factor=3, until=600, stop_file="stop")
        options = [*serve.options, "--max-journal", "64K", "--job", "z"]
        with Started(out, [*mpirun(3), *job], options) as started:
            started.await_output("while the job runs")
            wait_until(lambda: not list(serve.state.glob("jobs/z*/journal/*/0000000[1-5].rwj")))
            serve.kill()
            serve.start()
            Path("stop").touch()
            done = started.finish()
        assert ("straggler", [1]) in done.faults
        assert "Totals cover the rest" in done.gap("journal_partial")["description"]


@THOROUGH
def test_old_jobs_go_and_their_history_stays(out):
    with Serve("--max-disk", "400K") as serve:
        ids = [run(out, [*mpirun(2), *SHORT], serve.options).report["job"]["id"] for _ in range(4)]
        wait_until(
            lambda: int(call("du", "-sb", serve.state / "jobs").stdout.split()[0]) < 404 << 10
        )
        kept = [job["id"] for job in serve.jobs]
        assert kept and sorted(kept) == sorted(ids[-len(kept) :])
    with Serve("--max-age", "1s") as serve:
        wait_until(lambda: not list((serve.state / "jobs").iterdir()))
        assert jobs_in_history(serve) == 4


@THOROUGH
def test_a_report_that_missed_the_history_gets_there_after_a_restart(out):
    with Serve() as serve:
        with closing(sqlite3.connect(serve.state / "fleet.db")) as history:
            history.execute("BEGIN EXCLUSIVE")
            assert run(out, [*mpirun(2), *SHORT], serve.options).calls("allreduce") == 12
            assert "is not in the history yet" in serve.log
            serve.kill()
        serve.start()
        wait_until(lambda: jobs_in_history(serve) == 1, 0.2)


@THOROUGH
def test_hosts_that_reconnect_apart_lose_nothing_and_are_not_blamed(out, make_hosts):
    hosts = make_hosts()
    job = workload(steps=10**6, ms=20, stop_file=Path("stop").resolve(), announce_step=100)
    with Serve("--hang-timeout", 1, address=hosts.hub.address, prefix=hosts.in_hub()) as serve:
        launch = [*hosts.in_hub(), "mpirun", *hosts.mpirun_args(), *serve.exec(job)]
        with subprocess.Popen(launch, stdout=subprocess.PIPE, text=True) as launcher:
            try:
                launcher.stdout.readline()
                serve.kill()
                hosts.block(hosts[2], serve.port)
                time.sleep(8)
                serve.start()
                time.sleep(4)
                hosts.unblock(hosts[2])
                time.sleep(8)
            finally:
                Path("stop").touch()
            printed = launcher.stdout.read()
        (report,) = serve.await_reports(1)
    assert printed.endswith(result_line(4, calls(report)))
    assert not (LOSSES | {"unmatched", "unattributed"}) & gap_kinds(report)
    assert (len(report["hosts"]), faults(report)) == (4, [])
