"""The image, as buildah makes it from deploy/Containerfile.

The first stage would pull a base image and make a release build. Its place is taken by a directory
that the same script fills from NXKV_BIN. The last stage is built as it is written.
"""

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path

from support import CHECKOUT, run, scratch

STORE = scratch()
BUILDAH = ("buildah", "--root", STORE / "root", "--runroot", STORE / "run", "--storage-driver", "vfs")
BUILD = (*BUILDAH, "build", "--isolation", "chroot", "--pull-never")


@dataclass
class Image:
    name: str
    root: Path
    config: dict


def unpack(name):
    """A copy of an image's files."""
    return Path(run(*BUILDAH, "mount", run(*BUILDAH, "from", "--pull-never", name)))


@functools.cache
def image():
    name, stage = "localhost/nxkv:test", scratch()
    run(CHECKOUT / "deploy/image-root.sh", os.environ["NXKV_BIN"], stage / "image")
    run(*BUILD, "--build-context", f"build={stage}", "-f", "deploy/Containerfile", "-t", name, ".", cwd=CHECKOUT)
    config = json.loads(run(*BUILDAH, "inspect", "--type", "image", name))["OCIv1"]["config"]
    return Image(name, unpack(name), config)
