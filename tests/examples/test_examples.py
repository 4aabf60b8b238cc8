"""Each example, run as its README says, against a real server."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.support.needs import ROOT, need_program

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(server, tmp_path):
    """Runs a command in an empty folder, and gives the lines that it printed."""

    def run(*command):
        environment = os.environ | {"PADSERVE_URL": server.url}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


@pytest.mark.parametrize(
    ("size", "content", "box"),
    [((1280, 720), np.s_[140:500], [400, 120, 800, 520]), ((160, 320), np.s_[:, 160:480], [20, 100, 120, 200])],
)
def test_letterbox(run, tmp_path, size, content, box):
    Image.new("RGB", size, (255, 0, 51)).save(tmp_path / "in.png")
    described, in_process = run(sys.executable, EXAMPLES / "letterbox.py", "in.png", "200", "200", "400", "400")
    need_program("curl")
    [by_curl] = run("sh", EXAMPLES / "letterbox.sh", "in.png", "200", "200", "400", "400")
    assert described == "float32 [3, 640, 640]"
    assert json.loads(in_process) == json.loads(by_curl) == box
    expected = np.full((640, 640, 3), 114 / 255)
    expected[content] = (1, 0, 0.2)
    np.testing.assert_allclose(np.load(tmp_path / "input.npy"), expected.transpose(2, 0, 1), 1e-6)


@pytest.mark.parametrize("discs", [[], [(300, 200, 90), (1000, 500, 40)]])
def test_two_stage(run, tmp_path, discs):
    ys, xs = np.indices((720, 1280)) + 0.5
    is_red = sum((np.hypot(xs - x, ys - y) < radius for x, y, radius in discs), 0 * xs) > 0
    chroma = np.where(is_red[::2, ::2, None], [90, 240], 128).reshape(360, 1280)
    np.concatenate([np.where(is_red, 81, 120), chroma]).astype(np.uint8).tofile(tmp_path / "frame.nv12")
    printed = run(sys.executable, EXAMPLES / "two_stage.py", "frame.nv12", "720", "1280")
    for found, (x, y, radius) in zip(map(json.loads, printed), discs, strict=True):
        np.testing.assert_allclose(found["box"][:4], [x - radius, y - radius, x + radius, y + radius], atol=2)
        np.testing.assert_allclose(found["keypoint"][:2], [x, y], atol=1)
        assert (found["box"][4:], found["keypoint"][2]) == ([0.9, 17], 1)
        assert found["area"] == pytest.approx(np.pi * radius**2, rel=0.02)


def test_collate_tokens(run):
    ids, mask = map(json.loads, run(sys.executable, EXAMPLES / "collate_tokens.py"))
    assert ids == [[101, 7592, 102] + [0] * 5, [101, 2129, 2024, 2017, 1029, 102, 0, 0], [101, 102] + [0] * 6]
    assert mask == [[1] * length + [0] * (8 - length) for length in (3, 6, 2)]


def test_curl(run):
    need_program("curl")
    reply, raw = run("sh", EXAMPLES / "curl.sh")
    assert json.loads(reply)["tensor"] == {"dtype": "int32", "shape": [7], "data": [3, 2, 1, 2, 3, 2, 1]}
    assert raw == "..hello.."


def test_node(run, tmp_path):
    for name in ("package.json", "pad.mjs"):
        shutil.copy(EXAMPLES / "node" / name, tmp_path)
    run(need_program("npm"), "install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-update-notifier")
    [printed] = run(need_program("node"), "pad.mjs")
    assert json.loads(printed) == {"shape": [3, 3], "values": [-1, 1.5, 2, -1, 3, 4, -1, -1, -1]}


def test_c(run):
    run(need_program("cc"), "-std=c99", "-Wall", "-Wextra", "-Werror", EXAMPLES / "raw.c", "-o", "raw")
    assert run("./raw") == ["-7 -7 -7 -7 -7", "-7 1 2 3 -7", "-7 4 5 600 -7"]


def test_triton_client(run):
    [printed] = run(sys.executable, EXAMPLES / "triton_client.py")
    assert json.loads(printed) == [[3, 2, 1, 2, 3, 2], [6, 5, 4, 5, 6, 5]]
