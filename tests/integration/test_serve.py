"""`serve` with real jobs: both ways to feed it, whose job is whose, its keys and limits."""

import json
import os
import stat
import subprocess
import time
from pathlib import Path

import pytest
import zmq

from hanging import ABORT, program
from product import (
    RANKWATCH,
    Started,
    call,
    calls,
    faults,
    gap_kinds,
    mpirun,
    result_line,
    run,
    wait_until,
    workload,
)
from served import ENDLESS, SHORT, Serve, analysts, ask, finish_whole, jobs_in_history

pytestmark = pytest.mark.usefixtures("user")
THOROUGH = pytest.mark.thorough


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


def test_only_allowed_keys_are_answered_and_a_revoked_one_is_cut_off():
    with Serve() as serve, zmq.Context() as context:
        keys = serve.key_file.parent
        assert call(RANKWATCH, "keygen", keys, "ada").returncode == 0
        key = (keys / "ada.key").read_text()
        with context.socket(zmq.DEALER) as stranger, context.socket(zmq.DEALER) as plain:
            assert not ask(serve, "1" * 128, stranger)
            wait_until(lambda: "a client is refused" in serve.log)
            assert not stranger.poll(0)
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
    def launch(rank, **variables):
        slurm = {**os.environ, "SLURM_JOB_ID": "7", **variables}
        done = run(out, [*mpirun(2), *rank], [*serve.options, *ABORT], env=slurm)
        assert done.report["job"]["exit_status"] == done.status
        return done.status, len(done.report["attempts"])

    with Serve() as serve:
        assert launch(program("sleep", [1])) == (124, 1)
        assert launch(workload(steps=100), SLURM_RESTART_COUNT="1") == (0, 2)
        assert launch(SHORT, SLURM_RESTART_COUNT="1") == (0, 1)
        serve.await_reports(2)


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
