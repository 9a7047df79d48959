"""Runs the image as an engine would: as process 1, as its user, on a read-only root, with an address of its own."""

import os
import shlex
import shutil
import socket
import ssl
import subprocess
from contextlib import closing, suppress
from pathlib import Path

from image import image
from network import Interface, network
from support import PATIENCE_S, attempt, output, scratch

UNSHARE = shutil.which("unshare")


class Container:
    def __init__(self, env, mounts, user=None):
        """`mounts` maps a path inside to one outside, and whether it is read-only."""
        self.env = dict(entry.split("=", 1) for entry in image().config["Env"]) | env
        self.mounts = mounts | {"/etc/resolv.conf": (network().resolv_conf, True), "/dev": (Path("/dev"), False)}
        self.user = user or image().config["User"].split(":")
        self.interface = Interface()
        self.ip = self.interface.ip
        self.log = scratch() / "log"
        self.process = None

    def command_line(self, command):
        root = image().root
        (root / "proc").mkdir(exist_ok=True)
        steps = [["mount", "--bind", "-o", "ro", root, root], ["mount", "-t", "proc", "proc", root / "proc"]]
        for inside, (outside, is_read_only) in self.mounts.items():
            target = root / inside.lstrip("/")
            if outside.is_dir():
                target.mkdir(exist_ok=True)
            else:
                target.touch()
            steps.append(["mount", "--bind", "-o", "ro" if is_read_only else "rw", outside, target])
        variables = [f"{name}={value}" for name, value in self.env.items()]
        place = [f"--root={root}", f"--wd={image().config['WorkingDir']}"]
        user = [f"--setuid={self.user[0]}", f"--setgid={self.user[1]}"]
        steps.append(["exec", "env", "-i", *variables, UNSHARE, *place, *user, *command])
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        enter = ["nsenter", f"--net={self.interface.namespace}", UNSHARE, "--mount", "--pid", "--fork"]
        return [*enter, "sh", "-ec", script]

    def start(self, args=None):
        command = image().config["Entrypoint"] + (args or image().config["Cmd"])
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command_line(command), stdout=log, stderr=log)
        return self

    def attempt(self, *command):
        """As `docker exec` or `kubectl exec`."""
        return attempt(*self.command_line(command))

    def nxkv(self, *args):
        return output(self.attempt("nxkv", *args))

    def remove(self, signal):
        """Signals process 1, and returns its exit code."""
        while self.process and self.process.poll() is None:
            pid = self.process.pid
            with suppress(FileNotFoundError, ProcessLookupError):
                for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                    os.kill(int(child), signal)
                    self.process.wait(PATIENCE_S)
        self.interface.unplug()
        return self.process and self.process.returncode


def redis(host, port, *commands, ca=None):
    """Sends inline commands to a name, and returns the replies' lines without their lengths."""
    connection = socket.create_connection((network().resolve(host)[0], port), PATIENCE_S)
    if ca:
        connection = ssl.create_default_context(cafile=ca).wrap_socket(connection, server_hostname=host)
    with closing(connection), connection.makefile() as replies:
        connection.sendall("".join(f"{command}\r\n" for command in (*commands, "QUIT")).encode())
        return [line.strip() for line in replies if line[0] not in "*$"][:-1]
