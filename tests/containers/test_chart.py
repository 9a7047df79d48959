import json
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

from container import redis
from control_plane import api
from release import CHART, Release, flags
from support import attempt, eventually, run

VARIANTS = [
    [],
    ["insecure=true", "replicas=1", "sentinel.enabled=false", "antiAffinity=none", "backup.claim=b"],
    ["replicas=5", "antiAffinity=preferred", "listenHost=[::]", "storage.className=ssd", "env.NXKV_THREADS=2"],
    ["backup.claim=b", "backup.tokenSecret=t", "restore.from=/backups/x", "init.when=never"],
    ["podLabels.a=1", "podAnnotations.b=true", "nodeSelector.c=d", "tolerations[0].operator=Exists"],
    ["image.pullSecrets[0].name=p", "podSecurityContext.runAsUser=null", "priorityClassName=high"],
]
MISTAKES = {
    "replicas=2": "replicas",
    "replica=3": "replica",
    "env.NXKV_JOIN=a:1": "is set by the chart",
    "restore.from=/backups/x": "set backup.claim",
    "storage.directory=..": "directory",
}


class ChartTest(unittest.TestCase):
    def release(self, namespace):
        release = Release(namespace)
        self.addCleanup(release.close)
        self.logs = release.logs
        return release

    def run(self, result=None):
        """Shows the pods' logs after a failure."""
        self.logs, before = str, len(result.failures + result.errors)
        super().run(result)
        if len(result.failures + result.errors) > before:
            print(self.logs())

    def test_the_api_server_accepts_every_variant(self):
        release = self.release("variants")
        for values in VARIANTS:
            with self.subTest(values):
                run("helm", "lint", "--strict", CHART, *flags(values))
                manifests = release.helm("template", "x" * 35, CHART, *flags(values))
                strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
                release.kubectl("create", *strictly, "--filename=-", input=manifests)
        for value, complaint in MISTAKES.items():
            self.assertIn(complaint, attempt("helm", "template", CHART, "--set", value).stderr)

    def test_a_cluster_outlives_new_addresses_and_an_upgrade(self):
        release = self.release("life")
        release.install()
        client, first = release.client(), release.pods("node")
        self.assertEqual(len({pod["spec"]["nodeName"] for pod in first.values()}), 3)
        self.assertEqual(client.nxkv("setnx", "goldbucket", "100"), "1")

        eventually("the budget", lambda: self.evict(release, 0))
        self.assertFalse(self.evict(release, 1))
        release.kubectl("delete", "--wait=false", "pod/nxkv-1", "pod/nxkv-2")
        release.await_ready()
        addresses = [{it["status"]["podIP"] for it in pods.values()} for pods in (first, release.pods("node"))]
        self.assertFalse(addresses[0] & addresses[1])
        self.assertEqual([release.process(pod).exit_code for pod in first.values()], [0, 0, 0])
        self.assert_redis_clients_get_the_gold(release)

        done = threading.Event()

        def count():
            counted = []
            while not done.is_set():
                counted.append(int(client.nxkv("incr", "counter")))
            return counted

        with ThreadPoolExecutor() as pool:
            counting = pool.submit(count)
            try:
                release.upgrade("image.tag=next", "env.NXKV_LOG_FORMAT=json", wait=True)
            finally:
                done.set()
        counted = counting.result()
        self.assertEqual(counted, list(range(1, max(counted) + 1)))
        self.assertEqual([release.node(number).log.read_text()[0] for number in range(3)], ["{"] * 3)
        self.assertIn("All members agree", release.node(0).nxkv("cluster", "check"))

    def evict(self, release, number):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": f"nxkv-{number}"}}
        return api().call("POST", f"{release.base}/pods/nxkv-{number}/eviction", eviction, tolerate=[429])

    def assert_redis_clients_get_the_gold(self, release):
        ca, login = release.certs / "ca.pem", f"AUTH {(release.certs / 'client.token').read_text().strip()}"
        service, sentinel = f"nxkv.{release.domain}", f"nxkv-sentinel.{release.domain}"
        ips = {release.node(number).ip for number in range(3)}
        eventually(
            "the services", lambda: all(set(release.kubelet.records.get(it, [])) == ips for it in (service, sentinel))
        )
        _, master, port = redis(sentinel, 7801, login, "SENTINEL GET-MASTER-ADDR-BY-NAME mymaster", ca=ca)
        for address in (service, 7501), (master, int(port)):
            replies = redis(*address, login, "SETNX goldbucket 200", "GET goldbucket", ca=ca)
            self.assertEqual(replies, ["+OK", ":0", "100"])

    def test_empty_pods_neither_vote_nor_found(self):
        release = self.release("empty")
        release.install()
        release.node(0).nxkv("set", "goldbucket", "100")

        release.lose_volumes(2)
        eventually("the leader's call", lambda: "It stays out" in release.node(2).log.read_text())
        release.await_ready(2)
        release.node(0).nxkv("cluster", "remove", str(release.members(0)[2]["id"]))
        self.assertEqual(release.add(2), "Added node 4")

        # If an empty pod voted or stored, this survivor would have a majority.
        release.lose_volumes(0, 1)
        release.upgrade("init.when=always")
        release.job_pod("init", "no second one is founded")
        self.assertIn(release.node(2).attempt("nxkv", "set", "k", "v", "--timeout=2s").returncode, (3, 4))
        release.upgrade("init.when=install")
        eventually("no job", lambda: not release.jobs() and not release.pods("init"))

        # Going back to the first revision brings back its job.
        release.lose_volumes(2)
        release.helm("rollback", "nxkv", "1")
        release.job_pod("init", "a cluster was founded before")
        failed = eventually("the job to fail", lambda: [it for it in release.jobs() if it["status"].get("conditions")])
        self.assertEqual(failed[0]["status"]["conditions"][0]["reason"], "PodFailurePolicy")
        self.assertEqual({member["role"] for member in release.members(0).values()}, {"waiting"})

    def test_a_backup_and_a_survivor_are_restored(self):
        release = self.release("backup")
        room = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        claim = api().call("POST", f"{release.base}/persistentvolumeclaims", {"metadata": {"name": "b"}, "spec": room})
        release.install("backup.claim=b")
        release.node(0).nxkv("set", "goldbucket", "100")
        (release.certs / "token").write_text(release.node(0).nxkv("user", "add", "backups", "--backup") + "\n")
        release.secret("nxkv-backup", "token")
        release.upgrade("backup.tokenSecret=nxkv-backup")
        release.kubectl("create", "job", "now", "--from=cronjob/nxkv-backup")
        release.job_pod("backup", "Saved")
        (backup,) = release.kubelet.volumes[claim["metadata"]["uid"]].iterdir()
        token = json.loads(release.node(0).nxkv("setnx", "later", "1", "--json"))["token"]

        self.restore(release, f"/backups/{backup.name}", "second", pod=0)
        for number in 1, 2:
            release.add(number)
        release.await_ready()
        self.assertGreater(json.loads(release.node(0).nxkv("setnx", "later", "2", "--json"))["token"], token)
        release.node(0).nxkv("cluster", "check")

        self.restore(release, "/data/second", "third", pod=2)
        self.assertEqual([release.node(2).nxkv("get", key) for key in ("goldbucket", "later")], ["100", "2"])

    def restore(self, release, source, directory, pod):
        release.upgrade(f"restore.from={source}", f"restore.pod={pod}", f"storage.directory={directory}", wait=True)
        release.kubectl("wait", "--for=delete", "pod", "--selector=app.kubernetes.io/component=node", "--timeout=2m")
        release.upgrade("restore.from=")
        release.await_ready(1)
        release.node(pod)

    def test_one_pod_without_tls_grows_to_three_and_is_installed_again(self):
        release = self.release("grow")
        release.install("insecure=true", "replicas=1")
        release.node(0).nxkv("set", "goldbucket", "100")
        release.upgrade("replicas=3")
        for number in 1, 2:
            release.add(number)
        release.await_ready()

        release.helm("uninstall", "nxkv")
        eventually("no pods", lambda: not api().items(f"{release.base}/pods"))
        kept = release.kubectl("get", "pvc", "--selector=app.kubernetes.io/instance=nxkv", "--output=name")
        self.assertEqual(len(kept.split()), 4)
        release.install("insecure=true")
        release.job_pod("init", "already founded")
        release.node(2)
        self.assertEqual(redis(release.host(2), 7501, "GET goldbucket"), ["100"])
