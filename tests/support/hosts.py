"""Several hosts on one machine, for tests of what crosses a network.

They are the namespaces of network.py, with logins. Run the launcher in the hub:

    @pytest.mark.skipif(bool(skip_reason()), reason=str(skip_reason()))
    def test_launch():
        with Hosts(4) as hosts:
            subprocess.run([*hosts.in_hub(), "mpirun", *hosts.mpirun_args(), "hostname"])
            assert hosts.pids() == []

Each host has its own name, address, CLOCK_MONOTONIC, home, TMPDIR and /dev/shm. The TSC, the wall
clock, the boot id, process ids and all other files are shared.
"""

import functools
import os
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from network import PATH, SECOND_NS, SUBNET, Host, HostsError, Network, run_tool

_SCRIPTS = Path(__file__).with_name("hosts.d")


@functools.cache
def skip_reason() -> str | None:
    """Why this machine cannot make test hosts, or None if it can."""
    if os.geteuid() != 0:
        return "test hosts need root, to make network namespaces"
    try:
        with Hosts(1) as hosts:
            run_tool(*hosts.on(hosts[0], ["true"]))
    except (HostsError, OSError) as error:
        return f"test hosts cannot be made here: {error}"
    return None


class Hosts(Network):
    """A Network whose hosts can be logged in to.

    `shell` is their login shell, and `environment` is added to each login's.
    """

    def __init__(
        self,
        count: int = 4,
        *,
        shell: str = "sh",
        environment: Mapping[str, str] | None = None,
        second_network: Literal["unrouted", "silent"] | None = None,
        job_network: bool = False,
    ) -> None:
        super().__init__(count, second_network, job_network)
        self._shell = _program(shell)
        self._environment = dict(environment or {})
        self._state = Path(tempfile.gettempdir(), self._run_id)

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
            "btl_tcp_if_include": self.job_subnet,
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

    # Faults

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

    # Making

    def _make(self) -> None:
        self._make_files()
        super()._make()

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
            "PATH": f"{self._state}:{PATH}",
            "SHELL": self._shell,
            "TMPDIR": home / "tmp",
            "USER": "root",
            **self._environment,
        }
        # The kernel counts an offset from the machine's clock, which the hub's may not be.
        offset_s = _own_clock_offset_s() + host.offset_ns // SECOND_NS
        argv = [
            # A login made from another host must not inherit what is hidden from that one.
            *("nsenter", f"--target={os.getpid()}", "--mount", "--root", "--wd"),
            *("ip", "netns", "exec", host.namespace),
            *("unshare", "--uts", "--mount", "--time", f"--monotonic={offset_s}"),
            *("--fork", "--kill-child", str(self._state / "enter"), host.name),
            *("env", "-i", f"--chdir={home}", *(f"{k}={v}" for k, v in environment.items())),
            *(self._shell, "-c"),
        ]
        return f'#!/bin/sh\nexport PATH={PATH}\nexec {shlex.join(argv)} "$1"\n'


def _own_clock_offset_s() -> int:
    clock, seconds, nanoseconds = Path("/proc/self/timens_offsets").read_text().split()[:3]
    if clock not in ("monotonic", "1") or int(nanoseconds):
        raise HostsError("this process's own clock is not offset by whole seconds")
    return int(seconds)


def _write_script(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o700)


def _program(name: str) -> str:
    path = shutil.which(name, path=PATH)
    if not path:
        raise HostsError(f"{name} is not installed")
    return path
