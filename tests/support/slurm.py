"""A real Slurm on the test hosts, with its own munge, config and folders.

The controller runs in the hub, and each host is a node. All its processes are in the hosts'
namespaces, which it closes when it ends. Jobs belong to USER, who is not root.
"""

import json
import os
import pwd
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from network import SUBNET
from product import call, wait_until

USER = pwd.getpwnam("nobody")
AS_USER = ["setpriv", f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups"]
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
JOB_TIMEOUT_S = 300  # PyTorch is slow to start on a busy machine

# Most sites track a step by its control group, and so kill all that it started when it ends.
# With version 2 of control groups, Slurm would need systemd for that.
_FREEZER = Path("/sys/fs/cgroup/freezer")
TRACKS_BY_CGROUP = os.access(_FREEZER, os.W_OK)

# Joins the group whose list of processes is descriptor 0, and makes it the root of all groups.
_IN_OWN_CGROUP = """echo $$ >&0 && exec unshare --cgroup sh -ec '
mount -t tmpfs groups /sys/fs/cgroup
mkdir /sys/fs/cgroup/freezer
mount -t cgroup -o freezer none /sys/fs/cgroup/freezer
exec slurmd -D' </dev/null"""

_CONFIG = """\
ClusterName=test
SlurmctldHost={controller}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
TmpFS=/dev/shm
MailProg=/bin/true
ProctrackType=proctrack/{tracking}
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
NodeName={nodes} CPUs=8 RealMemory=4000
PartitionName=all Nodes=ALL Default=YES
"""


@dataclass
class Job:
    id: str
    state: str
    status: int
    output: str
    folder: Path  # where deploy/slurm's scripts put the report

    @property
    def report(self):
        assert (self.folder / "report.json").exists(), self.output
        return json.loads((self.folder / "report.json").read_text())


class Slurm:
    """With `single`, the one host is the controller too. `prefix` is first on the user's PATH."""

    def __init__(self, hosts, folder: Path, prefix: Path, single=False):
        self.hosts, self.folder = hosts, folder
        self.controller = hosts[0] if single else hosts.hub
        self.home = folder / "home"
        self.environment = {
            "HOME": str(self.home),
            "PATH": f"{prefix}/bin:{SYSTEM_PATH}",
            "SLURM_CONF": str(folder / "slurm.conf"),
            "TMPDIR": "/dev/shm",  # which each host has for itself, unlike /tmp
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": SUBNET,
            "OMPI_MCA_mpi_yield_when_idle": "1",
            "OMPI_MCA_hwloc_base_binding_policy": "none",
        }
        self._daemons, self._groups = [], []

    def __enter__(self):
        try:
            self._bring_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _bring_up(self):
        self.home.mkdir(parents=True)
        shutil.chown(self.home, USER.pw_uid, USER.pw_gid)
        nodes = ",".join(host.name for host in self.hosts)
        (self.folder / "slurm.conf").write_text(
            _CONFIG.format(
                controller=self.controller.name,
                folder=self.folder,
                nodes=nodes,
                tracking="cgroup" if TRACKS_BY_CGROUP else "linuxproc",
            )
        )
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        for host in {self.controller, *self.hosts}:
            call(*self.hosts.inside(host), "chmod", "1777", "/dev/shm", check=True)
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = [f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed")]
        socket = self.folder / "munge.socket"
        self._start(self.controller, "munged", "--foreground", f"--socket={socket}", *files)
        wait_until(socket.exists)
        self._start(self.controller, "slurmctld", "-D")
        for host in self.hosts:
            self._start_node(host)
        wait_until(lambda: self.idle_nodes() == len(self.hosts), every_s=0.2)

    def __exit__(self, *_):
        for daemon in reversed(self._daemons):
            daemon.kill()
            daemon.wait()
        self.hosts.close()
        for group in self._groups:
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)

    def _start_node(self, host):
        if not TRACKS_BY_CGROUP:
            self._start(host, "slurmd", "-D")
            return
        group = _FREEZER / host.namespace
        group.mkdir()
        self._groups.append(group)
        with (group / "cgroup.procs").open("w") as members:
            self._start(host, "sh", "-c", _IN_OWN_CGROUP, stdin=members)

    def _start(self, host, *argv, stdin=subprocess.DEVNULL):
        with (self.folder / f"{host.name}.log").open("a") as log:
            self._daemons.append(
                subprocess.Popen(
                    [*self.hosts.inside(host), *argv],
                    env={"PATH": SYSTEM_PATH, "SLURM_CONF": self.environment["SLURM_CONF"]},
                    stdin=stdin,
                    stdout=log,
                    stderr=log,
                )
            )

    def command(self, *argv, as_root=False, **variables):
        """The argv that runs a command in the user's home, on the controller's host."""
        settings = [f"{name}={value}" for name, value in {**self.environment, **variables}.items()]
        inside = [*self.hosts.inside(self.controller), *(() if as_root else AS_USER)]
        return [*inside, "env", "-i", f"--chdir={self.home}", *settings, *map(str, argv)]

    def call(self, *argv, **variables):
        return call(*self.command(*argv, **variables))

    def idle_nodes(self):
        return (
            self.call("sinfo", "--noheader", "--Node", "--format=%t").stdout.split().count("idle")
        )

    def submit(self, *argv, **variables):
        """Gives the job's id."""
        done = self.call("sbatch", "--parsable", "--output=%j.out", *argv, **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def describe(self, job_id):
        words = self.call("scontrol", "--oneliner", "show", "job", job_id).stdout.split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def output(self, job_id):
        path = self.home / f"{job_id}.out"
        return path.read_text() if path.exists() else ""

    def finish(self, job_id):
        busy = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")
        wait_until(lambda: self.describe(job_id)["JobState"] not in busy, 0.5, JOB_TIMEOUT_S)
        job = self.describe(job_id)
        status, folder = int(job["ExitCode"].split(":")[0]), self.home / f"rankwatch-{job_id}"
        return Job(job_id, job["JobState"], status, self.output(job_id), folder)

    def batch(self, *argv, **variables):
        return self.finish(self.submit(*argv, **variables))
