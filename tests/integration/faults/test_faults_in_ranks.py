"""Ranks that flood, overwrite, die, fork, make threads and run out of descriptors."""

import signal

import pytest
from trial import PROGRAMS, Trial, frozen

from product import SANITIZED

THOROUGH = pytest.mark.thorough
SMALL_RINGS = ["--ring-events", "4096"]


def test_a_flood_is_counted(out):
    with Trial(out, SMALL_RINGS) as trial:
        trial.begin()
        trial.order(1, "flood", 5)
        done = trial.check(gaps={"lost_events"}, suspects=[1])
    assert done.gap("lost_events")["ranks"] == [1]


@THOROUGH
def test_a_long_flood_fills_no_memory(out):
    with Trial(out) as trial:
        trial.begin()
        trial.order(1, "flood", 500)
        trial.check(may={"lost_events"}, suspects=[1], flood=True)


@pytest.mark.parametrize(
    "order",
    [
        "junk all",
        *(
            pytest.param(order, marks=THOROUGH)
            for order in ("junk records", "junk header", "zero all", "zero records", "zero header")
        ),
    ],
)
def test_an_overwritten_ring_is_told_and_recording_goes_on(out, order):
    with Trial(out, SMALL_RINGS) as trial:
        trial.begin()
        with frozen(trial.agent()):  # so that unread records are hit for certain
            trial.order(1, order)
        trial.order(1, order, 5)
        trial.advance(60)
        done = trial.check(gaps={"ring_damaged"}, may={"lost_events"}, uncounted=[1], suspects=[1])
    assert done.gap("ring_damaged")["ranks"] == [1]
    assert done.report["ranks"][1]["dropped_events"] < 100_000
    assert done.calls("allreduce") >= 40


@pytest.mark.skipif(SANITIZED, reason="the sanitizer takes the job's SIGSEGV for a finding")
def test_a_rank_killed_in_mid_record_leaves_all_before_it(out):
    with Trial(out) as trial:
        trial.begin()
        trial.order(1, "die", wait=False)
        trial.wait(lambda: trial.process.poll() is not None)
        done = trial.check(gaps={"unfinished_ranks"}, killed=1)
    victim = trial.rows[1]
    assert (done.report["ranks"][1]["events"], victim.begun) == (
        victim.finished,
        victim.finished + 1,
    )
    assert done.gap("unfinished_ranks")["ranks"] == [0, 1, 2]
    assert done.findings[0]["metrics"].get("signal", signal.SIGKILL) == signal.SIGKILL


def test_children_and_an_exec_leave_no_trace(out):
    with Trial(out) as trial:
        trial.begin()
        trial.order(1, "children", 3)
        trial.order(2, "exec")
        done = trial.check(suspects=[1])
    assert done.calls("allreduce") == trial.rows[0].steps


@pytest.mark.parametrize("steps", [20, pytest.param(400, marks=THOROUGH)])
def test_threads_that_come_and_go_lose_nothing(out, steps):
    with Trial(out) as trial:
        trial.begin()
        trial.order(1, "threads", steps)  # 50 in each step
        trial.check(suspects=[1])


@THOROUGH
def test_threads_beyond_the_rings_are_counted(out):
    with Trial(out) as trial:
        trial.begin()
        trial.order(1, "crowd", 50)
        trial.advance()
        trial.check(gaps={"lost_events"}, suspects=[1])


@THOROUGH
def test_a_rank_needs_no_descriptor_once_it_records(out):
    with Trial(out) as trial:
        trial.begin()
        trial.order(1, "descriptors")
        trial.order(1, "threads", 2)
        trial.advance(100)
        trial.check()


@THOROUGH
@pytest.mark.parametrize(
    ("spare", "gaps"), [(0, {"missing_ranks"}), (1, {"missing_ranks", "no_capture"}), (2, set())]
)
def test_a_rank_with_no_descriptors_when_capture_starts_runs_unwatched(out, spare, gaps):
    def launch(mpirun, program):
        preload = f"LD_PRELOAD={PROGRAMS}/libfault_descriptors.so"
        return [*mpirun, "-x", preload, "-x", f"SPARE_DESCRIPTORS={spare}", *program]

    with Trial(out, launch=launch) as trial:
        trial.begin()
        trial.advance(seconds=6 if gaps else 0)
        done = trial.check(gaps=gaps, unseen=[1] if gaps else [])
    assert len(done.warnings) == bool(gaps)
    assert "no_capture" not in gaps or "Too many open files" in done.warnings[0]
