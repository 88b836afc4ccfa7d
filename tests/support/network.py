"""A network of namespaces on one machine, and the faults of its links.

A hub namespace holds a bridge, and each host is a namespace with a veth to it. None has a route to
anywhere else, so no packet can leave.
"""

import contextlib
import os
import secrets
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

SUBNET = "10.77.0.0/24"
SECOND_SUBNET = "10.78.0.0/24"
SECOND_ADDRESS = "10.78.0.1"
JOB_SUBNET = "10.79.0.0/24"

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SECOND_NS = 1_000_000_000

_CLOCK_STEP_NS = 1000 * SECOND_NS
_KILL_TIMEOUT_S = 10


class HostsError(RuntimeError):
    """The test hosts could not be made, changed or removed."""


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    namespace: str
    offset_ns: int  # the truth: this host's CLOCK_MONOTONIC minus the hub's


class Network(Sequence[Host]):
    """The hosts node1 to nodeN and their hub, which exist inside a `with` block.

    Host i, from 1, is to have a clock i * 1,000 s ahead of the hub's. With `second_network`, the
    hub's first interface has SECOND_ADDRESS, to which the hosts have no route ("unrouted") or which
    never answers them ("silent"). With `job_network`, each host also has an eth1 on a bridge of its
    own, which carries MPI's data and does not reach the hub. Several instances may exist at once.
    """

    def __init__(
        self, count: int, second_network: Literal["unrouted", "silent"] | None, job_network: bool
    ) -> None:
        if not 1 <= count <= 240:
            raise ValueError("the subnet has room for 1 to 240 hosts")
        if second_network not in (None, "unrouted", "silent"):
            raise ValueError(f"a second network is 'unrouted' or 'silent', not {second_network!r}")
        self._run_id = f"rw{secrets.token_hex(4)}"
        self._second_network = second_network
        self._job_network = job_network
        self.job_interface = "eth1" if job_network else "eth0"
        self.job_subnet = JOB_SUBNET if job_network else SUBNET
        self._namespaces: list[str] = []
        self._undo = contextlib.ExitStack()
        self.hub = Host("hub", "10.77.0.1", f"{self._run_id}-hub", 0)
        self._hosts = [
            Host(f"node{i}", f"10.77.0.{10 + i}", f"{self._run_id}-node{i}", i * _CLOCK_STEP_NS)
            for i in range(1, count + 1)
        ]

    def __len__(self) -> int:
        return len(self._hosts)

    def __getitem__(self, index):
        return self._hosts[index]

    def __enter__(self):
        try:
            self._make()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kills what still runs in these namespaces, and removes them and their files."""
        with self._undo:
            self._kill_all()
        self._namespaces.clear()

    def pids(self, host: Host | None = None) -> list[int]:
        """The live processes on `host`, or else on all hosts and the hub."""
        namespaces = [host.namespace] if host else self._namespaces
        return sorted(
            int(pid) for name in namespaces for pid in run_tool("ip", "netns", "pids", name).split()
        )

    # Faults

    def throttle(
        self,
        host: Host,
        rate: str = "200mbit",
        where: Literal["host", "uplink", "downlink"] = "host",
        *,
        interface: str | None = None,
        burst: str = "64kb",
    ) -> None:
        """Limits a link of `host`, by default the job's, to `rate` in tc's units.

        The queue is in the host and holds what it sends, or it is in the switch, where the host
        cannot see it, and holds what the host sends ("uplink") or receives ("downlink").
        """
        interface = interface or self.job_interface
        port = _port(host, interface)
        owner, device = (host, interface) if where == "host" else (self.hub, port)
        if where == "uplink":
            device = f"up-{port}"
            _ip(self.hub, f"link add {device} type ifb", f"link set {device} up")
        limit = ["tbf", "rate", rate, "burst", burst, "latency", "50ms"]
        run_tool("tc", "-n", owner.namespace, "qdisc", "replace", "dev", device, "root", *limit)
        if where == "uplink":
            redirect = f"u32 match u32 0 0 action mirred egress redirect dev {device}"
            script = f"qdisc add dev {port} ingress\nfilter add dev {port} ingress {redirect}\n"
            run_tool("tc", "-n", self.hub.namespace, "-batch", "-", stdin=script)

    def set_congestion_control(self, name: str) -> None:
        """For the job's later connections, on all hosts."""
        for host in self:
            _ip(host, f"route replace {self.job_subnet} dev {self.job_interface} congctl {name}")

    def police(self, host: Host, megabytes_per_s: int) -> None:
        """Drops what `host` receives over the job's network beyond this rate, with no queue."""
        limit = f"limit rate over {megabytes_per_s} mbytes/second"
        _drop(host, f"iifname {self.job_interface} {limit}", table="policed")

    def unthrottle(self, host: Host) -> None:
        """Lifts a throttle of the job's link whose queue is in the host."""
        run_tool("tc", "-n", host.namespace, "qdisc", "del", "dev", self.job_interface, "root")

    def block(self, host: Host, port: int, percent: int = 100) -> None:
        """Silently drops TCP to and from `port` on the link of `host`, open connections included.

        So `host` can neither reach that port elsewhere nor be reached on it. With `percent`, only
        that share of the packets is dropped, at random, as they arrive at either end.
        """
        if percent < 100:
            chance = f"numgen random mod 100 < {percent}"
            _drop(host, f"iifname != lo tcp sport {port} {chance}")
            _drop(self.hub, f"ip saddr {host.address} tcp dport {port} {chance}", table=host.name)
            return
        for end in ("sport", "dport"):
            _drop(host, f"iifname != lo tcp {end} {port}", hook="input")
            _drop(host, f"oifname != lo tcp {end} {port}", hook="output")

    def unblock(self, host: Host) -> None:
        """Lifts every block() of `host`."""
        _nft(host, "add table inet blocked; delete table inet blocked")
        _nft(self.hub, f"add table inet {host.name}; delete table inet {host.name}")

    # Making and removing

    def _make(self) -> None:
        self._make_hub()
        for host in self:
            self._make_host(host)
        if self._second_network == "silent":
            self._silence_second_network()

    def _make_namespace(self, host: Host) -> None:
        run_tool("ip", "netns", "add", host.namespace)
        self._namespaces.append(host.namespace)
        self._undo.callback(run_tool, "ip", "netns", "delete", host.namespace)
        _ip(host, "link set lo up")

    def _make_hub(self) -> None:
        self._make_namespace(self.hub)
        if self._second_network:
            # Made first, so that a program that takes the first address takes the wrong one.
            _ip(
                self.hub,
                "link add other0 type veth peer name other1",
                f"address add {SECOND_ADDRESS}/24 dev other0",
                "link set other0 up",
                "link set other1 up",
            )
        # Left alone, a bridge takes its ports' lowest MAC address, which changes as they are added.
        _ip(
            self.hub,
            "link add br0 address 02:00:00:00:00:01 type bridge",
            f"address add {self.hub.address}/24 dev br0",
            "link set br0 up",
            *(("link add br1 type bridge", "link set br1 up") if self._job_network else ()),
        )

    def _make_host(self, host: Host) -> None:
        self._make_namespace(host)
        self._connect(host, "eth0", "br0", host.address)
        if self._job_network:
            self._connect(host, "eth1", "br1", host.address.replace("10.77.", "10.79."))

    def _connect(self, host: Host, interface: str, bridge: str, address: str) -> None:
        port = _port(host, interface)
        _ip(
            self.hub,
            f"link add {port} type veth peer name {interface} netns {host.namespace}",
            f"link set {port} master {bridge} up",
        )
        _ip(host, f"address add {address}/24 dev {interface}", f"link set {interface} up")

    def _silence_second_network(self) -> None:
        _drop(self.hub, f"iifname br0 ip daddr {SECOND_SUBNET}", table="second")
        for host in self:
            _ip(host, f"route add {SECOND_SUBNET} via {self.hub.address}")

    def _kill_all(self) -> None:
        deadline = time.monotonic() + _KILL_TIMEOUT_S
        while pids := self.pids():
            if time.monotonic() > deadline:
                raise HostsError(f"processes {pids} outlived SIGKILL")
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    self._kill(pid)
            time.sleep(0.01)

    def _kill(self, pid: int) -> None:
        pidfd = os.pidfd_open(pid)
        try:
            # Asked again now that the process is pinned, as its id may have been reused.
            if pid in self.pids():
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
        finally:
            os.close(pidfd)


def _port(host: Host, interface: str) -> str:
    """The hub's end of a host's interface."""
    return host.name if interface == "eth0" else f"{host.name}-job"


def run_tool(*argv: str, stdin: str = "") -> str:
    done = subprocess.run(
        argv, input=stdin, capture_output=True, text=True, env={"PATH": PATH}, timeout=30
    )
    if done.returncode:
        raise HostsError(f"{shlex.join(argv)}: {done.stderr.strip()}")
    return done.stdout


def _ip(host: Host, *commands: str) -> None:
    run_tool("ip", "-n", host.namespace, "-batch", "-", stdin="\n".join(commands) + "\n")


def _nft(host: Host, script: str) -> None:
    run_tool("ip", "netns", "exec", host.namespace, "nft", "-f", "-", stdin=script + "\n")


def _drop(host: Host, match: str, *, hook: str = "input", table: str = "blocked") -> None:
    _nft(
        host,
        f"add table inet {table}\n"
        f"add chain inet {table} {hook} {{ type filter hook {hook} priority 0; }}\n"
        f"add rule inet {table} {hook} {match} drop",
    )
