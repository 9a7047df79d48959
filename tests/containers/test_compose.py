import json
import signal
import unittest

from container import Container, redis
from image import image
from network import network
from support import CHECKOUT, eventually, run, scratch

NODES = ("nxkv1", "nxkv2", "nxkv3")


class Project:
    """Runs the services as Compose itself reads them."""

    def __init__(self):
        config = json.loads(run("docker-compose", "-f", CHECKOUT / "deploy/compose.yaml", "config", "--format=json"))
        self.services, self.volumes, self.running = config["services"], {}, {}
        network().zones.append(lambda name: [it.ip for known, it in list(self.running.items()) if known == name])

    def volume(self, name):
        """A new volume is a copy of the image's directory."""
        if name not in self.volumes:
            self.volumes[name] = scratch() / name
            run("cp", "-a", image().root / "data", self.volumes[name])
        return self.volumes[name]

    def up(self):
        """Returns the init service's container."""
        for name, service in self.services.items():
            mounts = {it["target"]: (self.volume(it["source"]), False) for it in service["volumes"]}
            self.running[name] = Container(service["environment"], mounts).start(service["command"])
        return self.running["init"]

    def down(self):
        while self.running:
            self.running.popitem()[1].remove(signal.SIGTERM)

    def is_healthy(self, name):
        return self.running[name].attempt(*self.services[name]["healthcheck"]["test"][1:]).returncode == 0


class ComposeTest(unittest.TestCase):
    def assert_ends(self, init, code, text):
        eventually("init to end", lambda: init.process.poll() is not None)
        self.assertIn(text, init.log.read_text())
        self.assertEqual(init.process.returncode, code)

    def test_up_founds_one_cluster_however_often_it_runs(self):
        project = Project()
        self.addCleanup(project.down)
        published = {port["host_ip"] for name in NODES for port in project.services[name]["ports"]}
        self.assertEqual(published, {"127.0.0.1"})

        self.assert_ends(project.up(), 0, "Founded cluster")
        self.assertEqual(project.running["nxkv1"].nxkv("setnx", "goldbucket", "100"), "1")

        project.down()
        self.assert_ends(project.up(), 0, "already founded")
        eventually("health", lambda: all(map(project.is_healthy, NODES)))
        host, port = redis("nxkv2", 7802, "SENTINEL GET-MASTER-ADDR-BY-NAME mymaster")
        self.assertEqual(redis(host, int(port), "SETNX goldbucket 200", "GET goldbucket"), [":0", "100"])

        project.down()
        del project.volumes["data1"], project.volumes["data2"]
        init = project.up()
        eventually("init to hold back", lambda: "no second one is founded" in init.log.read_text())
        self.assertFalse(project.is_healthy("nxkv1"))

        project.down()
        del project.volumes["data3"]
        self.assert_ends(project.up(), 1, "a cluster was founded before")
