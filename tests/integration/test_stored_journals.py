"""What a release stored opens whole in every later one. Never replace these files."""

import json
import shutil
from pathlib import Path

import pytest

import forgery
import timelines
from product import RANKWATCH, call, faults
from served import Serve

pytestmark = pytest.mark.usefixtures("user")

# By format version. They are runs of the C example and of the tests' jobs, some on stand-ins for
# GPUs, and an import of made-up dumps.
JOURNALS = Path(__file__).with_name("journals")
# Of `serve`, less the keys. It was killed and started again during its one job.
STATES = Path(__file__).with_name("states")

LOSSES = {"malformed", "refused", "lost_events", "journal_damaged", "journal_unfinished"}


def report_of(folder):
    done = call(RANKWATCH, "report", "--format=json", folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("name", "steps", "events", "finding"),
    [
        ("1/tensors", 16, 1494, ("divergence", [2], "parameter", "hidden")),
        ("1/nccl", 100, 1608, ("straggler", [1], "gpu_throttle", None)),
        ("1/kernels", 40, 1288, ("straggler", [2], "compute", "gelu(float*)")),
        ("2/abridged", 450, 14408, ("straggler", [2], "compute", "gelu(float*)")),
    ],
)
def test_a_stored_journal_gives_its_finding(name, steps, events, finding):
    report = report_of(JOURNALS / name)
    assert (report["job"]["steps"], report["job"]["exit_status"]) == (steps, 0)
    assert sum(rank["events"] for rank in report["ranks"]) == events
    worst = report["findings"][0]
    assert tuple(worst.get(field) for field in ("kind", "ranks", "cause", "location")) == finding
    assert {gap["kind"] for gap in report["gaps"]} <= {"reduced_capture", "no_price"}


@pytest.mark.parametrize(
    ("name", "status", "events", "finding"),
    [
        ("1/hang", 124, 209, ("hang", [1], "stopped")),
        ("1/death", 137, 39, ("rank_died", [2], None)),
        ("1/dumps", None, 0, ("hang", [5], "absent")),
        ("1/resources", 0, 86, ("straggler", [1], "io")),
        ("1/network", 0, 108, ("slow_link", [1], None)),
        ("1/capped", 0, 24004, ("straggler", [1], "compute")),
    ],
)
def test_a_stored_journal_of_a_troubled_job_gives_its_culprit(name, status, events, finding):
    report = report_of(JOURNALS / name)
    assert report["job"].get("exit_status") == status
    assert sum(rank["events"] for rank in report["ranks"]) == events
    assert tuple(report["findings"][0].get(key) for key in ("kind", "ranks", "cause")) == finding
    assert not LOSSES & {gap["kind"] for gap in report["gaps"]}


def test_stored_samples_and_single_kernels_are_read():
    process = report_of(JOURNALS / "1/resources")["ranks"][1]["resources"]["process"]
    assert (process["storage_written_bytes"], process["minor_faults"]) == (191373312, 3680)
    (interface,) = report_of(JOURNALS / "1/network")["hosts"][1]["network"]["interfaces"]
    assert (interface["name"], interface["limit_gb_s"]) == ("eth0", 0.025)
    trace = timelines.timeline(shutil.copytree(JOURNALS / "1/launches", "launches"))
    assert len(trace.named("flash_bwd")) == 4 * 30


@pytest.mark.thorough
def test_no_lost_frame_costs_the_names_of_abridged_kernels():
    def launches(frames):
        report = report_of(forgery.recording(Path("journal"), *frames))
        assert "malformed" not in {gap["kind"] for gap in report["gaps"]}
        return {row["name"]: row["count"] for row in report["kernels"]}["flash_bwd"]

    frames = list(forgery.frames_of((JOURNALS / "2/abridged/00000001.rwj").read_bytes()))
    assert launches(frames) == 4 * 450
    # Each launch is in one frame, and goes with no other.
    lost = [4 * 450 - launches(frames[:at] + frames[at + 1 :]) for at in range(len(frames))]
    assert sum(lost) == 4 * 450


def test_a_stored_state_folder_is_served():
    state = Path(shutil.copytree(STATES / "1", "state"))
    (job,) = (state / "jobs").iterdir()
    report = report_of(job)
    assert (report["job"]["name"], report["job"]["steps"]) == ("train", 106)
    assert faults(report) == [("straggler", [1])]
    assert not LOSSES & {gap["kind"] for gap in report["gaps"]}
    with Serve("--max-age", "3650d") as serve:
        assert [(entry["id"], entry["state"]) for entry in serve.jobs] == [(job.name, "finished")]
    history = call(RANKWATCH, "health", "--state", state, "--since", "3650d", "--format=json")
    assert json.loads(history.stdout)["fleet"]["jobs"] == 1, history.stderr


def test_a_newer_format_is_refused_and_left_as_it_is():
    newer = forgery.frame(version=3, segment={"index": 1})
    old = JOURNALS / "1/hang"
    folder = forgery.recording(Path("newer"), newer)
    summary = forgery.recording(Path(shutil.copytree(old, "summary")), newer, name="summary.rwj")
    for arguments in (["report", folder], ["report", summary], ["diff", old, folder]):
        done = call(RANKWATCH, *arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert ".rwj has journal format 3, and this rankwatch reads up to 2" in done.stderr

    card = Path(shutil.copytree(STATES / "1", "state")) / "serve.pb"
    card.write_bytes(b"\x08\x02")
    done = call(RANKWATCH, "serve", "--state", "state", "--address", "127.0.0.1", "--port", 0)
    assert done.returncode == 2 and "has format 2, and this rankwatch knows up to 1" in done.stderr
    assert card.read_bytes() == b"\x08\x02"
