import subprocess
import sys

import numpy as np
import pytest

from tests.support.server import Server, free_port, padded_array

FRAME = """
[input]
dtype = "uint8"
shape = [-1, 2]
quantization = { scale = 0.1, zero_point = 7 }

[[layers]]
fit = { shape = [3, -1] }
"""


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "frame.toml").write_text(FRAME)
    with Server("--models", folder) as server:
        yield server


def test_a_request_may_leave_out_what_the_model_fixes(named):
    for tensor in (
        {"data": [1, 2]},
        {"data": [[1, 2]], "quantization": {"scale": float(np.float32(0.1)), "zero_point": 7}},
    ):
        reply = named.http.post("/v1/pad", json={"model": "frame", "tensor": tensor}).json()
        assert reply["tensor"]["data"] == [1, 2, 7, 7, 7, 7]
    reply = named.post_msgpack("/v1/pad", {"model": "frame", "tensor": {"data": b"\1\2\3\4"}})
    assert padded_array(reply.content).tolist() == [[1, 2], [3, 4], [7, 7]]
    assert named.http.post("/v1/pad/raw?model=frame", content=b"\1\2").content == b"\1\2\7\7\7\7"
    assert "-1" in named.http.post("/v1/plan", json={"model": "frame"}).json()["error"]
    assert [model["name"] for model in named.http.get("/v1/models").json()["models"]] == ["frame"]


@pytest.mark.parametrize(
    "wrong", [{"dtype": "int8"}, {"shape": [2, 1]}, {"shape": [2]}, {"quantization": {"scale": 1}}]
)
def test_a_request_must_agree_with_the_model(named, wrong):
    error = named.http.post("/v1/pad", json={"model": "frame", "tensor": {"data": [1, 2], **wrong}}).json()
    assert error["field"] == f"tensor.{next(iter(wrong))}"
    assert "the model takes" in error["error"]


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_bad_file_stops_the_start(tmp_path, workers):
    (tmp_path / "typo.toml").write_text("[[layers]]\npadings = 1\n")
    command = [sys.executable, "-m", "padserve", "serve", "--port", str(free_port()), "--models", tmp_path]
    run = subprocess.run([*command, "--workers", workers], capture_output=True, text=True, timeout=60, check=False)
    assert run.returncode == 1
    assert "typo.toml" in run.stderr
    assert "padings" in run.stderr
    assert "Traceback" not in run.stderr
