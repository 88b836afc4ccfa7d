"""Partitions, packet loss and clocks that jump, on test hosts."""

import ctypes
import shlex
import shutil
import time
from pathlib import Path

import pytest
from trial import OUTAGE_S, PROGRAMS, Trial, frozen, shared

from product import PREFIX, gap_kinds, wait_until
from served import Serve

THOROUGH = pytest.mark.thorough
PORT = 7100
ON_PORT = ["--port", str(PORT)]
SECOND_NS = 10**9


@pytest.mark.parametrize(
    ("rank", "seconds"),
    [
        pytest.param(1, 0.5, marks=pytest.mark.slow),
        pytest.param(0, OUTAGE_S, marks=THOROUGH),
        pytest.param(2, 25, marks=THOROUGH),
    ],
)
def test_a_partition_that_heals_loses_nothing(out, make_hosts, rank, seconds):
    hosts = make_hosts()
    with Trial(out, ON_PORT, hosts=hosts) as trial:
        trial.begin()
        hosts.block(hosts[rank], PORT)
        trial.advance(seconds=seconds)
        hosts.unblock(hosts[rank])
        trial.catch_up() if seconds > 1 else trial.advance(100)
        done = trial.check()
    assert done.calls("allreduce") == trial.rows[0].steps


@THOROUGH
def test_a_partition_that_lasts_costs_only_that_host(out, make_hosts):
    hosts = make_hosts()
    with Trial(out, ON_PORT, hosts=hosts) as trial:
        trial.begin()
        trial.advance(100)
        hosts.block(hosts[1], PORT)
        trial.advance(seconds=OUTAGE_S)
        trial.check(gaps={"silent_ranks"}, uncounted=[1])
    wait_until(lambda: hosts.pids() == [])


@THOROUGH
def test_a_straggler_is_still_named_across_another_hosts_partition(out, make_hosts):
    hosts = make_hosts()
    with Trial(out, ON_PORT, hosts=hosts) as trial:
        trial.order(3, "dawdle", 10**6, wait=False)
        trial.begin()
        hosts.block(hosts[1], PORT)
        trial.advance(seconds=OUTAGE_S)
        hosts.unblock(hosts[1])
        trial.catch_up()
        trial.advance(200)
        done = trial.check(suspects=[3])
    assert ("straggler", [3]) in done.faults


@THOROUGH
@pytest.mark.parametrize(("ranks", "percent"), [([0, 1, 2, 3], 5), ([2], 30)])
def test_packet_loss_loses_nothing_and_blames_no_link(out, make_hosts, ranks, percent):
    hosts = make_hosts()
    with Trial(out, ON_PORT, hosts=hosts) as trial:
        trial.begin()
        for rank in ranks:
            hosts.block(hosts[rank], PORT, percent)
        trial.advance(seconds=2 * OUTAGE_S)
        for rank in ranks:
            hosts.unblock(hosts[rank])
        trial.catch_up()
        done = trial.check()
    assert done.calls("allreduce") == trial.rows[0].steps


@THOROUGH
def test_hosts_that_reconnect_apart_to_serve_lose_nothing(out, make_hosts):
    hosts = make_hosts()
    with (
        Serve(address=hosts.hub.address, prefix=hosts.in_hub()) as serve,
        Trial(out, hosts=hosts, serve=serve) as trial,
    ):
        trial.begin()
        serve.kill()
        hosts.block(hosts[2], serve.port)
        trial.advance(seconds=OUTAGE_S)
        serve.start()
        trial.advance(seconds=4)
        hosts.unblock(hosts[2])
        trial.catch_up()
        done = trial.check()
    assert not {"unmatched", "unattributed"} & gap_kinds(done.report)


class Clocks:
    """Those of one host's agent and rank, through a preload. The TSC is out of its reach."""

    def __init__(self, hosts, host):
        self.offsets_ns = shared(Path(host.name), ctypes.c_int64 * 2)
        self._moved = f'LD_PRELOAD="{PROGRAMS}/libfault_clock.so:$LD_PRELOAD" exec env'
        self._moved += f' CLOCK_OFFSETS={shlex.quote(str(Path.cwd()))}/"$(hostname)"'
        agent, stand_in = PREFIX / "lib/rankwatch/rankwatch-agent", Path("stand-in").resolve()
        real = Path(shutil.copy(agent, ".")).resolve()
        stand_in.write_text(f"#!/bin/sh\n{self._moved} {shlex.quote(str(real))}\n")
        stand_in.chmod(0o755)
        hosts.cover(host, agent, stand_in)

    def launch(self, mpirun, program):
        return [*mpirun, "sh", "-c", f'{self._moved} "$@"', "sh", *program]


@THOROUGH
@pytest.mark.parametrize(("rank", "seconds"), [(1, 0.02), (1, -0.02), (2, 5), (0, 3600), (3, 3600)])
def test_a_monotonic_clock_that_jumps_is_told_and_blames_nobody(out, make_hosts, rank, seconds):
    hosts = make_hosts()
    clocks = Clocks(hosts, hosts[rank])
    with Trial(out, hosts=hosts, launch=clocks.launch) as trial:
        trial.begin()
        trial.advance(seconds=3)
        clocks.offsets_ns[0] = int(seconds * SECOND_NS)
        trial.advance(seconds=OUTAGE_S)
        done = trial.check(gaps={"clock_jump"}, may={"lost_events"})
    assert hosts[rank].name in done.gap("clock_jump")["description"]
    assert done.calls("allreduce") > 0.8 * trial.rows[0].steps
    assert done.report["job"]["steps"] > 0.8 * trial.rows[0].steps
    assert done.report["attempts"][0]["duration_s"] < 1.1 * done.report["job"]["duration_s"]


@THOROUGH
def test_a_paused_host_whose_clock_stands_still_blames_no_other(out, make_hosts):
    """As a virtual machine's does, while it is moved."""
    hosts = make_hosts()
    clocks = Clocks(hosts, hosts[1])
    with Trial(out, hosts=hosts, launch=clocks.launch) as trial:
        trial.begin()
        trial.advance(seconds=3)
        with frozen(trial.agent(1), trial.rows[1].pid):
            time.sleep(1.6)
            clocks.offsets_ns[0] = int(-1.5 * SECOND_NS)
        trial.advance(seconds=OUTAGE_S)
        done = trial.check(gaps={"clock_jump"}, may={"lost_events"}, suspects=[1])
    assert done.calls("allreduce") > 0.8 * trial.rows[0].steps


@THOROUGH
def test_the_wall_clock_counts_for_nothing(out, make_hosts):
    hosts = make_hosts()
    clocks = Clocks(hosts, hosts[1])
    with Trial(out, hosts=hosts, launch=clocks.launch) as trial:
        trial.begin()
        for seconds in (86400, -86400):
            clocks.offsets_ns[1] = seconds * SECOND_NS
            trial.advance(seconds=2)
        done = trial.check()
    assert done.calls("allreduce") == trial.rows[0].steps
