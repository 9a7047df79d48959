import signal
import subprocess
import unittest

from container import Container
from image import BUILD, BUILDAH, image, unpack
from network import network
from support import CHECKOUT, attempt, eventually, run, scratch


class ImageTest(unittest.TestCase):
    def test_buildah_runs_the_gold_bucket(self):
        network()
        name = run(*BUILDAH, "from", "--pull-never", image().name)
        inside = [*BUILDAH, "run", "--isolation", "chroot", "--env", "NXKV_INSECURE=1", name, "--", "nxkv"]
        node = subprocess.Popen([*inside, "serve"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.addCleanup(node.wait)
        self.addCleanup(node.terminate)

        self.assertEqual(run(*inside, "setnx", "goldbucket", "100", "--timeout=1m"), "1")
        second = attempt(*inside, "setnx", "goldbucket", "200")
        self.assertEqual((second.returncode, second.stdout), (1, "0\n"))
        self.assertEqual(run(*inside, "get", "goldbucket"), "100")

    def test_it_has_one_program_and_does_not_run_as_root(self):
        self.assertEqual(image().config["User"], "65532:65532")
        programs = unpack(image().name).glob("**/*bin/*")
        self.assertEqual([program.name for program in programs], ["nxkv"])

    def test_it_serves_without_tls_only_if_asked_and_stops_cleanly(self):
        volume = scratch() / "data"
        run("cp", "-a", image().root / "data", volume)
        node = Container({}, {"/data": (volume, False)}).start()
        self.assertEqual(node.process.wait(), 2)
        self.assertIn("needs TLS", node.log.read_text())

        node.env["NXKV_INSECURE"] = "1"
        node.start()
        eventually("the node", lambda: "is listening" in node.log.read_text())
        self.assertEqual(node.remove(signal.SIGTERM), 0)

    def test_the_builder_gets_every_source_and_no_build_output(self):
        recipe = scratch() / "Containerfile"
        recipe.write_text("FROM scratch\nCOPY . .\n")
        run(*BUILD, "-f", recipe, "-t", "localhost/context", CHECKOUT)
        context = unpack("localhost/context")
        needed = ["Cargo.*", "LICENSE-*", "crates", "proto", "tests/Cargo.toml", "tests/*.rs", "deploy/image-root.sh"]
        sources = run("git", "-c", "safe.directory=*", "ls-files", *needed, cwd=CHECKOUT).splitlines()
        self.assertEqual([source for source in sources if not (context / source).exists()], [])
        self.assertFalse((context / "target").exists() or (context / ".git").exists())
