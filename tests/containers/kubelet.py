"""Stands in for the kubelets, a volume provisioner and CoreDNS.

It runs each pod that the scheduler has placed, with the arguments, variables, volumes, user and probes
of its spec, and reports back so that the controllers go on. It probes more often than the spec says,
and does not restart a container that ends.
"""

import base64
import functools
import http.client
import os
import re
import signal
import ssl
import threading
import time
from contextlib import closing
from datetime import UTC, datetime

from container import Container
from control_plane import api
from network import network
from support import scratch

HOSTS, POLL_S = 3, 0.2
GONE = (404, 409, 422)
UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
UNVERIFIED.check_hostname, UNVERIFIED.verify_mode = False, ssl.CERT_NONE


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Pod:
    def __init__(self, manifest, volumes):
        self.meta, self.spec, self.volumes = manifest["metadata"], manifest["spec"], volumes
        (self.container_spec,) = self.spec["containers"]
        self.base = f"/api/v1/namespaces/{self.meta['namespace']}"
        self.path = f"{self.base}/pods/{self.meta['name']}"
        self.deleted, self.container, self.exit_code = threading.Event(), None, None
        threading.Thread(target=self.live, daemon=True).start()

    def live(self):
        security = self.spec["securityContext"]
        user = security["runAsUser"], security["runAsGroup"]
        self.container = Container(self.env(), self.mounts(), user).start(self.container_spec["args"])
        was_ready = None
        while self.container.process.poll() is None and not self.deleted.wait(POLL_S):
            probes = [self.container_spec.get(f"{kind}Probe") for kind in ("startup", "liveness", "readiness")]
            is_ready = all(self.passes(probe["httpGet"]) for probe in probes if probe)
            if is_ready != was_ready:
                self.report("Running", is_ready, {"running": {"startedAt": now()}})
                was_ready = is_ready
        self.exit_code = self.container.remove(signal.SIGTERM)
        ended = {"terminated": {"exitCode": self.exit_code, "finishedAt": now()}}
        self.report("Failed" if self.exit_code else "Succeeded", False, ended)
        self.deleted.wait()
        now_and_this_one = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.meta["uid"]}}
        api().call("DELETE", self.path, now_and_this_one, tolerate=GONE)

    def env(self):
        env = {}
        for entry in self.container_spec.get("env", []):
            if "valueFrom" in entry:
                env[entry["name"]] = self.meta[entry["valueFrom"]["fieldRef"]["fieldPath"].removeprefix("metadata.")]
            else:
                env[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda name: env.get(name[1], name[0]), entry["value"])
        return env

    def mounts(self):
        volumes = {volume["name"]: self.fill(volume) for volume in self.spec["volumes"]}
        mounts = self.container_spec["volumeMounts"]
        return {it["mountPath"]: (volumes[it["name"]], it.get("readOnly", False)) for it in mounts}

    def fill(self, volume):
        """A volume belongs to root, and the pod gets at it through its fsGroup."""
        group = self.spec["securityContext"]["fsGroup"]
        if claim := volume.get("persistentVolumeClaim"):
            claim = api().call("GET", f"{self.base}/persistentvolumeclaims/{claim['claimName']}")
            directory = self.volumes[claim["metadata"]["uid"]]
        else:
            directory = scratch()
            for source in volume["projected"]["sources"]:
                data = api().call("GET", f"{self.base}/secrets/{source['secret']['name']}")["data"]
                for item in source["secret"]["items"]:
                    file = directory / item["path"]
                    file.write_bytes(base64.b64decode(data[item["key"]]))
                    file.chmod(volume["projected"]["defaultMode"])
                    os.chown(file, 0, group)
        os.chown(directory, 0, group)
        directory.chmod(0o2775)
        return directory

    def passes(self, probe):
        port = next(it["containerPort"] for it in self.container_spec["ports"] if it["name"] == probe["port"])
        secure = functools.partial(http.client.HTTPSConnection, context=UNVERIFIED)
        connect = secure if probe["scheme"] == "HTTPS" else http.client.HTTPConnection
        try:
            with closing(connect(self.container.ip, port, timeout=5)) as connection:
                connection.request("GET", probe["path"])
                return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False

    def report(self, phase, is_ready, state):
        name, image = self.container_spec["name"], self.container_spec["image"]
        status = {
            "phase": phase,
            "podIP": self.container.ip,
            "podIPs": [{"ip": self.container.ip}],
            "conditions": [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": now()}],
            "containerStatuses": [{"name": name, "image": image, "ready": is_ready, "state": state}],
        }
        patch = {"metadata": {"uid": self.meta["uid"]}, "status": status}
        api().call("PATCH", f"{self.path}/status", patch, tolerate=(404, 409))


class Kubelet:
    def __init__(self):
        # By uid. A pod stays after its end, for its log.
        self.pods, self.volumes = {}, {}
        self.records = {}
        for number in range(HOSTS):
            name, room = f"host{number}", {"cpu": "64", "memory": "256Gi", "pods": "100"}
            meta = {"name": name, "labels": {"kubernetes.io/hostname": name}}
            api().call("POST", "/api/v1/nodes", {"metadata": meta, "status": {"capacity": room}})
        network().zones.append(lambda name: self.records.get(name, []))
        threading.Thread(target=self.follow, daemon=True).start()

    def follow(self):
        while True:
            self.provision()
            self.run_pods()
            self.publish_names()
            time.sleep(POLL_S)

    def provision(self):
        for claim in api().items("/api/v1/persistentvolumeclaims"):
            meta = claim["metadata"]
            if meta["uid"] not in self.volumes:
                self.volumes[meta["uid"]] = scratch()
                spec = {
                    "claimRef": {key: meta[key] for key in ("namespace", "name", "uid")},
                    "capacity": claim["spec"]["resources"]["requests"],
                    "accessModes": claim["spec"]["accessModes"],
                    "hostPath": {"path": str(self.volumes[meta["uid"]])},
                }
                api().call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": meta["uid"]}, "spec": spec})

    def run_pods(self):
        for manifest in api().items("/api/v1/pods?fieldSelector=spec.nodeName!="):
            meta = manifest["metadata"]
            if meta["uid"] not in self.pods:
                self.pods[meta["uid"]] = Pod(manifest, self.volumes)
            if "deletionTimestamp" in meta:
                self.pods[meta["uid"]].deleted.set()

    def publish_names(self):
        """With no kube-proxy, a service's name leads straight to its ready pods."""
        records = {}
        for part in api().items("/apis/discovery.k8s.io/v1/endpointslices"):
            meta = part["metadata"]
            service = f"{meta['labels']['kubernetes.io/service-name']}.{meta['namespace']}.svc.cluster.local"
            for endpoint in filter(lambda it: it["conditions"]["ready"], part["endpoints"] or []):
                records.setdefault(service, []).extend(endpoint["addresses"])
                if "hostname" in endpoint:
                    records[f"{endpoint['hostname']}.{service}"] = endpoint["addresses"]
        self.records = records


@functools.cache
def kubelet():
    return Kubelet()
