"""The hosts' history and `rankwatch health --state`."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from browser import Browser, skip_reason
from product import RANKWATCH, call, mpirun, run, wait_until, workload
from schema import violations

pytestmark = pytest.mark.usefixtures("user")

HISTORIES = Path(__file__).parent / "histories"
SHUFFLES = [(0, 1, 2, 3), (2, 3, 0, 1), (1, 0, 3, 2), (3, 2, 1, 0), (1, 2, 0, 3)]
NAMES = ["node1", "node2", "node3", "node4"]
AWKWARD = '<b title="x">$(touch hit),a'


def health(*options, state="state"):
    return call(RANKWATCH, "health", "--state", state, *options)


def judged():
    return json.loads(health("--format", "json").stdout)


def write_job(path, hosts, slow, work_ms=20):
    lines = [{"rankwatch": 1, "world_size": len(hosts)}]
    step_ms = 1.5 * work_ms + 1
    for rank, host in enumerate(hosts):
        lines.append({"event": "rank", "rank": rank, "host": host, "clock": "one"})
        for step in range(60):
            begin, span = step * step_ms, {"rank": rank, "end_ms": (step + 1) * step_ms}
            arrival = begin + work_ms * (1.5 if rank == slow else 1)
            lines.append({"event": "step", "step": step, "begin_ms": begin, **span})
            lines.append({"event": "collective", "op": "allreduce", "begin_ms": arrival, **span})
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))


def import_job(path):
    return call(RANKWATCH, "import", "--state", "state", "-o", "imported", path)


def import_jobs(names, slow_host):
    for number, order in enumerate(SHUFFLES):
        hosts = [names[i] for i in order]
        write_job("job.jsonl", hosts, hosts.index(slow_host), 20 + number)
        assert import_job("job.jsonl").returncode == 0


def test_every_format_names_the_slow_host():
    import_jobs(NAMES, "node3")
    done = health("-o", "new/out")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith("1 of 4 hosts needs attention: node3.\n")
    assert "sbatch --exclude=node3\n" in done.stdout
    files = {path.name: path.read_text() for path in Path("new/out").iterdir()}
    assert files.pop("report.txt") == done.stdout
    assert files.pop("exclude.txt") == health("--format", "exclude").stdout == "node3\n"
    assert "sbatch --exclude=node3<" in files.pop("report.html")
    assert 'rankwatch_fleet_host_unhealthy{host="node3",cause="history"' in files.pop("report.prom")
    report = json.loads(files.pop("report.json"))
    assert not files
    assert [(f["kind"], f["hosts"]) for f in report["findings"]] == [("unhealthy_host", ["node3"])]
    totals = report["fleet"]
    assert totals["lost_rank_hours"] / totals["rank_hours"] == pytest.approx(0.32, abs=0.03)
    assert health("--fail-on", "never").returncode == 0


def test_a_recording_that_is_imported_again_counts_once():
    write_job("job.jsonl", NAMES, 1)
    shutil.copy("job.jsonl", "copy.jsonl")
    assert [import_job(path).returncode for path in ("job.jsonl", "copy.jsonl")] == [0, 0]
    report = judged()
    assert (report["fleet"]["jobs"], report["verdict"]) == (1, "insufficient_data")
    assert "One job cannot tell" in report["hosts"][0]["history"]["description"]


def test_an_import_with_no_hosts_judges_none():
    write_job("job.jsonl", [None] * 4, 1)
    assert import_job("job.jsonl").returncode == 0
    report = judged()
    assert (report["hosts"], report["gaps"][0]["kind"]) == ([], "no_hosts")


def test_a_history_that_cannot_be_used_does_not_stop_a_job(out):
    Path("state").mkdir()
    Path("state/fleet.db").write_text("notes\n")
    done = run(out, [*mpirun(2), *workload(steps=3, ms=1)], ["--state", "state"])
    assert (done.status, done.report["job"]["ranks_seen"]) == (0, 2)
    assert "state/fleet.db is no history of rankwatch" in done.stderr
    assert health().returncode == 2
    assert Path("state/fleet.db").read_text() == "notes\n"

    Path("state/fleet.db").unlink()
    for _ in range(2):
        assert call(RANKWATCH, "report", "--state", "state", out).returncode == 0
    assert [run["id"] for run in judged()["hosts"][0]["history"]["runs"]] == [
        done.report["job"]["id"]
    ]


def test_an_empty_history_cannot_tell():
    Path("state").mkdir()
    assert judged()["verdict"] == "insufficient_data"
    done = health("--format", "exclude")
    assert (done.returncode, done.stdout) == (0, "\n")
    assert "The history is empty" in done.stderr
    assert list(Path("state").iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give --state DIR"),
        (["--state", "missing"], "state folder missing: No such file"),
        (["--state", "file"], "state folder file: Not a directory"),
        (["--state", ".", "--since", "soon"], "--since is 'soon'"),
        (["--state", ".", "--format", "perfetto"], "--format is 'perfetto'"),
        (["--state", ".", "-o", "file/out"], "the folder file/out: Not a directory"),
    ],
)
def test_bad_input_is_named(options, message):
    Path("file").touch()
    done = call(RANKWATCH, "health", *options)
    assert done.returncode == 2
    assert message in done.stderr


def restore(dump):
    """Makes the history from a dump, moved so that it has just ended."""
    Path("state").mkdir()
    with closing(sqlite3.connect("state/fleet.db")) as history:
        history.executescript(dump.read_text())
        (last,) = history.execute("SELECT max(ended_unix_s) FROM launches").fetchone()
        shift = int(time.time()) - 1 - last
        history.execute("UPDATE launches SET ended_unix_s = ended_unix_s + ?", [shift])
        history.commit()


@pytest.mark.parametrize("version", [1])
def test_the_history_of_each_release_is_read_and_added_to(version):
    """A release that changes the tables adds a dump, and none is ever changed."""
    restore(HISTORIES / f"{version}.sql")
    before = judged()
    assert violations(before) == []
    assert sorted((f["hosts"], f["cause"]) for f in before["findings"]) == [
        (["node2"], "network"),
        (["node3"], "history"),
    ]
    write_job("job.jsonl", NAMES, 2)
    assert import_job("job.jsonl").returncode == 0
    assert judged()["fleet"]["jobs"] == before["fleet"]["jobs"] + 1


@pytest.mark.thorough
def test_an_awkward_name_stays_text_in_a_browser_and_in_prometheus():
    if skip_reason() or not shutil.which("promtool"):
        pytest.skip(skip_reason() or "promtool is missing")
    import_jobs([*NAMES[:3], AWKWARD], AWKWARD)
    done = health("-o", "out", "--format", "exclude")
    assert (done.returncode, done.stdout) == (1, "\n")
    assert "could misread" in done.stderr
    checked = call("promtool", "check", "metrics", input=Path("out/report.prom").read_text())
    assert (checked.returncode, checked.stderr) == (0, "")
    with Browser() as browser:
        browser.open("out/report.html", width=380, script=False)
        assert browser.texts("#ranking tbody th")[0] == AWKWARD
        assert browser.texts("#ranking tbody .is-blamed") == ["3", "1", "2", "0", "3"]
        assert browser.driver.execute_script("return document.documentElement.scrollWidth") == 380
        assert browser.console() == []


def run_shuffled(hosts, order, slow):
    launcher = ["mpirun", *hosts.mpirun_args()]
    launcher[launcher.index("--host") + 1] = ",".join(hosts[i].name for i in order)
    job = [*launcher, *workload(steps=60, ms=20, slow=slow, factor=1.5)]
    done = run(Path("out"), job, ["--state", "state"], prefix=hosts.in_hub())
    wait_until(lambda: hosts.pids() == [])
    assert [rank["host"] for rank in done.report["ranks"]] == [hosts[i].name for i in order]


@pytest.mark.thorough
def test_five_jobs_name_the_host_that_was_always_slow_until_it_recovers(make_hosts):
    hosts = make_hosts()
    for order in SHUFFLES:
        run_shuffled(hosts, order, slow=order.index(2))
    done = health("--format", "exclude")
    assert (done.returncode, done.stdout) == (1, "node3\n")
    for order in SHUFFLES[:3]:
        run_shuffled(hosts, order, slow=-1)
    assert judged()["summary"].endswith("node3 has recovered.")


@pytest.mark.thorough
def test_five_jobs_name_no_host_when_a_rank_number_was_slow(make_hosts):
    hosts = make_hosts()
    for order in [*SHUFFLES[:3], (3, 1, 2, 0), (1, 3, 2, 0)]:  # node3 has rank 2 three times
        run_shuffled(hosts, order, slow=2)
    report = judged()
    assert (report["verdict"], report["findings"], health().returncode) == ("healthy", [], 0)
    assert [rank["rank"] for rank in report["fleet"]["slow_ranks"]] == [2]
