"""Kubernetes's own API server, controllers and scheduler, on loopback."""

import functools
import http.client
import json
import os
import secrets
import ssl
import subprocess
import threading

from network import GATEWAY, network
from support import CHECKOUT, PATIENCE_S, eventually, run, scratch

# The ports are free, as the network namespace is new.
PORT, ETCD = 6443, "http://127.0.0.1:2379"
CONTROLLERS = (
    "disruption,endpointslice,garbagecollector,job,persistentvolume-binder,pvc-protection,serviceaccount,statefulset"
)


class ControlPlane:
    def __init__(self):
        network()
        self.dir, self.token, self.local, self.processes = scratch(), secrets.token_hex(), threading.local(), []
        run(CHECKOUT / "deploy/certs.sh", self.dir, "127.0.0.1")
        run("openssl", "genrsa", "-out", self.dir / "accounts.key", "2048")
        self.tls = ssl.create_default_context(cafile=self.dir / "ca.pem")
        (self.dir / "tokens.csv").write_text(f"{self.token},test,test,system:masters\n")
        self.write_kubeconfig()

        self.spawn("etcd", "--unsafe-no-fsync", f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}")
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={ETCD}",
            "--bind-address=127.0.0.1",
            f"--secure-port={PORT}",
            f"--advertise-address={GATEWAY}",
            "--tls-cert-file=127.0.0.1.pem",
            "--tls-private-key-file=127.0.0.1.key",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=test",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            # No controller is there to take that taint off a new node.
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        eventually("the API server", self.is_ready)
        common = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
        self.spawn("kube-controller-manager", *common, f"--controllers={CONTROLLERS}", "--pvclaimbinder-sync-period=1s")
        self.spawn("kube-scheduler", *common)

    def write_kubeconfig(self):
        cluster = {"server": f"https://127.0.0.1:{PORT}", "certificate-authority": "ca.pem"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
        }
        path = self.dir / "kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        os.environ["KUBECONFIG"] = str(path)

    def spawn(self, *command):
        with (self.dir / f"{command[0]}.log").open("w") as log:
            self.processes.append(subprocess.Popen(command, cwd=self.dir, stdout=log, stderr=log))

    def is_ready(self):
        for process in self.processes:
            assert process.poll() is None, (self.dir / f"{process.args[0]}.log").read_text()
        try:
            return self.request("GET", "/readyz")[0] == 200
        except OSError:
            del self.local.connection
            return False

    def request(self, method, path, body=None):
        if not hasattr(self.local, "connection"):
            self.local.connection = http.client.HTTPSConnection("127.0.0.1", PORT, timeout=PATIENCE_S, context=self.tls)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        self.local.connection.request(method, path, body and json.dumps(body), headers)
        response = self.local.connection.getresponse()
        return response.status, response.read()

    def call(self, method, path, body=None, tolerate=()):
        """The reply, or None after one of the tolerated statuses."""
        status, reply = self.request(method, path, body)
        assert status < 300 or status in tolerate, f"{method} {path}: {status} {reply}"
        return json.loads(reply) if status < 300 else None

    def items(self, path):
        return self.call("GET", path)["items"]


@functools.cache
def api():
    return ControlPlane()
