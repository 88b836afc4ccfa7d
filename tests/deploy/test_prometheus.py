"""A real Prometheus scrapes `serve` with deploy/'s config, and answers the dashboard's queries."""

import json
import re
import secrets
import shutil
from contextlib import ExitStack

from hosts import Hosts
from product import TIMEOUT_S, call, wait_until
from site_parts import DEPLOY, SHARED_PARTS, Http, background

ALERTS = DEPLOY / "prometheus/alerts.yml"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())


def write_config(folder, token):
    """The sample, with its token turned on, and a faster pace."""
    text = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("30s", "1s")
    text = text.replace("#authorization", "authorization").replace("127.0.0.1", "hub")
    (folder / "prometheus.yml").write_text(text.replace("/etc/prometheus/rankwatch.token", token))
    shutil.copy(ALERTS, folder)


def dashboard_queries():
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", []):
            query = target["expr"].replace("$job", ".*").replace("$__rate_interval", "1m")
            yield panel["title"], query, re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))


def test_prometheus_sees_a_bad_host_and_a_bad_job(folder, prefix):
    rankwatch, state, token = prefix / "bin/rankwatch", folder / "state", folder / "token"
    token.touch(0o600)
    token.write_text(secrets.token_hex(16) + "\n")
    write_config(folder, str(token))

    with Hosts(4) as hosts, ExitStack() as stack:

        def start(name, *argv, host=hosts.hub):
            return stack.enter_context(background([*hosts.inside(host), *argv], folder / name))

        def ask(query):
            return prometheus.json("/api/v1/query", query=query)["data"]["result"]

        def labels_of(query, *names):
            wait_until(lambda: ask(query), every_s=0.5)
            return {tuple(row["metric"][name] for name in names) for row in ask(query)}

        http = ["--http=0.0.0.0:7471", f"--token-file={token}"]
        start("serve.log", rankwatch, "serve", f"--state={state}", *http)
        Http(hosts.hub, "http://127.0.0.1:7471").await_answer("/healthz")
        files = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
        start(
            "prometheus.log",
            "prometheus",
            "--web.listen-address=127.0.0.1:9090",
            *files,
            host=hosts[3],
        )
        prometheus = Http(hosts[3], "http://127.0.0.1:9090")
        prometheus.await_answer("/-/ready")

        mpirun = ["mpirun", *hosts.mpirun_args()]
        health = [rankwatch, "health", f"--state={state}", f"--skip={SHARED_PARTS}"]
        hosts.throttle(hosts[0], "50mbit")
        for _ in range(2):
            sweep = call(*hosts.in_hub(), *health, "--", *mpirun)
            assert sweep.returncode == 1, sweep.stdout + sweep.stderr
        hosts.unthrottle(hosts[0])

        watch = [rankwatch, "run", "--coordinator=hub:7470", f"--key-file={state}/keys/client.key"]
        job = ["--", *mpirun, prefix / "bin/workload", "slow=2", "factor=2"]
        assert start("ended.log", *watch, "-o", folder / "a", *job, "steps=80").wait(TIMEOUT_S) == 0
        start("running.log", *watch, "-o", folder / "b", *job, "steps=100000")
        wait_until(lambda: "is a straggler" in (folder / "running.log").read_text())
        assert labels_of("rankwatch_rank_culprit", "rank", "host") == {("2", "node3")}
        firing = 'ALERTS{alertname="RankwatchHostUnhealthy", alertstate="firing"}'
        assert labels_of(firing, "host", "cause") == {("node1", "network")}
        assert labels_of('ALERTS{alertname="RankwatchJobSlowed"}', "kind") == {("straggler",)}
        assert {row["metric"]["alertname"] for row in ask("ALERTS")} <= {
            "RankwatchHostUnhealthy",
            "RankwatchJobSlowed",
            "RankwatchJobEndedBadly",
        }

        for title, query, legend in dashboard_queries():
            rows = ask(query)
            assert rows, f"the panel '{title}' is empty"
            assert any(set(legend) <= set(row["metric"]) for row in rows), title
        (variable,) = (v for v in DASHBOARD["templating"]["list"] if v["type"] == "query")
        assert labels_of(*re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups())

        # A rule on a name that nothing has would be silent for ever.
        names = set(prometheus.json("/api/v1/label/__name__/values")["data"])
        assert set(re.findall(r"rankwatch_\w+", ALERTS.read_text())) <= names
        groups = prometheus.json("/api/v1/rules")["data"]["groups"]
        assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
