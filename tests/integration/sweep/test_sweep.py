"""`rankwatch health -- LAUNCHER`, on one machine's loopback."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from browser import Browser, skip_reason
from hunger import quota, quota_parent
from product import RANKWATCH, assert_all_end, call, mpirun, processes, wait_until
from sweeps import blamed, fault, local_hosts, on_host, probes, sweep, sweep_argv

FIGURES = ["compute_gop_per_s", "disk_write_gb_s", "disk_read_gb_s"]
ONLY_DISK = ["--skip", "compute,memory,network,gpu"]


def test_two_hosts_are_measured_but_not_judged(out):
    disk = Path("disk").resolve()
    disk.mkdir()
    done = sweep(out, local_hosts(2), ["--disk", disk])
    assert (done.status, done.report["verdict"]) == (0, "insufficient_data"), done.stdout
    for host in probes(done).values():
        assert all(host[name] > 0 for name in [*FIGURES, "send_gb_s", "receive_gb_s", "latency_s"])
        assert "too busy" in done.stdout or host["memory_gb_s"] > 0
        assert abs(host["wall_clock_offset_ns"]) <= host["wall_clock_error_ns"] + 1
    assert done.stdout == (out / "report.txt").read_text()
    assert list(disk.iterdir()) == []


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--skip", "disks", "--", "true"], "--skip is 'disks'"),
        (["--network", "10.0.0.0/40", "--", "true"], "--network is"),
        (["--disk", "here", "--", "true"], "--disk is 'here'"),
        (["--timeout", "1", "--", "true"], "--timeout must"),
        (["-o", "/dev/null/x", "--", "true"], "/dev/null/x"),
        (["--", "no-such-launcher"], "not found in PATH"),
    ],
)
def test_bad_usage(user, words, complaint):
    done = call(RANKWATCH, "health", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_a_launcher_that_fails_is_quoted(out):
    done = sweep(out, ["sh", "-c", "echo no allocation >&2; exit 3"])
    assert (done.status, done.findings) == (2, [])
    assert "status 3" in done.report["summary"]
    assert "no allocation" in done.gap("launcher")["description"]


@pytest.mark.thorough
def test_ranks_on_one_host_give_one_row_and_in_time_a_past(out):
    verdicts = []
    for _ in range(4):
        done = sweep(out, mpirun(3), ["--state", "state", "--skip", "disk"])
        assert [host["ranks"] for host in probes(done).values()] == [3]
        verdicts.append(done.report["verdict"])
    assert verdicts == [*["insufficient_data"] * 3, "healthy"]
    history = call(RANKWATCH, "health", "--state", "state", "--format", "json")
    assert json.loads(history.stdout)["fleet"]["sweeps"] == 4


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kind", "cause", "words"),
    [
        ("disk_slow", "disk", "rate of writing"),
        ("disk_fails", "disk", "Input/output error"),
        ("disk_hangs", "disk", "had not ended"),
        ("disk_crashes", "disk", "process died"),
        ("memory_slow", "memory", "memory bandwidth"),
        ("clock_ahead", "clock", "5.00 s ahead"),
        ("probe_freezes", "stopped", "fell silent"),
    ],
)
def test_a_planted_fault_is_named(out, kind, cause, words):
    done = sweep(out, local_hosts(3, fault("n1", kind)), ["--skip", "network"])
    assert (done.status, blamed(done)) == (1, [("n1", cause)]), done.stdout
    assert words in done.findings[0]["description"]


@pytest.mark.thorough
@pytest.mark.skipif(not quota_parent(), reason="no control group can be made here")
def test_a_cpu_quota_is_named(out):
    with quota(0.3) as members:
        join = on_host("n1", f"echo 0 >{members}")
        done = sweep(out, local_hosts(3, join), ["--skip", "memory,disk,network"])
    assert blamed(done) == [("n1", "compute")], done.stdout
    assert "30% of a core" in done.findings[0]["description"]


@pytest.mark.thorough
def test_a_hang_on_all_is_a_finding_that_names_none(out):
    done = sweep(out, local_hosts(3, fault("$RANKWATCH_HOST", "disk_hangs")), ONLY_DISK)
    assert (done.status, [(f["cause"], f["hosts"]) for f in done.findings]) == (1, [("disk", [])])


@pytest.mark.thorough
def test_a_folder_that_all_lack_blames_none(out):
    done = sweep(out, local_hosts(3), [*ONLY_DISK, "--disk", "/no/such"])
    assert (done.status, done.report["verdict"]) == (2, "insufficient_data")
    assert "--disk is '/no/such'" in done.report["summary"]
    assert "cannot write in /no/such" in done.report["summary"]


@pytest.mark.thorough
def test_a_task_that_never_starts_is_named_from_slurms_list(out):
    launcher = local_hosts(4, on_host("n2", "sleep 100"))
    done = sweep(out, launcher, [*ONLY_DISK, "--timeout", "8", "--format", "exclude"])
    assert (done.status, done.stdout, blamed(done)) == (1, "n2\n", [("n2", "absent")])


@pytest.mark.thorough
def test_only_the_key_admits_a_probe(out):
    bare = local_hosts(1, "unset RANKWATCH_KEY OMPI_RANKWATCH_KEY")
    assert "has no key" in sweep(out, bare).report["summary"]
    assert list(probes(sweep(out, bare, [*ONLY_DISK, "--insecure"]))) == ["n0"]
    wrong = local_hosts(1, "export OMPI_RANKWATCH_KEY=none")
    assert sweep(out, wrong, ["--timeout", "5"]).report["job"]["ranks_seen"] == 0


@pytest.mark.thorough
def test_a_signal_ends_it_with_a_report_and_no_process(out):
    argv = sweep_argv(out, local_hosts(3, fault("n1", "disk_hangs")))
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, start_new_session=True) as process:

        def running():
            found = [pid for pid, _, name in processes() if name == "rankwatch-probe"]
            return [pid for pid in found if os.getsid(pid) == process.pid]

        wait_until(lambda: len(running()) == 6)
        pids = running()
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert json.loads((out / "report.json").read_text())["verdict"] == "insufficient_data"
    assert_all_end(pids)


@pytest.mark.thorough
@pytest.mark.skipif(bool(skip_reason()), reason=skip_reason() or "")
def test_the_page_and_the_metrics_have_each_host(out):
    name = "<img/src=x>"
    setup = f"{fault('n1', 'disk_fails')}; {on_host('n2', f'RANKWATCH_HOST={name!r}')}"
    sweep(out, local_hosts(3, setup), ["--skip", "memory"])
    assert 'rankwatch_sweep_host_unhealthy{host="n1",cause="disk"' in (
        (out / "report.prom").read_text()
    )
    with Browser() as browser:
        browser.open(out / "report.html")
        script = "return [...document.querySelector('#hosts tbody').rows].map(r => r.innerText)"
        rows = browser.driver.execute_script(script)
        assert [row.split()[0] for row in rows] == ["n1", name, "n0"]
        assert "unhealthy: disk" in rows[0]
        assert browser.console() == []
