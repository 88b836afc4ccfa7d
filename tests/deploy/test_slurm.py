"""deploy/slurm and the recipes of docs/launching.md, under a real Slurm."""

import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from product import result_line, wait_until
from pytorch import PYTHON
from site_parts import DEMO_OPTIONS, SHARED_PARTS, Http, background, blamed
from slurm import SYSTEM_PATH

TWO_NODES = ["--nodes=2", "--ntasks-per-node=2"]


@pytest.fixture
def scripts(prefix):
    return prefix / "share/rankwatch/deploy/slurm"


@contextmanager
def serving(slurm):
    """Gives the coordinator's pages, and the variables that send a job there."""
    web = Http(slurm.controller, "http://127.0.0.1:7471")
    with background(
        slurm.command("rankwatch", "serve", "--state=state"), slurm.folder / "serve.log"
    ):
        web.await_answer("/healthz")
        yield (
            web,
            {
                "RANKWATCH_COORDINATOR": f"{slurm.controller.name}:7470",
                "RANKWATCH_KEY_FILE": slurm.home / "state/keys/client.key",
            },
        )


def test_the_scripts_on_a_single_node(one_node, scripts):
    job = one_node.batch("--ntasks=4", scripts / "job.sbatch", "train_mlp", *DEMO_OPTIONS)
    assert job.state == "COMPLETED", job.output
    assert blamed(job.report) == [([2], ["node1"])]
    assert "rank 2 (node1) is a straggler" in job.output

    failed = one_node.batch("--ntasks=2", scripts / "job.sbatch", "workload", "steps=5", "status=3")
    assert (failed.state, failed.status) == ("FAILED", 3)
    assert one_node.batch(scripts / "job.sbatch").output.startswith("usage: ")

    sweep = one_node.batch(scripts / "sweep.sh", "--output=swept")
    assert sweep.state == "COMPLETED", sweep.output
    (host,) = json.loads((one_node.home / "swept/report.json").read_text())["hosts"]
    assert host["name"] == "node1"
    assert host["probes"]["memory_gb_s"] > 0


def test_srun_and_mpirun_reach_every_node(cluster, scripts):
    # With --export=NONE, srun passes no variable on unless it is told to.
    job = cluster.batch(
        *TWO_NODES, scripts / "job.sbatch", "train_mlp", *DEMO_OPTIONS, SLURM_EXPORT_ENV="NONE"
    )
    assert blamed(job.report) == [([2], ["node2"])]

    launch = f"mpirun train_mlp {' '.join(DEMO_OPTIONS)}"
    job = cluster.batch(*TWO_NODES, f"--wrap=rankwatch run -o rankwatch-$SLURM_JOB_ID -- {launch}")
    assert blamed(job.report) == [([2], ["node2"])]


def test_srun_without_exec_is_explained(cluster):
    done = cluster.call("rankwatch", "run", "--", "srun", "--mpi=pmix", *TWO_NODES, "workload")
    assert (done.returncode, done.stdout) == (0, result_line(4, 50))
    assert "srun needs `rankwatch exec --`" in done.stderr


def test_a_cancelled_job_leaves_its_report(cluster, scripts):
    workload = ["workload", "steps=5000", "slow=2", "factor=2", "announce_step=80"]
    job_id = cluster.submit(*TWO_NODES, scripts / "job.sbatch", *workload)
    wait_until(lambda: "at step 80" in cluster.output(job_id))
    cluster.call("scancel", job_id)
    job = cluster.finish(job_id)
    assert job.state == "CANCELLED"
    assert blamed(job.report) == [([2], ["node2"])]
    assert blamed(job.report, "rank_died") == []


def test_a_killed_step_blames_no_other_rank(cluster, scripts):
    job = cluster.batch(*TWO_NODES, scripts / "job.sbatch", "workload", "crash_step=20")
    assert job.state != "COMPLETED"
    assert job.report["verdict"] != "healthy"
    assert blamed(job.report, "rank_died") in ([], [([3], ["node2"])])


def test_a_step_is_watched_after_an_earlier_one_has_ended(cluster):
    step = "srun --overlap --mpi=pmix rankwatch exec -- workload steps=5000 announce_step=1"
    (cluster.home / "steps.sh").write_text(
        f"{step} stop_file=first >first.out & until test -s first.out; do sleep 0.1; done\n"
        f"{step} stop_file=second >second.out & until test -s second.out; do sleep 0.1; done\n"
        "touch first; sleep 3; touch second; wait\n"
    )
    job = cluster.batch(
        *TWO_NODES, "--wrap=rankwatch run -o rankwatch-$SLURM_JOB_ID -- sh steps.sh"
    )
    assert [attempt["ranks_seen"] for attempt in job.report["attempts"]] == [4, 4]
    assert "silent_ranks" not in {gap["kind"] for gap in job.report["gaps"]}


def test_torchrun_on_each_node(cluster, scripts, prefix):
    job = cluster.batch(
        *("--nodes=2", scripts / "torchrun.sbatch", "--nproc-per-node=2"),
        prefix / "bin/elastic_job.py",
        as_root=True,  # PyTorch may be in root's home
        PATH=f"{prefix}/bin:{Path(PYTHON).parent}:{SYSTEM_PATH}",
        OMP_NUM_THREADS=1,
    )
    assert job.state == "COMPLETED", job.output
    assert [ranks for ranks, _ in blamed(job.report)] == [[1]]
    assert {host["name"] for host in job.report["hosts"]} == {"node1", "node2"}


def test_jobs_have_slurms_identity_in_serve(cluster, scripts):
    with serving(cluster) as (web, variables):
        demo = ["train_mlp", *DEMO_OPTIONS]
        by_run = cluster.batch(*TWO_NODES, scripts / "job.sbatch", *demo, **variables)
        step = f"srun --mpi=pmix rankwatch exec -- {' '.join(demo)}"
        by_exec = cluster.batch(*TWO_NODES, f"--wrap={step}", **variables)
        reports = sorted(web.finished_jobs(2), key=lambda report: report["job"]["started"])
    assert blamed(by_run.report) == [([2], ["node2"])]
    for report, job in zip(reports, (by_run, by_exec), strict=True):
        assert job.state == "COMPLETED", job.output
        assert report["job"]["name"].startswith(f"slurm-{job.id}")
        assert blamed(report) == [([2], ["node2"])]


def test_a_requeued_job_is_the_same_job(cluster):
    with serving(cluster) as (web, variables):
        workload = "workload steps=5000 announce_step=30 stop_file=stop"
        step = f"--wrap=srun --mpi=pmix rankwatch exec -- {workload}"
        job_id = cluster.submit(*TWO_NODES, step, **variables)
        wait_until(lambda: "at step 30" in cluster.output(job_id))
        cluster.call("scontrol", "requeue", job_id)
        wait_until(lambda: cluster.describe(job_id)["JobState"] == "PENDING", every_s=0.5)
        (cluster.home / "stop").touch()
        cluster.call("scontrol", "update", f"job={job_id}", "StartTime=now", as_root=True)
        assert cluster.finish(job_id).state == "COMPLETED"
        (report,) = web.finished_jobs(1)
    assert len(report["attempts"]) == 2


def test_the_sweep_takes_only_idle_nodes(cluster, scripts):
    def sweep(*options):
        return cluster.call(scripts / "sweep.sh", *options, RANKWATCH_CONFIG="sweep.conf")

    (cluster.home / "sweep.conf").write_text("state = state\n[health]\nformat = json\n")
    busy = cluster.submit("--nodelist=node2", "--wrap=sleep 100")
    wait_until(lambda: cluster.describe(busy)["JobState"] == "RUNNING", every_s=0.2)
    done = sweep()
    assert done.returncode in (0, 1), done.stderr
    assert [host["name"] for host in json.loads(done.stdout)["hosts"]] == [
        "node1",
        "node3",
        "node4",
    ]
    assert sweep("--nodelist=node2", "--immediate=1").returncode == 75
    assert sweep("--partition=none").returncode == 2


def test_a_throttled_node_is_found_and_then_avoided(cluster, scripts):
    cluster.hosts.throttle(cluster.hosts[0], "50mbit")
    for _ in range(2):
        done = cluster.call(
            scripts / "sweep.sh", RANKWATCH_STATE="state", RANKWATCH_SKIP=SHARED_PARTS
        )
        assert done.returncode == 1, done.stdout + done.stderr
    bad = cluster.call("rankwatch", "health", "--state=state", "--format=exclude")
    assert (bad.returncode, bad.stdout) == (1, "node1\n")
    job = cluster.batch(f"--exclude={bad.stdout.strip()}", "--nodes=3", "--wrap=srun hostname")
    assert sorted(job.output.split()) == ["node2", "node3", "node4"]


def test_a_node_that_never_starts_its_probe_is_named(cluster, scripts):
    stuck = cluster.hosts.pids(cluster.hosts[2])
    for pid in stuck:
        os.kill(pid, signal.SIGSTOP)
    done = cluster.call(scripts / "sweep.sh", RANKWATCH_SWEEP_TIMEOUT=10)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "node3" in done.stdout.splitlines()[0]
