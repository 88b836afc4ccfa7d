"""The package's units, under a real systemd that is process 1 of a container on a test host."""

import json
import os
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from images import check
from product import call, processes, wait_until
from site_parts import DEMO_OPTIONS, DEPLOY, SHARED_PARTS, Http, background, blamed
from slurm import SYSTEM_PATH, USER

# What systemd and the units need to set up their sandboxes. Nothing here reaches the kernel's
# settings, modules or clock.
CAPABILITIES = "CHOWN DAC_OVERRIDE FOWNER KILL NET_ADMIN SETGID SETPCAP SETUID SYS_ADMIN SYS_CHROOT"


@pytest.mark.parametrize("unit", sorted(DEPLOY.glob("systemd/*.service")), ids=lambda p: p.stem)
def test_systemd_rates_the_unit_as_hardened(unit):
    check("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit)


@contextmanager
def own_cgroup(name):
    mounts = check("findmnt", "--noheadings", "--types=cgroup2", "--output=TARGET").split()
    if not mounts or not os.access(mounts[0], os.W_OK):
        pytest.skip("systemd needs a control group of version 2, and none can be made here")
    own = re.search(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.M)[1]
    group = Path(mounts[0], own, name)
    group.mkdir()
    try:
        yield group
    finally:
        wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text())
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)


@contextmanager
def booted(container, hosts, public, log):
    """Gives a function that runs a command in the container, in the hub, and returns its stdout."""
    (container.root / "etc/systemd/system/test.target").write_text(
        "[Unit]\nWants=sysinit.target\nAfter=sysinit.target\n"
    )
    options = ["--unshare-cgroup", "--cap-drop", "ALL", "--tmpfs", "/run"]
    options += ["--ro-bind", "/proc/sys", "/proc/sys"]
    options += [word for name in CAPABILITIES.split() for word in ("--cap-add", f"CAP_{name}")]
    init = container.command(
        *("sh", "-c", 'mount -t cgroup2 none /sys/fs/cgroup && exec "$@"', "sh"),
        *("/lib/systemd/systemd", "--unit=test.target"),
        variables={"container": "test"},
        mounts=[(public, public, True), ("/etc/hosts", "/etc/hosts", True)],
        options=options,
    )
    with own_cgroup(hosts.hub.namespace) as group:
        join = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
        with background([*join, *hosts.in_hub(), *init], log) as sandbox:

            def children():
                return [pid for pid, parent, _ in processes() if parent == sandbox.pid]

            wait_until(children)
            enter = ["nsenter", f"--target={children()[0]}", "--mount", "--pid", "--net", "--root"]
            wait_until(
                lambda: not call(*enter, "systemctl", "is-active", "test.target").returncode, 0.2
            )
            try:
                yield lambda *argv: check(*enter, *argv).strip()
            except BaseException:
                print(call(*enter, "journalctl", "--lines=60").stdout)
                raise


def test_the_units_serve_sweep_and_report(packaged, cluster, prefix, public, folder):
    web = Http(cluster.hosts.hub, "http://127.0.0.1:7471")
    # The nodes must know the sweep's user, and have the probe at the same path.
    check(*packaged.command("usermod", "--non-unique", f"--uid={USER.pw_uid}", "rankwatch"))
    override = packaged.root / "etc/systemd/system/rankwatch-sweep.service.d"
    override.mkdir()
    (override / "site.conf").write_text(
        f"[Service]\nEnvironment=PATH={prefix}/bin:{SYSTEM_PATH} SLURM_CONF={folder}/slurm.conf\n"
        f"Environment=RANKWATCH_SKIP={SHARED_PARTS}\n"
    )

    with booted(packaged, cluster.hosts, public, folder / "systemd.log") as shell:

        def show(unit, name):
            return shell("systemctl", "show", "--value", f"--property={name}", f"rankwatch-{unit}")

        shell(
            "systemd-analyze", "verify", "--man=no", *(p.name for p in DEPLOY.glob("systemd/*-*"))
        )
        units = ["rankwatch-serve", "rankwatch-report.timer", "rankwatch-sweep.timer"]
        shell("systemctl", "enable", "--now", *units)
        assert web.get("/healthz")
        status = shell("cat", f"/proc/{show('serve', 'MainPID')}/status")
        assert {"Seccomp:\t2", "CapBnd:\t0000000000000000"} <= set(status.splitlines())

        key = cluster.home / "client.key"
        key.write_bytes((packaged.root / "var/lib/rankwatch/keys/client.key").read_bytes())
        job_id = cluster.submit(
            *("--nodes=4", prefix / "share/rankwatch/deploy/slurm/job.sbatch", "train_mlp"),
            *(*DEMO_OPTIONS, "--steps=300"),
            RANKWATCH_COORDINATOR="hub:7470",
            RANKWATCH_KEY_FILE=key,
        )
        wait_until(lambda: web.json("/jobs.json").get("jobs"), 0.5)
        shell("systemctl", "kill", "--signal=KILL", "rankwatch-serve")
        assert cluster.finish(job_id).state == "COMPLETED"
        assert show("serve", "NRestarts") == "1"
        (report,) = web.finished_jobs(1)
        assert blamed(report) == [([2], ["node3"])]

        results = packaged.root / "var/lib/rankwatch-report"
        shell("systemctl", "start", "rankwatch-report")
        assert (results / "exclude.txt").read_text() == "\n"

        cluster.hosts.throttle(cluster.hosts[0], "50mbit")
        for _ in range(2):
            shell("systemctl", "start", "rankwatch-sweep")
        shell("sh", "-c", "! systemctl start rankwatch-report")
        assert show("report", "ExecMainStatus") == "1"
        as_anyone = ["setpriv", "--reuid=1", "--regid=1", "--clear-groups"]
        assert shell(*as_anyone, "cat", "/var/lib/rankwatch-report/exclude.txt") == "node1"
        report = json.loads((results / "report.json").read_text())
        assert [(f["hosts"], f["cause"]) for f in report["findings"]] == [(["node1"], "network")]

        shell("systemctl", "stop", "rankwatch-serve")
        assert show("serve", "Result") == "success"
