"""Failures that only `serve` has. Its outages and its full disk are in faults/."""

import os
import random
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import zmq

from product import (
    RANKWATCH,
    Started,
    call,
    calls,
    gap_kinds,
    mpirun,
    result_line,
    run,
    signal_all,
    wait_until,
    workload,
)
from served import ENDLESS, SHORT, Serve, analysts, ask, await_ranks, finish_whole, jobs_in_history

pytestmark = pytest.mark.usefixtures("user")
THOROUGH = pytest.mark.thorough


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
            signal_all(started.descendants(), signal.SIGSTOP)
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
def test_a_job_that_ends_while_serve_is_down_is_finished_and_no_longer_for_it(out):
    with Serve() as serve:
        began = time.monotonic()
        with Started(out, [*mpirun(2), *ENDLESS], serve.options) as started:
            wait_until(
                lambda: list(out.glob("journal/*/summary.rwj")) and serve.jobs[0].get("steps")
            )
            serve.kill()
            Path("stop").touch()
            started.await_output("there is no report here")
            waited_s = time.monotonic() - began
            serve.start()
            (report,) = serve.await_reports(1)
        wait_until(lambda: serve.jobs[0]["state"] != "running")
        assert serve.jobs[0]["state"] == "finished"
        assert report["attempts"][0]["duration_s"] - 1 < report["job"]["duration_s"] < waited_s - 10
        told = " ".join(call(RANKWATCH, "report", out).stdout.split())
        assert f"look in jobs/{serve.folders[0].name}" in told
        assert "still running" not in told


@THOROUGH
@pytest.mark.parametrize("case", ["pods", "name"])
def test_two_mpiruns_at_once_under_one_name_are_two_jobs(case):
    def launch(index):
        if case == "name":
            return [*mpirun(2), *serve.exec(ENDLESS, "--job", "train")]
        pod = ["KUBERNETES_SERVICE_HOST=c", "POD_NAMESPACE=team", f"HOSTNAME=ray-worker-{index}"]
        return ["env", *pod, *serve.exec([*mpirun(2), *ENDLESS])]

    with Serve() as serve, ThreadPoolExecutor() as pool:
        try:
            for index in range(2):
                pool.submit(call, *launch(index))
                wait_until(lambda n=index + 1: [j.get("ranks") for j in serve.jobs] == [2] * n, 0.1)
        finally:
            Path("stop").touch()
        assert [len(report["attempts"]) for report in serve.await_reports(2)] == [1, 1]


@THOROUGH
def test_pages_on_all_addresses_are_announced_at_one():
    Path("token").write_text("0123456789abcdef" * 2)
    Path("token").chmod(0o600)
    with Serve("--http", "0.0.0.0:0", "--token-file", "token") as serve:
        port = serve.url.rsplit(":", 1)[1]
        wait_until(lambda: "ready for jobs" in serve.log)
        assert f"the pages are at http://127.0.0.1:{port}\n" in serve.log
