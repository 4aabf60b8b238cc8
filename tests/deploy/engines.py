"""Builds deploy/Dockerfile, and gives the command that runs the image on this machine's network."""

import json
import os
import shutil
import subprocess

from tests.support.needs import ROOT, need_program

IMAGE = "padserve:test"


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()


def has_docker_engine():
    return shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


class Docker:
    def __init__(self):
        output_of("docker", "build", "--file", ROOT / "deploy/Dockerfile", "--tag", IMAGE, ROOT)

    def command(self, volume, *arguments):
        return ["docker", "run", "--rm", "--network", "host", "--volume", volume, IMAGE, *arguments]

    def python(self, code):
        return output_of("docker", "run", "--rm", "--entrypoint", "python3", IMAGE, "-c", code)


class Buildah:
    """Needs root, but no engine and no registry: it makes its own Debian, and keeps all it stores in `folder`."""

    def __init__(self, folder):
        stores = ("--root", folder / "images", "--runroot", folder / "run", "--storage-driver", "vfs")
        self._buildah = (need_program("buildah"), *stores)
        base = self._do("from", "scratch")
        output_of(need_program("debootstrap"), "--variant=minbase", "bookworm", self._do("mount", base))
        self._do("commit", "--rm", base, "base")
        recipe = ("--file", ROOT / "deploy/Dockerfile", "--from", "localhost/base", "--format", "docker")
        self._do("build", "--isolation", "chroot", *recipe, *_lend_pip_certificates(folder), "--tag", IMAGE, ROOT)
        self._container = self._do("from", "--pull-never", IMAGE)
        self._entrypoint = json.loads(self._do("inspect", self._container))["Docker"]["config"]["Entrypoint"]

    def command(self, volume, *arguments):
        run = ("run", "--isolation", "chroot", "--volume", volume, self._container, "--")
        return [*self._buildah, *run, *self._entrypoint, *arguments]

    def python(self, code):
        return self._do("run", "--isolation", "chroot", self._container, "--", "python3", "-c", code)

    def _do(self, *arguments):
        return output_of(*self._buildah, *arguments)


def _lend_pip_certificates(folder):
    """Behind a proxy, the build's pip must trust what this machine's does. Volumes do not become part of the image."""
    if not (certificates := os.environ.get("PIP_CERT")):
        return []
    (folder / "pip.conf").write_text("[global]\ncert = /run/pip.pem\n")
    return ["--volume", f"{certificates}:/run/pip.pem:ro", "--volume", f"{folder / 'pip.conf'}:/etc/pip.conf:ro"]
