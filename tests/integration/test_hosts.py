"""Jobs across four hosts whose clocks are 1,000 s apart."""

import os
import shutil
from pathlib import Path

import pytest

from links import LinkJob, Throttle
from network import SECOND_ADDRESS
from product import PREFIX, Started, result_line, run, wait_until, workload

SHORT = workload(steps=12, ms=5)


def run_on(hosts, out, job, options=(), **layout):
    launcher = ["mpirun", *hosts.mpirun_args(**layout)]
    done = run(out, [*launcher, *job], options, prefix=hosts.in_hub())
    wait_until(lambda: hosts.pids() == [])
    return done


def assert_all_seen(done, ranks=4):
    assert (done.status, done.stdout, done.warnings) == (0, result_line(ranks, 12), [])
    assert done.report["job"]["ranks_seen"] == ranks
    assert done.calls("allreduce") == 12


def clock_errors(done, hosts):
    """Each host's true error and its stated bound, in ns."""
    assert [host["name"] for host in done.report["hosts"]] == [host.name for host in hosts]
    return [
        (abs(told["clock"]["offset_ns"] - host.offset_ns), told["clock"]["error_bound_ns"])
        for told, host in zip(done.report["hosts"], hosts, strict=True)
    ]


@pytest.mark.slow
def test_clocks_are_within_their_bounds_and_the_slow_rank_is_named(out, make_hosts):
    hosts = make_hosts()
    done = run_on(hosts, out, workload(slow=5, steps=80, ms=30), ranks_per_host=2)
    assert done.faults == [("straggler", [5])]
    assert done.report["findings"][0]["hosts"] == ["node3"]
    assert all(error <= bound for error, bound in clock_errors(done, hosts))


@pytest.mark.thorough
def test_clocks_are_tight_in_a_quiet_moment(out, make_hosts):
    hosts = make_hosts()
    runs = (run_on(hosts, out, workload(steps=80, ms=30)) for _ in range(8))
    assert any(
        all(error <= 10_000 and bound <= 200_000 for error, bound in clock_errors(done, hosts))
        for done in runs
    )


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["allreduce", "overlapped"])
def test_a_throttled_link_is_named_with_no_straggler(out, make_hosts, pattern):
    hosts = make_hosts()
    hosts.throttle(hosts[1])
    done = run_on(hosts, out, workload(pattern=pattern, bytes=1 << 20, steps=25))
    assert done.faults == [("slow_link", [1]), ("network_bound", [])]
    slow_link, network_bound = done.findings
    assert (slow_link["hosts"], slow_link["location"]) == (["node2"], "eth0")
    assert "eth0 of node2 limits it to 200 Mbit/s" in slow_link["description"]
    assert network_bound["cause"] == "bandwidth"


def named_links(done):
    assert all(kind in ("slow_link", "network_bound") for kind, _ in done.faults)
    links = [finding for finding in done.findings if finding["kind"] == "slow_link"]
    return [(finding["hosts"], finding.get("location")) for finding in links]


MEGABYTE = {"bytes": 1 << 20, "steps": 35}


@pytest.mark.slow
def test_a_throttle_in_the_switch_of_the_jobs_own_network_is_named(out, make_hosts):
    throttles = [Throttle(2, 200, "uplink"), Throttle(0, 2, interface="eth0")]
    done = LinkJob(MEGABYTE, throttles).run(make_hosts(job_network=True), out)
    assert named_links(done) == [(["node3"], "eth1")]
    uses = {
        interface["name"]: (interface["carries_job"], interface["carries_agent"])
        for interface in done.report["hosts"][0]["network"]["interfaces"]
    }
    assert uses == {"eth0": (False, True), "eth1": (True, False)}


@pytest.mark.thorough
@pytest.mark.parametrize("where", ["uplink", "downlink"])
def test_the_coordinators_own_host_is_named(out, make_hosts, where):
    done = LinkJob(MEGABYTE, [Throttle(0, 200, where)], coordinator=0).run(make_hosts(), out)
    assert named_links(done) == [(["node1"], "eth0")]


@pytest.mark.thorough
def test_a_host_is_named_from_when_it_is_throttled(out, make_hosts):
    settings = {**MEGABYTE, "steps": 60}
    job = LinkJob(settings, [Throttle(0, 200)], onset=25, ranks_per_host=2)
    done = job.run(make_hosts(), out)
    assert named_links(done) == [(["node1"], "eth0")]
    assert done.findings[0]["ranks"] == [0, 1]
    assert 22 <= done.findings[0]["first_step"] <= 30
    assert done.findings[0]["metrics"]["transfer_ratio"] > 1.5


@pytest.mark.thorough
def test_a_ring_on_its_own_network_cannot_tell_the_two_ends_apart(out, make_hosts):
    job = LinkJob(MEGABYTE, [Throttle(1, 200, "uplink")], ring=True)
    done = job.run(make_hosts(job_network=True), out)
    assert named_links(done) == [([], None)]
    assert "Between node2 and node3" in done.findings[0]["description"]


@pytest.mark.thorough
@pytest.mark.parametrize("where", ["host", "downlink"])
def test_equally_slow_links_name_no_host(out, make_hosts, where):
    done = LinkJob(MEGABYTE, [Throttle(i, 300, where) for i in range(4)]).run(make_hosts(), out)
    assert done.faults == [("network_bound", [])]
    assert done.gap("slow_link_unknown")


@pytest.mark.parametrize("shell", ["sh", "bash", "tcsh"])
def test_the_launch_survives_each_login_shell_and_a_tree(out, make_hosts, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    assert_all_seen(run_on(make_hosts(shell=shell), out, SHORT, tree_spawn=True))


def test_hosts_need_not_see_the_output_folder(out, make_hosts):
    hosts = make_hosts()
    out.mkdir()
    for host in hosts:
        hosts.hide(host, out)
    # A sanitized wrapper must be told that the preload comes before its runtime.
    asan = f"ASAN_OPTIONS=verify_asan_link_order=0:{os.environ['ASAN_OPTIONS']}"
    assert_all_seen(run_on(hosts, out, ["-x", asan, "-x", "LD_PRELOAD=libanl.so.1", *SHORT]))


@pytest.mark.parametrize("second", ["unrouted", "silent"])
def test_hosts_find_the_network_that_works(out, make_hosts, second):
    assert_all_seen(run_on(make_hosts(second_network=second), out, SHORT))


def test_a_host_without_the_install_runs_its_ranks_with_one_warning(out, make_hosts):
    hosts = make_hosts()
    hosts.hide(hosts[0], PREFIX)
    hosts.hide(hosts[2], PREFIX)
    # Rank 0 also shows that its input and arguments are intact.
    rank = ["sh", "-c", '[ "$OMPI_COMM_WORLD_RANK" != 0 ] || echo "$(cat)/$0/"; exec "$@"', "a  *"]
    launcher = ["mpirun", *hosts.mpirun_args(2)]
    done = run(out, [*launcher, *rank, *SHORT], prefix=hosts.in_hub(), input="typed")
    assert (done.status, done.stdout) == (0, "typed/a  */\n" + result_line(8, 12))
    (warning,) = done.warnings
    assert "ranks 0-1,4-5" in warning
    assert str(PREFIX) in warning
    assert done.gap("missing_ranks")["limits_verdict"]


def test_a_firewalled_host_runs_its_ranks_with_one_warning(out, make_hosts):
    hosts = make_hosts()
    hosts.block(hosts[3], 7100)
    done = run_on(hosts, out, SHORT, ["--address", "br0", "--port", "7100"])
    assert (done.status, done.stdout) == (0, result_line(4, 12))
    (warning,) = done.warnings
    assert "rank 3 " in warning
    assert f"{hosts.hub.address}:7100" in warning


def test_a_coordinator_that_no_host_reaches_gives_one_warning(out, make_hosts):
    done = run_on(make_hosts(second_network="silent"), out, SHORT, ["--address", SECOND_ADDRESS])
    assert (done.status, done.stdout) == (0, result_line(4, 12))
    assert len(done.warnings) == 1


def test_the_key_is_on_no_command_line(out, make_hosts):
    hosts = make_hosts(2)
    stop = Path("stop").resolve()
    job = ["mpirun", *hosts.mpirun_args(), *workload(steps=3000, announce_step=1, stop_file=stop)]
    with Started(out, job, ["--key-file", "key"], prefix=hosts.in_hub()) as started:
        started.await_output("at step 1")
        lines = b"".join(Path(f"/proc/{pid}/cmdline").read_bytes() for pid in hosts.pids())
        stop.touch()
        started.finish()
    assert b"rankwatch-agent" in lines
    assert Path("key").read_bytes().strip()[-64:] not in lines
