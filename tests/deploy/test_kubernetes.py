"""deploy/kubernetes and the Dockerfile, without a cluster.

The manifests are checked against Kubernetes' schemas. Then each pod's container is run as its
manifest says, in the Dockerfile's image, on a test host.
"""

import os
import re
import shutil
import signal
from contextlib import ExitStack

import pytest
import yaml

from hosts import Hosts
from images import check
from product import ROOT, call, processes
from site_parts import DEPLOY, Http, background, blamed

MANIFESTS = DEPLOY / "kubernetes"
OBJECTS = {
    item["kind"]: item
    for path in MANIFESTS.glob("*.yaml")
    for item in yaml.safe_load_all(path.read_text())
}
REPLICAS = OBJECTS["MPIJob"]["spec"]["mpiReplicaSpecs"]
PODS = {
    "serve": OBJECTS["Deployment"]["spec"]["template"],
    "report": OBJECTS["CronJob"]["spec"]["jobTemplate"]["spec"]["template"],
    "launcher": REPLICAS["Launcher"]["template"],
    "worker": REPLICAS["Worker"]["template"],
}


def validate(path):
    return call("kubernetes-validate", "--strict", path)


def test_the_manifests_fit_the_schemas(tmp_path):
    # Kubernetes has no schema for an MPIJob, only for its pods.
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, **PODS[name]}
        for name in ("launcher", "worker")
    ]
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(pods))
    listed = [MANIFESTS / name for name in OBJECTS["Kustomization"]["resources"]]
    for path in (*listed, tmp_path / "pods.yaml"):
        done = validate(path)
        assert done.returncode == 0, done.stdout
        assert done.stdout.count(" passed ") == len(list(yaml.safe_load_all(path.read_text())))

    (tmp_path / "bad.yaml").write_text(listed[1].read_text().replace("mountPath", "mountpath"))
    assert validate(tmp_path / "bad.yaml").returncode != 0


def test_the_selectors_choose_the_coordinator_alone():
    (term,) = next(iter(PODS["report"]["spec"]["affinity"]["podAffinity"].values()))
    for selector in (OBJECTS["Service"]["spec"]["selector"], term["labelSelector"]["matchLabels"]):
        labels = {name: pod.get("metadata", {}).get("labels", {}) for name, pod in PODS.items()}
        assert [name for name in PODS if selector.items() <= labels[name].items()] == ["serve"]


@pytest.fixture(scope="module")
def containers(images):
    ignored = f"--ignorefile={DEPLOY}/Dockerfile.dockerignore"
    images.build("rankwatch", DEPLOY / "Dockerfile", ROOT, ignored)
    images.build("rankwatch-mpi", DEPLOY / "Dockerfile", ROOT, ignored, "--target=mpi")
    return {name: images.container(name) for name in ("rankwatch", "rankwatch-mpi")}


class Kubelet:
    """Turns a pod into a command. The secrets and claims are the folders of their names."""

    def __init__(self, containers, folder):
        self._containers, self._folder = containers, folder

    def _volume(self, volume, group, pod_name):
        if "secret" not in volume:
            name = volume.get("persistentVolumeClaim", {}).get("claimName", f"{pod_name}-empty")
            (self._folder / name).mkdir(exist_ok=True)
            os.chown(self._folder / name, 0, group)
            (self._folder / name).chmod(0o2777 if "emptyDir" in volume else 0o2775)
            return self._folder / name
        # Links into a hidden folder, whose files belong to root and the pod's group.
        mounted = self._folder / f"{pod_name}-{volume['name']}"
        shutil.copytree(self._folder / volume["secret"]["secretName"], mounted / "..data")
        (mounted / "..data").chmod(0o755)
        for file in (mounted / "..data").iterdir():
            os.chown(file, 0, group)
            file.chmod(volume["secret"]["defaultMode"])
            (mounted / file.name).symlink_to(f"..data/{file.name}")
        return mounted

    def command(self, pod, name, fields=None, mounts=(), variables=None):
        """`fields` are the downward API's. `mounts` and `variables` are an operator's."""
        (own,), security = pod["spec"]["containers"], pod["spec"]["securityContext"]
        container = self._containers[own["image"].split("/")[-1].split(":")[0]]
        volumes = {
            volume["name"]: self._volume(volume, security["fsGroup"], name)
            for volume in pod["spec"]["volumes"]
        }
        mounts = [*mounts, (self._folder / "etc-hosts", "/etc/hosts", True)]
        mounts += [
            (volumes[mount["name"]], mount["mountPath"], mount.get("readOnly", False))
            for mount in own["volumeMounts"]
        ]
        variables = {"HOME": "/home/rankwatch", "HOSTNAME": name, **(variables or {})}
        variables |= dict(entry.split("=", 1) for entry in container.config["Env"])
        for entry in own.get("env", []):
            field = entry.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            variables[entry["name"]] = fields[field] if field else entry["value"]
        argv = [*(own.get("command") or container.config["Entrypoint"]), *own["args"]]
        return container.command(
            *(re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], word) for word in argv),
            user=security["runAsUser"],
            variables={"KUBERNETES_SERVICE_HOST": "127.0.0.1", **variables},
            mounts=mounts,
            read_only=own["securityContext"]["readOnlyRootFilesystem"],
        )


def make_secrets(folder, rankwatch):
    """Those of docs/deploy.md, and the MPI Operator's."""
    check(rankwatch, "keygen", folder / "rankwatch-keys")
    for name in ("rankwatch-client", "rankwatch-http", "ssh"):
        (folder / name).mkdir()
    shutil.move(folder / "rankwatch-keys/client.key", folder / "rankwatch-client")
    (folder / "rankwatch-http/token").write_text("0123456789abcdef" * 2)
    check("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", folder / "ssh/id_rsa")
    (folder / "ssh/id_rsa").chmod(0o644)
    shutil.copy(folder / "ssh/id_rsa.pub", folder / "ssh/authorized_keys")


def test_the_pods_run_as_their_manifests_say(containers, folder, prefix):
    make_secrets(folder, prefix / "bin/rankwatch")
    kubelet = Kubelet(containers, folder)
    ssh = (folder / "ssh", OBJECTS["MPIJob"]["spec"]["sshAuthMountPath"], True)
    service = (
        f"{OBJECTS['Service']['metadata']['name']}.{OBJECTS['Kustomization']['namespace']}.svc"
    )

    with Hosts(3) as hosts, ExitStack() as stack:
        *workers, launcher = hosts
        (folder / "etc-hosts").write_text(
            f"127.0.0.1 localhost\n{hosts.hub.address} hub {service}\n"
            + "".join(f"{host.address} {host.name}\n" for host in hosts)
        )
        slots = OBJECTS["MPIJob"]["spec"]["slotsPerWorker"]
        (folder / "hostfile").write_text("".join(f"{h.name} slots={slots}\n" for h in workers))

        def start(host, *pod):
            argv = [*hosts.inside(host), *kubelet.command(*pod)]
            return stack.enter_context(background(argv, folder / f"{pod[1]}.log"))

        serve = start(hosts.hub, PODS["serve"], "serve")
        url = f"http://{hosts.hub.address}:7471"
        Http(launcher, url).await_answer(
            PODS["serve"]["spec"]["containers"][0]["livenessProbe"]["httpGet"]["path"]
        )
        assert Http(launcher, url).get("/metrics") is None
        web = Http(launcher, url, "--oauth2-bearer", (folder / "rankwatch-http/token").read_text())

        for host in workers:
            start(host, PODS["worker"], host.name, {"spec.nodeName": f"under-{host.name}"}, [ssh])
        fields = {
            "metadata.labels['training.kubeflow.org/job-name']": "train-mlp",
            "metadata.labels['batch.kubernetes.io/controller-uid']": "5d1f0c1e",
            "metadata.namespace": "team",
        }
        mounts = [ssh, (folder / "hostfile", "/etc/hostfile", True)]
        variables = {
            "OMPI_MCA_orte_default_hostfile": "/etc/hostfile",
            "OMPI_MCA_mpi_yield_when_idle": "1",
        }
        job = start(launcher, PODS["launcher"], "launcher", fields, mounts, variables)
        assert job.wait(120) == 0
        (report,) = web.finished_jobs(1)
        assert report["job"]["name"] == "team.train-mlp"
        assert blamed(report) == [([2], ["under-node2"])]

        done = call(*hosts.in_hub(), *kubelet.command(PODS["report"], "report"))
        assert done.returncode == 0, done.stdout + done.stderr
        assert "under-node2" in done.stdout

        # Process 1 gets only the signals that it handles.
        (first,) = (pid for pid, parent, _ in processes() if parent == serve.pid)
        os.kill(first, signal.SIGTERM)
        assert serve.wait(30) == 0
