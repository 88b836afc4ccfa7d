"""The recipe of docs/launching.md for torchrun on several hosts, with no scheduler."""

from contextlib import ExitStack
from pathlib import Path

from hosts import Hosts
from product import TIMEOUT_S
from pytorch import PYTHON
from site_parts import Http, background, blamed


def test_an_elastic_restart_is_a_new_attempt_of_the_same_job(folder, prefix):
    rankwatch = prefix / "bin/rankwatch"
    launch = [
        # In a store that outlives a restart, gloo finds the addresses of dead ranks.
        *("env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1", "OMP_NUM_THREADS=1"),
        *(rankwatch, "exec", "--coordinator", "hub:7470"),
        *("--key-file", folder / "state/keys/client.key", "--", Path(PYTHON).with_name("torchrun")),
        *("--nnodes=2", "--nproc-per-node=2", "--max-restarts=3", "--rdzv-backend=c10d"),
        *("--rdzv-id=llama-7", "--rdzv-endpoint=node1:29400"),
        *(prefix / "bin/elastic_job.py", folder / "failed-once"),
    ]
    with Hosts(2) as hosts, ExitStack() as stack:
        serve = [*hosts.in_hub(), rankwatch, "serve", "--state", folder / "state"]
        stack.enter_context(background(serve, folder / "serve.log"))
        web = Http(hosts.hub, "http://127.0.0.1:7471")
        web.await_answer("/healthz")
        nodes = [
            stack.enter_context(background(hosts.on(host, launch), folder / f"{host.name}.log"))
            for host in hosts
        ]
        assert [node.wait(2 * TIMEOUT_S) for node in nodes] == [0, 0]
        (report,) = web.finished_jobs(1)

    assert "llama-7" in report["job"]["name"]
    assert [attempt["ranks_seen"] for attempt in report["attempts"]] == [4, 4]
    assert {host["name"] for host in report["hosts"]} == {"node1", "node2"}
    assert [ranks for ranks, _ in blamed(report, "rank_died")] == [[1]]
    assert {tuple(ranks) for ranks, _ in blamed(report)} == {(1,)}
