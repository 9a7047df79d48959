"""One installation of the chart, handled with the commands of docs/containers.md."""

import json

from container import Container
from control_plane import api
from kubelet import kubelet
from support import CHECKOUT, eventually, output, run, scratch

CHART = CHECKOUT / "deploy/chart"
WAIT = ["--wait", "--wait-for-jobs", "--timeout=2m"]
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


def flags(values):
    return [f"--set={value}" for value in values]


class Release:
    def __init__(self, namespace):
        self.namespace, self.domain, self.certs = namespace, f"{namespace}.svc.cluster.local", scratch()
        self.base = f"/api/v1/namespaces/{namespace}"
        self.kubelet = kubelet()
        api().call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": RESTRICTED}})
        names = ["--balancer", f"nxkv-sentinel.{self.domain}", "--balancer", f"*.nxkv-nodes.{self.domain}"]
        run(CHECKOUT / "deploy/certs.sh", self.certs, f"nxkv.{self.domain}", *names)
        self.secret("nxkv-tls", f"tls.crt=nxkv.{self.domain}.pem", f"tls.key=nxkv.{self.domain}.key", "ca.crt=ca.pem")
        self.secret("nxkv-tokens", "client.token", "admin.token")

    def kubectl(self, *args, **options):
        return run("kubectl", "--namespace", self.namespace, *args, **options)

    def helm(self, *args):
        return run("helm", "--namespace", self.namespace, *args)

    def secret(self, name, *files):
        self.kubectl("create", "secret", "generic", name, *[f"--from-file={file}" for file in files], cwd=self.certs)

    def install(self, *values):
        self.helm("install", "nxkv", CHART, *WAIT, *flags(["minReadySeconds=0", *values]))

    def upgrade(self, *values, wait=False):
        self.helm("upgrade", "nxkv", CHART, "--reuse-values", *(WAIT if wait else []), *flags(values))

    def pods(self, component):
        """By name, the pods that have been started and are not being deleted."""
        listed = api().items(f"{self.base}/pods?labelSelector=app.kubernetes.io/component={component}")
        started = [it for it in listed if "podIP" in it["status"] and "deletionTimestamp" not in it["metadata"]]
        return {it["metadata"]["name"]: it for it in started}

    def process(self, pod):
        return self.kubelet.pods[pod["metadata"]["uid"]]

    def node(self, number):
        """The container of a pod, once its name leads to it and it answers."""

        def answering():
            pod = self.pods("node").get(f"nxkv-{number}")
            if not pod or self.kubelet.records.get(self.host(number)) != [pod["status"]["podIP"]]:
                return None
            container = self.process(pod).container
            return "is listening" in container.log.read_text() and container

        return eventually(f"pod {number}", answering)

    def host(self, number):
        return f"nxkv-{number}.nxkv-nodes.{self.domain}"

    def client(self):
        """An application's container, which has the authority and the client token."""
        secrets = scratch()
        run("install", "-m", "644", "ca.pem", "client.token", secrets, cwd=self.certs)
        secrets.chmod(0o755)
        env = {
            "NXKV_ENDPOINTS": ",".join(f"{self.host(number)}:7401" for number in range(3)),
            "NXKV_TLS_CA": "/secrets/ca.pem",
            "NXKV_TOKEN_FILE": "/secrets/client.token",
            "NXKV_TIMEOUT": "1m",
        }
        return Container(env, {"/secrets": (secrets, True)})

    def members(self, asking):
        """By the number of its pod, what `cluster status` says of each member."""
        status = json.loads(self.node(asking).attempt("nxkv", "cluster", "status", "--json").stdout)
        return {int(it["peer_address"].split(".")[0].removeprefix("nxkv-")): it for it in status["members"]}

    def await_ready(self, count=3):
        def is_ready():
            found = api().call("GET", f"/apis/apps/v1/namespaces/{self.namespace}/statefulsets/nxkv")
            status = found["status"]
            is_current = status["observedGeneration"] == found["metadata"]["generation"]
            ready = [it for it in self.pods("node").values() if it["status"]["containerStatuses"][0]["ready"]]
            return is_current and status.get("updatedReplicas") == found["spec"]["replicas"] and len(ready) == count

        eventually(f"{count} ready pods", is_ready)

    def job_pod(self, component, log):
        """Waits for a pod of the present job of this kind to print something."""

        def found():
            pods = map(self.process, self.pods(component).values())
            return next((pod for pod in pods if log in pod.container.log.read_text()), None)

        return eventually(f"the {component} job to say {log!r}", found)

    def add(self, number):
        """Exit code 4 says to run it again, which follows the change that is under way."""

        def is_added():
            finished = self.node(number).attempt("nxkv", "cluster", "add", f"{self.host(number)}:7601")
            return finished.returncode != 4 and output(finished)

        return eventually(f"pod {number} to vote", is_added)

    def jobs(self):
        return api().items(f"/apis/batch/v1/namespaces/{self.namespace}/jobs")

    def lose_volumes(self, *numbers):
        claims, pods = [f"pvc/data-nxkv-{it}" for it in numbers], [f"pod/nxkv-{it}" for it in numbers]
        self.kubectl("delete", *claims, *pods)
        # A pod that was made while its old claim was still there waits for that one.
        self.kubectl("delete", "pods", "--field-selector=status.phase=Pending,spec.nodeName=")
        for number in numbers:
            eventually("an empty pod", lambda number=number: "this node is empty" in self.node(number).log.read_text())

    def logs(self):
        pods = [pod for pod in list(self.kubelet.pods.values()) if pod.meta["namespace"] == self.namespace]
        return "".join(f"--- {it.meta['name']}\n{it.container.log.read_text()}" for it in pods if it.container)

    def close(self):
        self.kubectl("delete", "statefulsets,jobs", "--all", "--wait=false")
