"""Several hosts on one machine, for tests of what crosses a network.

A hub namespace holds a bridge, and each host is a namespace with a veth to it. None has a route to
anywhere else, so no packet can leave. Run the launcher in the hub:

    @pytest.mark.skipif(bool(skip_reason()), reason=str(skip_reason()))
    def test_launch():
        with Hosts(4) as hosts:
            subprocess.run([*hosts.in_hub(), "mpirun", *hosts.mpirun_args(), "hostname"])
            assert hosts.pids() == []

Each host has its own name, address, CLOCK_MONOTONIC, home, TMPDIR and /dev/shm. The TSC, the wall
clock, the boot id, process ids and all other files are shared.
"""

import contextlib
import functools
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

SUBNET = "10.77.0.0/24"
SECOND_SUBNET = "10.78.0.0/24"
SECOND_ADDRESS = "10.78.0.1"
JOB_SUBNET = "10.79.0.0/24"

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SCRIPTS = Path(__file__).with_name("hosts.d")
_SECOND_NS = 1_000_000_000
_KILL_TIMEOUT_S = 10


class HostsError(RuntimeError):
    """The test hosts could not be made, changed or removed."""


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    namespace: str
    offset_ns: int  # the truth: this host's CLOCK_MONOTONIC minus the hub's


@functools.cache
def skip_reason() -> str | None:
    """Why this machine cannot make test hosts, or None if it can."""
    if os.geteuid() != 0:
        return "test hosts need root, to make network namespaces"
    try:
        with Hosts(1) as hosts:
            _run(*hosts.on(hosts[0], ["true"]))
    except (HostsError, OSError) as error:
        return f"test hosts cannot be made here: {error}"
    return None


class Hosts(Sequence[Host]):
    """The hosts node1 to nodeN and their hub, which exist inside a `with` block.

    Host i, from 1, has a clock i * `clock_step_s` ahead of the hub's. `shell` is their login shell,
    and `environment` is added to each login's. With `second_network`, the hub's first interface has
    SECOND_ADDRESS, to which the hosts have no route ("unrouted") or which never answers them
    ("silent"). With `job_network`, each host also has an eth1 on a bridge of its own, which carries
    MPI's data and does not reach the hub. Several instances may exist at once.
    """

    def __init__(
        self,
        count: int = 4,
        *,
        clock_step_s: int = 1000,
        shell: str = "sh",
        environment: Mapping[str, str] | None = None,
        second_network: Literal["unrouted", "silent"] | None = None,
        job_network: bool = False,
    ) -> None:
        if not 1 <= count <= 240:
            raise ValueError("the subnet has room for 1 to 240 hosts")
        if second_network not in (None, "unrouted", "silent"):
            raise ValueError(f"a second network is 'unrouted' or 'silent', not {second_network!r}")
        self._run_id = f"rw{secrets.token_hex(4)}"
        self._shell = _program(shell)
        self._environment = dict(environment or {})
        self._second_network = second_network
        self._job_network = job_network
        self.job_interface = "eth1" if job_network else "eth0"
        self._state = Path(tempfile.gettempdir(), self._run_id)
        self._namespaces: list[str] = []
        self._undo = contextlib.ExitStack()
        self.hub = Host("hub", "10.77.0.1", f"{self._run_id}-hub", 0)
        self._hosts = [
            Host(
                f"node{i}",
                f"10.77.0.{10 + i}",
                f"{self._run_id}-node{i}",
                i * clock_step_s * _SECOND_NS,
            )
            for i in range(1, count + 1)
        ]

    def __len__(self) -> int:
        return len(self._hosts)

    def __getitem__(self, index):
        return self._hosts[index]

    def __enter__(self) -> "Hosts":
        try:
            self._make_files()
            self._make_hub()
            for host in self:
                self._make_host(host)
            if self._second_network == "silent":
                self._silence_second_network()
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

    # Running commands

    @property
    def ssh(self) -> str:
        """The stand-in for ssh, which takes a host's name or address.

        It is also first on PATH in the hub and on the hosts: Open MPI asks for the login shell by
        running plain `ssh`, whatever agent it was given.
        """
        return str(self._state / "ssh")

    def in_hub(self) -> list[str]:
        """An argv prefix. The command keeps its process id, working folder and variables."""
        return self.inside(self.hub)

    def inside(self, host: Host) -> list[str]:
        """The same for any host, as for a launcher beside ranks. It has the hub's clock."""
        enter = [str(self._state / "enter"), host.name]
        unshare = [_program("unshare"), "--uts", "--mount"]
        return [_program("ip"), "netns", "exec", host.namespace, *unshare, *enter]

    def on(self, host: Host, argv: Sequence[str | os.PathLike[str]]) -> list[str]:
        """The whole argv that runs `argv` on `host`, in a login of its own."""
        return [self.ssh, host.name, shlex.join(map(os.fspath, argv))]

    def mpirun_args(self, ranks_per_host: int = 1, *, tree_spawn: bool = False) -> list[str]:
        """Open MPI's options, -np included, to fill the hosts in order. No rank is in the hub.

        With `tree_spawn`, each host's daemon starts up to two others, as on a large cluster.
        """
        parameters = {
            "plm_rsh_agent": self.ssh,
            "pml": "ob1",
            "btl": "self,vader,tcp",
            "btl_tcp_if_include": JOB_SUBNET if self._job_network else SUBNET,
            "oob_tcp_if_include": SUBNET,
            "mpi_yield_when_idle": "1",
        }
        if tree_spawn:
            parameters["routed_radix"] = "2"
        else:
            parameters["plm_rsh_no_tree_spawn"] = "1"
        if self._shell.endswith("csh"):
            parameters["plm_rsh_assume_same_shell"] = "0"
        return [
            *("--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
            *(word for name, value in parameters.items() for word in ("--mca", name, value)),
            *("--host", ",".join(f"{host.name}:{ranks_per_host}" for host in self)),
            *("-np", str(len(self) * ranks_per_host)),
        ]

    def pids(self, host: Host | None = None) -> list[int]:
        """The live processes on `host`, or else on all hosts and the hub."""
        namespaces = [host.namespace] if host else self._namespaces
        return sorted(
            int(pid) for name in namespaces for pid in _run("ip", "netns", "pids", name).split()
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
        _run("tc", "-n", owner.namespace, "qdisc", "replace", "dev", device, "root", *limit)
        if where == "uplink":
            redirect = f"u32 match u32 0 0 action mirred egress redirect dev {device}"
            script = f"qdisc add dev {port} ingress\nfilter add dev {port} ingress {redirect}\n"
            _run("tc", "-n", self.hub.namespace, "-batch", "-", stdin=script)

    def set_congestion_control(self, name: str) -> None:
        """For the job's later connections, on all hosts."""
        subnet = JOB_SUBNET if self._job_network else SUBNET
        for host in self:
            _ip(host, f"route replace {subnet} dev {self.job_interface} congctl {name}")

    def police(self, host: Host, megabytes_per_s: int) -> None:
        """Drops what `host` receives over the job's network beyond this rate, with no queue."""
        limit = f"limit rate over {megabytes_per_s} mbytes/second"
        _drop(host, f"iifname {self.job_interface} {limit}", table="policed")

    def unthrottle(self, host: Host) -> None:
        """Lifts a throttle of the job's link whose queue is in the host."""
        _run("tc", "-n", host.namespace, "qdisc", "del", "dev", self.job_interface, "root")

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

    def hide(self, host: Host, path: str | os.PathLike[str]) -> None:
        """Makes later logins to `host` each see an empty tmpfs in place of the folder `path`."""
        folder = Path(path).resolve()
        if not folder.is_dir():
            raise ValueError(f"{folder} is no folder; make it first, or hide its parent")
        if self._state.resolve().is_relative_to(folder):
            raise ValueError(f"{folder} holds the test hosts' own files")
        with (self._state / host.name / "hidden").open("a") as hidden:
            print(folder, file=hidden)

    def cover(self, host: Host, file: Path, stand_in: Path) -> None:
        """Makes later logins to `host` see `stand_in` in place of `file`."""
        with (self._state / host.name / "covered").open("a") as covered:
            print(stand_in.resolve(), file.resolve(), sep="\n", file=covered)

    # Making and removing

    def _make_files(self) -> None:
        shm = Path("/dev/shm", self._run_id)
        for folder in (self._state, shm):
            folder.mkdir(mode=0o700)
            self._undo.callback(shutil.rmtree, folder)
        for script in _SCRIPTS.iterdir():
            _write_script(self._state / script.name, script.read_text())

        everyone = [self.hub, *self]
        names = "".join(f"{host.address} {host.name}\n" for host in everyone)
        (self._state / "etc-hosts").write_text(f"127.0.0.1 localhost\n{names}")
        for host in everyone:
            home = self._state / host.name
            (home / "tmp").mkdir(parents=True)
            (home / "hidden").touch()
            (home / "covered").touch()
            (shm / host.name).mkdir()
            (home / "shm").symlink_to(shm / host.name)
            (self._state / host.address).symlink_to(host.name)
        for host in self:
            _write_script(self._state / host.name / "login", self._login_script(host))

    def _login_script(self, host: Host) -> str:
        home = self._state / host.name
        environment = {
            "HOME": home,
            "LOGNAME": "root",
            "PATH": f"{self._state}:{_PATH}",
            "SHELL": self._shell,
            "TMPDIR": home / "tmp",
            "USER": "root",
            **self._environment,
        }
        # The kernel counts an offset from the machine's clock, which the hub's may not be.
        offset_s = _own_clock_offset_s() + host.offset_ns // _SECOND_NS
        argv = [
            # A login made from another host must not inherit what is hidden from that one.
            *("nsenter", f"--target={os.getpid()}", "--mount", "--root", "--wd"),
            *("ip", "netns", "exec", host.namespace),
            *("unshare", "--uts", "--mount", "--time", f"--monotonic={offset_s}"),
            *("--fork", "--kill-child", str(self._state / "enter"), host.name),
            *("env", "-i", f"--chdir={home}", *(f"{k}={v}" for k, v in environment.items())),
            *(self._shell, "-c"),
        ]
        return f'#!/bin/sh\nexport PATH={_PATH}\nexec {shlex.join(argv)} "$1"\n'

    def _make_namespace(self, host: Host) -> None:
        _run("ip", "netns", "add", host.namespace)
        self._namespaces.append(host.namespace)
        self._undo.callback(_run, "ip", "netns", "delete", host.namespace)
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


def _own_clock_offset_s() -> int:
    clock, seconds, nanoseconds = Path("/proc/self/timens_offsets").read_text().split()[:3]
    if clock not in ("monotonic", "1") or int(nanoseconds):
        raise HostsError("this process's own clock is not offset by whole seconds")
    return int(seconds)


def _write_script(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o700)


def _program(name: str) -> str:
    path = shutil.which(name, path=_PATH)
    if not path:
        raise HostsError(f"{name} is not installed")
    return path


def _run(*argv: str, stdin: str = "") -> str:
    done = subprocess.run(
        argv, input=stdin, capture_output=True, text=True, env={"PATH": _PATH}, timeout=30
    )
    if done.returncode:
        raise HostsError(f"{shlex.join(argv)}: {done.stderr.strip()}")
    return done.stdout


def _ip(host: Host, *commands: str) -> None:
    _run("ip", "-n", host.namespace, "-batch", "-", stdin="\n".join(commands) + "\n")


def _nft(host: Host, script: str) -> None:
    _run("ip", "netns", "exec", host.namespace, "nft", "-f", "-", stdin=script + "\n")


def _drop(host: Host, match: str, *, hook: str = "input", table: str = "blocked") -> None:
    _nft(
        host,
        f"add table inet {table}\n"
        f"add chain inet {table} {hook} {{ type filter hook {hook} priority 0; }}\n"
        f"add rule inet {table} {hook} {match} drop",
    )
