"""Sweeps, run as a user runs them."""

import json

from product import BUILD, LENIENT, RANKWATCH, Run, call
from schema import violations

FAULTS = BUILD / "tests/integration/sweep/libsweep_faults.so"

# Like srun with no PMI: it gives each task Slurm's variables, and no more. `setup` is shell code.
LOCAL_SCRIPT = """
rank=0
while [ $rank -lt {count} ]; do
    (
        export SLURM_PROCID=$rank SLURM_NTASKS={count} SLURM_NNODES={count}
        export SLURM_NODELIST='n[0-{last}]' RANKWATCH_HOST=n$rank
        {setup}
        exec "$@"
    ) &
    rank=$((rank + 1))
done
wait
"""


def local_hosts(count, setup=""):
    """A launcher of the hosts n0, n1 and so on, which are processes on loopback."""
    return ["sh", "-c", LOCAL_SCRIPT.format(count=count, last=count - 1, setup=setup), "launcher"]


def on_host(name, code):
    return f'if [ "${{RANKWATCH_HOST:-$(hostname)}}" = {name} ]; then {code}; fi'


def fault(name, kind):
    return on_host(name, f"export LD_PRELOAD={FAULTS} SWEEP_FAULT={kind}")


def sweep_argv(folder, launcher, options=()):
    lenient = [] if launcher[0] == "sh" else LENIENT
    return [RANKWATCH, "health", "-o", folder, *options, "--", *lenient, *launcher]


def sweep(folder, launcher, options=(), prefix=()):
    done = call(*prefix, *sweep_argv(folder, launcher, options))
    return Run(folder, done.returncode, done.stdout, done.stderr)


def sweep_hosts(hosts, folder, setup=None, options=(), **layout):
    """Over mpirun. It leaves no process, and its report keeps to the schema."""
    wrapper = ["sh", "-c", f'{setup}; exec "$@"', "wrapper"] if setup else []
    launcher = ["mpirun", *hosts.mpirun_args(**layout), *wrapper]
    done = sweep(folder, launcher, options, hosts.in_hub())
    assert hosts.pids() == []
    assert violations(json.loads((folder / "report.json").read_text())) == []
    return done


def blamed(done):
    return sorted((host, f["cause"]) for f in done.findings for host in f["hosts"])


def probes(done):
    return {host["name"]: host["probes"] for host in done.report["hosts"]}
