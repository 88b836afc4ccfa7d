"""Agents that are frozen, killed, or short of descriptors."""

import os
import resource
import signal
from pathlib import Path

import pytest
from trial import OUTAGE_S, Trial, frozen, read

from product import assert_all_end

THOROUGH = pytest.mark.thorough
EVERYONE = [0, 1, 2]


def held_back(mpirun, program):
    """The agent runs, and the ranks start when the file `go` is there."""
    wait = 'touch waiting; until [ -e go ]; do sleep 0.05; done; exec "$@"'
    return ["sh", "-c", wait, "sh", *mpirun, *program]


def await_agent(trial):
    trial.wait(Path("waiting").exists)
    return trial.agent()


def test_a_frozen_agent_costs_events_and_they_are_counted(out):
    with Trial(out, ["--ring-events", "256"]) as trial:
        trial.begin()
        with frozen(trial.agent()):
            for rank in EVERYONE:
                trial.order(rank, "flood")
            trial.advance()
        done = trial.check(gaps={"lost_events"})
    assert done.gap("lost_events")["ranks"] == EVERYONE


def test_after_a_killed_agent_the_loss_is_said_to_be_unknown(out):
    with Trial(out) as trial:
        trial.begin()
        pids = trial.descendants()
        os.kill(trial.agent(), signal.SIGKILL)
        trial.advance()
        done = trial.check(gaps={"silent_ranks"}, uncounted=EVERYONE)
    assert done.gap("silent_ranks")["ranks"] == EVERYONE
    assert "cannot be counted" in done.gap("silent_ranks")["description"]
    assert " 0?\n" in (out / "report.txt").read_text()
    assert_all_end(pids)


@THOROUGH
def test_an_agent_that_stays_frozen_holds_up_nothing(out):
    with Trial(out) as trial:
        trial.begin()
        with frozen(agent := trial.agent()):
            trial.advance(seconds=OUTAGE_S)
            trial.check(gaps={"silent_ranks"}, uncounted=EVERYONE)
    assert_all_end([agent])


@THOROUGH
@pytest.mark.parametrize("seconds", [1, 65])
def test_ranks_that_start_under_a_frozen_agent_lose_nothing(out, seconds):
    with Trial(out, launch=held_back) as trial:
        with frozen(await_agent(trial)):
            Path("go").touch()
            for _ in range(seconds):
                trial.advance(1, seconds=1)
        trial.begin()
        trial.check()


@THOROUGH
@pytest.mark.parametrize("rank", [0, 2])
def test_one_hosts_frozen_agent_catches_up(out, make_hosts, rank):
    with Trial(out, hosts=make_hosts()) as trial:
        trial.begin()
        trial.advance(100)
        with frozen(trial.agent(rank)):
            trial.advance(seconds=OUTAGE_S)
        trial.advance(100)
        trial.check()


@THOROUGH
@pytest.mark.parametrize("rank", [0, 2])
def test_one_hosts_killed_agent_costs_only_that_host(out, make_hosts, rank):
    with Trial(out, hosts=make_hosts()) as trial:
        trial.begin()
        trial.advance(100)
        os.kill(trial.agent(rank), signal.SIGKILL)
        trial.advance(seconds=OUTAGE_S)
        done = trial.check(gaps={"silent_ranks"}, uncounted=[rank])
    assert done.report["verdict"] != "healthy"


def limit_descriptors(pid, spare):
    """A negative `spare` takes away the room of those that it holds, too."""
    used = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    free = [number for number in range(len(used) + 16) if number not in used]
    hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)[1]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (free[spare] if spare >= 0 else 4, hard))
    return hard


def cpu_seconds(pid):
    fields = read(pid, "stat").rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@THOROUGH
@pytest.mark.parametrize("spare", [0, 1, 2, 5])
def test_an_agent_with_few_descriptors_still_takes_every_rank(out, spare):
    with Trial(out, launch=held_back) as trial:
        limit_descriptors(await_agent(trial), spare)
        Path("go").touch()
        trial.advance(200)
        trial.check(may={"reduced_capture"})


@THOROUGH
def test_an_agent_with_no_descriptors_says_so_and_does_not_spin(out):
    with Trial(out, launch=held_back) as trial:
        agent = await_agent(trial)
        trial.advance(0, seconds=0.5)  # in which it reaches the coordinator
        hard = limit_descriptors(agent, -1)
        Path("go").touch()
        trial.advance(seconds=OUTAGE_S)
        assert cpu_seconds(agent) < OUTAGE_S / 10
        resource.prlimit(agent, resource.RLIMIT_NOFILE, (hard, hard))
        trial.advance()
        done = trial.check(gaps={"reduced_capture"})
    assert "ulimit -n" in done.gap("reduced_capture")["description"]


@THOROUGH
def test_an_agent_that_loses_its_descriptors_later_loses_no_event(out):
    with Trial(out) as trial:
        trial.begin()
        limit_descriptors(trial.agent(), 0)
        trial.order(1, "threads", 5)
        trial.advance(300)
        trial.check()
