"""Sweeps of test hosts, over mpirun."""

import os
import subprocess
from pathlib import Path

import pytest

from network import JOB_SUBNET
from product import PREFIX
from sweeps import blamed, fault, on_host, probes, sweep_hosts

ONLY_NETWORK = ["--skip", "compute,memory,disk"]


@pytest.mark.slow
def test_the_throttled_host_is_named(out, make_hosts):
    hosts = make_hosts()
    hosts.throttle(hosts[2], "50mbit")
    done = sweep_hosts(hosts, out, options=ONLY_NETWORK, ranks_per_host=2)
    assert (done.status, blamed(done)) == (1, [("node3", "network")]), done.stdout
    assert probes(done)["node3"]["send_gb_s"] < 0.05 / 8 * 1.5


@pytest.mark.thorough
def test_a_sound_cluster_passes_ten_times_in_ten(out, make_hosts):
    hosts = make_hosts()
    for _ in range(10):
        done = sweep_hosts(hosts, out, options=["--state", "state"])
        assert (done.status, done.report["verdict"]) == (0, "healthy"), done.stdout


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("count", "faults"),
    [
        (3, {0: "downlink"}),
        (5, {4: "uplink"}),
        (4, {0: "host", 3: "downlink"}),
        (4, {1: "policed"}),
        (4, {1: "burst"}),
        (2, {}),
    ],
)
def test_links(out, make_hosts, count, faults):
    hosts = make_hosts(count)
    for index, where in faults.items():
        if where == "policed":
            hosts.police(hosts[index], 10)
        elif where == "burst":
            hosts.throttle(hosts[index], burst="4mb")
        else:
            hosts.throttle(hosts[index], where=where)
    if not faults:
        hosts.throttle(hosts[0])
    done = sweep_hosts(hosts, out, options=ONLY_NETWORK)
    assert blamed(done) == [(hosts[index].name, "network") for index in faults], done.stdout
    assert done.report["verdict"] == ("findings" if faults else "insufficient_data")


@pytest.mark.thorough
def test_the_jobs_network_is_measured_unless_another_is_chosen(out, make_hosts):
    hosts = make_hosts(3, job_network=True, second_network="silent")
    hosts.throttle(hosts[1])
    done = sweep_hosts(hosts, out, options=ONLY_NETWORK)
    assert (blamed(done), done.report["sweep"]["network"]) == ([("node2", "network")], JOB_SUBNET)
    done = sweep_hosts(hosts, out, options=[*ONLY_NETWORK, "--network", "eth0"])
    assert done.report["verdict"] == "healthy", done.stdout


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        (fault("node2", "probe_dies"), "exited"),
        (fault("node2", "probe_freezes"), "stopped"),
        (on_host("node2", "exit 1"), "absent"),
        (on_host("node2", "sleep 100"), "absent"),
    ],
    ids=["dies", "freezes", "exits", "stalls"],
)
def test_a_lost_probe_names_its_host_and_the_rest_go_on(out, make_hosts, setup, cause):
    done = sweep_hosts(make_hosts(), out, setup, ["--skip", "memory"])
    assert (done.status, blamed(done)) == (1, [("node2", cause)]), done.stdout
    assert [host["status"] for host in probes(done).values()].count("healthy") == 3


@pytest.mark.thorough
def test_hosts_without_the_install_or_a_way_back_are_named(out, make_hosts):
    hosts = make_hosts(5)
    hosts.hide(hosts[0], PREFIX)
    hosts.block(hosts[3], 7471)
    done = sweep_hosts(hosts, out, options=[*ONLY_NETWORK, "--port", "7471"])
    assert blamed(done) == [("node1", "absent"), ("node4", "network")], done.stdout


@pytest.mark.thorough
def test_a_host_whose_login_hangs_is_named(out, make_hosts):
    hosts = make_hosts()
    Path(hosts.ssh).with_name("node3").joinpath("login").write_text("#!/bin/sh\nexec sleep 100\n")
    done = sweep_hosts(hosts, out, options=["--timeout", "12"])
    assert (done.status, blamed(done)) == (1, [("node3", "absent")]), done.stdout


@pytest.mark.thorough
def test_a_busy_loop_on_a_ranks_core_is_no_fault(out, make_hosts):
    core = min(os.sched_getaffinity(0))
    loop = ["taskset", "-c", str(core), "timeout", "30", "sh", "-c", "while :; do :; done"]
    with subprocess.Popen(loop) as rival:
        setup = on_host("node2", f'set -- taskset -c {core} "$@"')
        done = sweep_hosts(make_hosts(), out, setup)
        rival.terminate()
    assert done.report["verdict"] == "healthy", done.stdout
