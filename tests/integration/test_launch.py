"""`run` and `exec` leave the job as it would have been."""

import json
import os
import resource
import shlex
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

from product import (
    BUILD,
    RANKWATCH,
    WORKLOAD,
    Started,
    assert_all_end,
    call,
    gap_kinds,
    mpirun,
    result_line,
    run,
    wait_until,
    workload,
)

SHORT = workload(steps=12, ms=5)


def script(text):
    path = Path("job.sh").resolve()
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def assert_watched(done, ranks, steps=12):
    assert (done.status, done.warnings) == (0, [])
    assert done.report["job"]["ranks_seen"] == ranks
    assert done.calls("allreduce") == steps
    assert [rank["events"] for rank in done.report["ranks"]] == [steps + 2] * ranks


def test_stdin_stdout_and_status_are_the_jobs(out):
    done = run(out, [*mpirun(1), "sh", "-c", "cat; exit 7"], input="a line\n")
    assert (done.status, done.stdout) == (7, "a line\n")
    assert done.report["job"]["exit_status"] == 7
    assert done.report["verdict"] == "insufficient_data"


def test_a_job_that_dies_of_a_signal_takes_run_with_it(out):
    done = run(out, ["sh", "-c", "kill -TERM $$"])
    assert done.status == -signal.SIGTERM
    assert done.report["job"]["exit_status"] == 128 + signal.SIGTERM


def test_a_rank_gets_its_arguments_and_variables_unchanged(out):
    words = ["", "two words", "$HOME", "*", 'a"b\\', "new\nline"]
    odd = {"BASH_FUNC_module%%": "() {  echo hi\n}", "a.b": "dotted"}
    show = f"import os, sys; print(sys.argv[1:], [os.getenv(name) for name in {list(odd)}])"
    job = [*mpirun(1), sys.executable, "-c", show, *words]
    environment = {**os.environ, **odd}
    assert run(out, job, env=environment).stdout == call(*job, env=environment).stdout


def test_a_bare_name_is_found_where_mpirun_looks(out):
    Path("elsewhere").mkdir()
    shutil.copy(WORKLOAD, "here")
    shutil.copy(WORKLOAD, "elsewhere/there")
    assert_watched(run(out, [*mpirun(2), "here", *SHORT[1:]]), 2)
    assert_watched(run(out, [*mpirun(2, "--path", "elsewhere"), "there", *SHORT[1:]]), 2)


@pytest.mark.parametrize("how", ["-x", "exported", "env_list"])
def test_the_users_own_variables_and_preload_stay(out, how):
    rank = ["sh", "-c", f'echo "$MINE"; grep -c -m1 libanl /proc/$$/maps; exec {shlex.join(SHORT)}']
    job = {
        "-x": mpirun(1, "-x", "MINE=yes", "-x", "LD_PRELOAD=libanl.so.1"),
        "exported": ["env", "MINE=yes", "LD_PRELOAD=libanl.so.1", *mpirun(1, "-x", "LD_PRELOAD")],
        "env_list": mpirun(1, "--mca", "mca_base_env_list", "MINE=yes;LD_PRELOAD=libanl.so.1"),
    }[how]
    done = run(out, [*job, *rank])
    assert done.stdout == "yes\n1\n" + result_line(1, 12)
    assert_watched(done, 1)


def test_the_users_own_fork_agent_still_runs(out, monkeypatch):
    for name in ("OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"):
        monkeypatch.setenv(name, str(script('echo agent; exec "$@"')))
    done = run(out, [*mpirun(2), *SHORT])
    assert done.stdout.count("agent") == 2
    assert_watched(done, 2)


def test_two_launches_in_a_script_stay_apart(out):
    first, second = [*mpirun(2), *SHORT], [*mpirun(3), *workload(steps=30, ms=5)]
    done = run(out, [script(f"{shlex.join(first)} && {shlex.join(second)}")])
    assert done.stdout == result_line(2, 12) + result_line(3, 30)
    assert [(a["ranks"], a["steps"]) for a in done.report["attempts"]] == [(2, 12), (3, 30)]
    assert (done.report["job"]["ranks"], done.report["job"]["attempt"]) == (3, 1)


def test_a_program_without_a_launcher_is_watched(out):
    assert_watched(run(out, SHORT), 1)


def test_the_agent_does_not_keep_a_bound_ranks_core(out, monkeypatch):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is one core")
    monkeypatch.setenv("OMPI_MCA_rmaps_base_oversubscribe", "1")
    # Another job name makes the ranks start an agent, as they do on the other hosts.
    job = workload(steps=3000, announce_step=1, stop_file="stop")
    launcher = ["env", "OMPI_RANKWATCH_JOB=other", "mpirun", "--bind-to", "hwthread", "-np", "2"]
    with Started(out, [*launcher, *job]) as started:
        started.await_output("at step 1")
        assert [len(os.sched_getaffinity(pid)) for pid in started.descendants("workload")] == [1, 1]
        agents = started.descendants("rankwatch-agent")
        assert len(agents) == 2
        assert all(os.sched_getaffinity(pid) >= os.sched_getaffinity(0) for pid in agents)
        Path("stop").touch()
        assert started.finish().report["job"]["ranks_seen"] == 2


def test_two_jobs_on_one_host_stay_apart_and_leave_nothing(out):
    jobs = {
        ranks: [*mpirun(ranks), *workload(steps=3000, announce_step=9, stop_file="stop")]
        for ranks in (2, 3)
    }
    Path("mpi").mkdir()
    jobs[3][:0] = ["env", f"OMPI_MCA_orte_tmpdir_base={Path('mpi').resolve()}"]
    with Started(out, jobs[2]) as first, Started(out.with_name("other"), jobs[3]) as second:
        first.await_output("at step 9")
        second.await_output("at step 9")
        pids = first.descendants() + second.descendants()
        Path("stop").touch()
        for started, ranks in ((first, 2), (second, 3)):
            done = started.finish()
            assert (done.status, len(done.report["ranks"])) == (0, ranks)
            # Other tests share the cores, so the ranks' pace may be uneven.
            assert gap_kinds(done.report) <= {"uneven", "core_speed"}
    assert_all_end(pids)


def test_a_killed_run_leaves_the_job_running_and_a_report_that_says_where_it_stops(out):
    job = workload(steps=3000, announce_step=12, stop_file="stop")
    with Started(out, [*mpirun(2), *job]) as started:
        started.await_output("at step 12")
        pids = started.descendants()
        started.process.kill()
        started.process.wait()
        Path("stop").touch()
        started.await_output("result ")
        assert_all_end(pids)
    summary = started.finish().report["summary"]
    assert summary.count("The journal stops before the job's end") == 1
    assert json.loads(call(RANKWATCH, "report", out, "--format=json").stdout)["summary"] == summary


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_ctrl_c_ends_the_job_and_gives_a_verdict(out, send):
    with Started(out, [*mpirun(2), *workload(steps=3000, announce_step=12)]) as started:
        started.await_output("at step 12")
        pids = started.descendants()
        send(started.process.pid, signal.SIGINT)
        done = started.finish()
    assert done.status != 0
    assert done.report["job"]["steps"] >= 12
    assert done.gap("unfinished_ranks")["ranks"] == [0, 1]
    assert "rank_died" not in dict(done.faults)
    assert "the full report is in" in done.stderr
    assert_all_end(pids)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_job_once(out, send):
    count = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("ready", flush=True)
signal.sigwait([signal.SIGUSR1])
print("again" if signal.sigtimedwait([signal.SIGUSR1], 0.5) else "once")
"""
    with Started(out, [sys.executable, "-c", count]) as started:
        started.await_output("ready")
        wait_until(lambda: started.descendants("rw-witness"))
        (witness,) = started.descendants("rw-witness")
        assert b"rankwatch" not in Path(f"/proc/{witness}/cmdline").read_bytes()
        send(started.process.pid, signal.SIGUSR1)
        assert started.finish().stdout == "ready\nonce\n"


def test_a_limit_on_file_size_leaves_the_job_unwatched(out):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (32 << 20, 32 << 20))

    done = run(out, [*mpirun(2), *SHORT], preexec_fn=limit)
    assert (done.status, done.stdout) == (0, result_line(2, 12))
    (warning,) = done.warnings
    assert "File too large" in warning


def test_an_mpich_job_runs_as_usual_with_one_warning(out):
    program = BUILD / "tests/integration/capture/mpich_portable"
    if not (shutil.which("mpirun.mpich") and program.exists()):
        pytest.skip("MPICH is not installed")
    job = ["env", "UCX_TLS=sm,self", "mpirun.mpich", "-iface", "lo", "-np", "2", program]
    done = run(out, job)
    assert done.status == 0
    assert sorted(done.stdout.splitlines()) == sorted(call(*job).stdout.splitlines())
    (warning,) = done.warnings
    assert "MPICH" in warning
    assert done.report["verdict"] == "insufficient_data"


def test_exec_joins_a_run_with_nothing_but_its_address_and_key(out):
    with Started(
        out,
        ["sh", "-c", 'echo "at $RANKWATCH_COORDINATOR."; until [ -e stop ]; do sleep 0.1; done'],
        ["--key-file", "key"],
    ) as started:
        started.await_output(".\n")
        address = Path(f"{out}.stdout").read_text().split()[1].rstrip(".")
        assert Path("key").stat().st_mode & 0o077 == 0
        lenient = {**os.environ, "LSAN_OPTIONS": "detect_leaks=0"}
        watch = [RANKWATCH, "exec", "--coordinator", address, "--key-file", "key", "--"]
        each_rank = call(*mpirun(2), *watch, *SHORT, env=lenient)
        launcher = call(*watch, *mpirun(3), *SHORT, env=lenient)
        stranger = call(*watch[:4], "--insecure", "--", *mpirun(2), *SHORT, env=lenient)
        Path("stop").touch()
        done = started.finish()
    assert "rankwatch" not in each_rank.stderr + launcher.stderr
    assert (stranger.stdout, stranger.stderr.count("warning")) == (result_line(2, 12), 1)
    assert [(a["ranks_seen"], a["steps"]) for a in done.report["attempts"]] == [(2, 12), (3, 12)]


@pytest.mark.parametrize("key", [["--insecure"], [], ["--key-file", "absent"]])
def test_exec_without_a_coordinator_warns_once(user, key, monkeypatch):
    monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        done = call(*mpirun(3), RANKWATCH, "exec", "--coordinator", address, *key, "--", *SHORT)
    assert (done.returncode, done.stdout) == (0, result_line(3, 12))
    assert done.stderr.count("rankwatch:") == 1
