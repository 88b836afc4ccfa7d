"""A damaged journal gives the report of its sound frames, lists the gap, and blames nobody new."""

import json
from pathlib import Path

import pytest

import forgery
from product import RANKWATCH, call, mpirun, run, workload

pytestmark = pytest.mark.usefixtures("user")

JOURNALS = Path(__file__).with_name("journals") / "1"
NAMES = ["dumps", "death", "hang", "resources", "network", "launches", "kernels", "nccl", "tensors"]


def report_of(*parts):
    done = call(RANKWATCH, "report", "--format=json", forgery.recording(Path("journal"), *parts))
    if done.returncode == 2 and "none of its files holds a sound frame" in done.stderr:
        return None
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def blamed(report):
    faults = [finding for finding in report["findings"] if finding["severity"] != "low"]
    return {rank for finding in faults for rank in finding["ranks"]}


def assert_damage(report, sound, lost_bytes):
    """`sound` is the report of the undamaged frames alone."""
    if sound is None:
        assert report is None
        return
    gap = report["gaps"].pop()
    assert gap["kind"] == "journal_damaged" and f" {lost_bytes} damaged byte" in gap["description"]
    assert report == sound


def check_frame(frames, index, places):
    """Cuts and changes one frame at each of `places`."""
    before, frame, after = frames[:index], frames[index], frames[index + 1 :]
    cut, without = report_of(*before), report_of(*before, *after)
    assert cut is None or "journal_unfinished" in {gap["kind"] for gap in cut["gaps"]}
    for at in places:
        changed = frame[:at] + bytes([frame[at] ^ 1 << at % 8]) + frame[at + 1 :]
        assert_damage(report_of(*before, changed, *after), without, len(frame))
        if at:
            assert_damage(report_of(*before, frame[:at]), cut, at)


def frames_of(name):
    return list(forgery.frames_of((JOURNALS / name / "00000001.rwj").read_bytes()))


def test_a_cut_or_a_changed_byte_costs_one_frame():
    frames = frames_of("death")
    for index in (0, len(frames) // 2, len(frames) - 1):
        check_frame(frames, index, [24, 33])


def test_a_healthy_rest_does_not_speak_for_a_lost_start_or_end(out):
    whole = run(out, [*mpirun(2), *workload(steps=300)]).report
    frames = list(forgery.frames_of((out / "journal/0001/00000001.rwj").read_bytes()))
    assert not any(gap["kind"] == "lost_events" for gap in whole["gaps"])
    assert "until then" not in whole["summary"]

    late = report_of(frames[0], *frames[len(frames) // 2 :])
    assert [gap["limits_verdict"] for gap in late["gaps"] if gap["kind"] == "lost_events"] == [True]
    assert late["verdict"] != "healthy"
    assert report_of(*frames[: len(frames) // 2])["summary"].endswith("the run until then.")


@pytest.mark.thorough
def test_that_holds_for_every_byte():
    frames = frames_of("dumps")
    for index, frame in enumerate(frames):
        check_frame(frames, index, range(len(frame)))


@pytest.mark.thorough
@pytest.mark.parametrize("name", NAMES)
def test_no_lost_frame_and_no_cut_moves_the_blame(name):
    frames = frames_of(name)
    culprits = blamed(report_of(*frames))
    for index, frame in enumerate(frames):
        for rest in (frames[index + 1 :], []):
            report = report_of(*frames[:index], frame[:-1], *rest)
            assert report is None or blamed(report) <= culprits, (index, len(rest))
