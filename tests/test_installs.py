"""The wheel, the sdist and a git URL, each installed outside the checkout with no extra."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.needs import ROOT
from tests.support.picture_files import sample
from tools.launcher import NO_OPENCL, Process, free_port

pytestmark = [pytest.mark.installs, pytest.mark.timeout(600)]
APART = {"PYTHONPATH": "", **NO_OPENCL}
PROGRAM = """
import sys, importlib.resources, padserve, padserve.numpy
assert padserve.__file__.startswith(sys.prefix)
assert padserve.pad([1, 2], 1, mode="edge").tolist() == [1, 1, 2, 2]
assert padserve.letterbox(open("photo.jpg", "rb").read(), 64, layout="chw")[0].shape == (3, 64, 64)
assert all((importlib.resources.files("padserve") / name).is_file() for name in ("py.typed", "kernels/opencl/pad.cl"))
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=os.environ | APART, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With both distributions, a repository, and one venv, so that the dependencies are fetched once."""
    folder = tmp_path_factory.mktemp("installs")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "--git-dir", folder / "repository.git")
    run("git", "init", "--bare", "repository.git", cwd=folder)
    run(*git, "--work-tree", ROOT, "add", "--all", cwd=ROOT)
    run(*git, "--work-tree", ROOT, "commit", "--message", "The tree as it stands", cwd=ROOT)
    # Only the tests' tritonclient holds ml_dtypes back, at a release that is 22 MB larger than the one that users get.
    (folder / "pins.txt").write_text(
        re.sub("ml_dtypes==.*", "ml_dtypes==0.7.0", (ROOT / "constraints.txt").read_text())
    )
    (folder / "photo.jpg").write_bytes(sample("JPEG RGB"))
    return folder


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_it_pads_letterboxes_and_serves(folder, source):
    programs = folder / "venv/bin"
    run(programs / "pip", "uninstall", "--yes", "padserve", cwd=folder)
    run(
        programs / "pip",
        "install",
        "--constraint",
        "pins.txt",
        next(folder.glob(source), f"git+{folder.as_uri()}/repository.git"),
        cwd=folder,
    )
    assert int(run("du", "--summarize", "--bytes", "venv", cwd=folder).split()[0]) < 200_000_000
    run(programs / "python", "-c", PROGRAM, cwd=folder)

    (folder / "down.toml").write_text(f'[upstream]\nurl = "http://127.0.0.1:{free_port()}"')
    port = free_port()
    with Process([programs / "padserve", "serve", "--port", port, "--models", folder], port, APART) as server:
        assert server.http.post("/v1/pad/raw?dtype=uint8&shape=1&paddings=1,0&pad_value=46", content=b"a").text == ".a"
        boxed = server.http.post("/v1/letterbox?size=8", content=sample("JPEG RGB"))
        assert boxed.headers["padserve-shape"] == "8,8,3"
        paths = ("/", "/static/main.js", "/static/swagger-ui.css", "/v2/models/down")
        assert [server.http.get(path).status_code for path in paths] == [200, 200, 200, 502]
