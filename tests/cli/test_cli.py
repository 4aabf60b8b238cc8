import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import padserve
from padserve.cli import main
from padserve.cli.serve import serve
from padserve.core.fit import Fit
from padserve.core.layer import Layer
from padserve.formats.query import QUERY_FIELDS
from padserve.server import Settings
from tests.support.needs import SHARED, shared_lines
from tests.support.server import Server, free_port

ARRAY = np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3))


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def files(tmp_path):
    np.save(tmp_path / "in.npy", ARRAY)
    return tmp_path / "in.npy", tmp_path / "out"


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--paddings", "-1, 1, 2, 2", "--mode", "Reflect"], np.pad(ARRAY[1:], [(0, 1), (2, 2)], "reflect")),
        (["--fit-shape", "3,-1", "--scale", "0.5", "--real-pad-value", "4"], [*ARRAY, [8] * 3]),
    ],
)
def test_pad(files, server, is_remote, flags, expected):
    assert run("pad", *files, *flags, *(["--url", server.url] if is_remote else [])).exit_code == 0
    np.testing.assert_array_equal(np.load(files[1]), expected)


def test_pad_by_a_named_model(files, tmp_path):
    (tmp_path / "one.toml").write_text("[[layers]]\npaddings = 1")
    assert run("pad", *files, "--model", "one", "--models", tmp_path).exit_code == 0
    np.testing.assert_array_equal(np.load(files[1]), np.pad(ARRAY, 1))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "needs paddings or fit"),
        (["--paddings", "1", "--pad-value", "1e9"], "does not fit int16"),
        (["--paddings", "one"], "must be numbers"),
        (["--paddings", "1", "--dtype", "uint16"], "holds int16"),
        (["--paddings", "100000000"], "not enough memory"),
        (["--paddings", "1", "--url", f"http://127.0.0.1:{free_port()}"], "cannot be reached"),
    ],
)
def test_a_failure_is_one_sentence_and_leaves_the_output_alone(files, flags, words):
    files[1].write_text("before")
    result = run("pad", *files, *flags)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert words in result.stderr
    assert files[1].read_text() == "before"


def test_files_that_cannot_be_used(files, tmp_path):
    assert "No such file" in run("pad", tmp_path / "absent.npy", files[1], "--paddings", 1).stderr
    assert "not a .npy file" in run("pad", __file__, files[1], "--paddings", 1).stderr
    assert "cannot be written" in run("pad", files[0], tmp_path / "absent/out.npy", "--paddings", 1).stderr
    assert "neither a TFLite" in run("inspect", __file__).stderr


def test_inspect(tmp_path):
    from onnx import TensorProto, helper

    node = helper.make_node("Pad", ["x"], ["y"], "edge\x1b[31m", pads=[0, 1, 0, 2], value=-np.inf)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in (("x", ["n", 3]), ("y", None))
    )
    model = helper.make_model(helper.make_graph([node], "g", [x], [y]), opset_imports=[helper.make_opsetid("", 2)])
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    table = run("inspect", tmp_path / "m.onnx").stdout
    assert all(word in table for word in ("Pad", "?x3", "?x6", "-inf", "edge\\u001b"))
    assert (
        json.loads(run("inspect", tmp_path / "m.onnx", "--json").stdout)["operators"][0]["layer"]["pad_value"]
        == "-Infinity"
    )


def test_inspect_has_a_row_for_each_operator():
    for model in shared_lines("models/expected.jsonl"):
        assert run("inspect", SHARED / "models" / model["file"]).stdout.count("\n") == 2 + len(model["operators"])


def test_devices_and_bench():
    backends = json.loads(run("devices", "--json", "--opencl-device", "no such device").stdout)["backends"]
    assert [(found["name"], found["available"]) for found in backends] == [
        ("cpu", True),
        ("opencl", False),
        ("reference", True),
    ]
    rows = json.loads(run("bench", "--backend", "cpu", "--iterations", 1, "--json").stdout)["workloads"]
    assert all(
        row["results"][0]["speedup_vs_numpy"] == pytest.approx(row["numpy_ms"] / row["results"][0]["median_ms"])
        for row in rows
    )
    assert "letterbox" in run("bench", "--backend", "cpu", "--iterations", 1).stdout


def test_every_setting_is_a_flag_and_a_wrong_one_is_named():
    assert {option.name for option in serve.params} == set(Settings.model_fields) - {"metrics_dir"}
    assert "--max-body-bytes (PADSERVE_MAX_BODY_BYTES)" in run("serve", "--max-body-bytes", "lots").stderr


@pytest.mark.parametrize(("flags", "words"), [(["--version"], padserve.__version__), (["pad", "--help"], "Examples")])
def test_help_and_version_load_nothing_heavy(flags, words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "padserve", *flags], capture_output=True, text=True, check=True
    )
    assert words in done.stdout
    assert not any(f" {name}\n" in done.stderr for name in ("numpy", "pydantic", "fastapi", "httpx"))


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_an_output_keeps_its_mode_and_may_have_a_long_name(files, mode):
    target = files[1].with_name("x" * 255)
    target.touch()
    target.chmod(mode)
    assert run("pad", files[0], target, "--paddings", 1).exit_code == 0
    assert (np.load(target).shape, target.stat().st_mode & 0o777) == ((4, 5), mode)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_no_partial_file(files, number):
    prelude = (
        "import os, signal; signal.signal(signal.SIGINT, signal.default_int_handler); signal.signal(1, signal.SIG_DFL)"
    )
    script = f"{prelude}; os.fsync = lambda _: signal.raise_signal({number}); from padserve.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "pad", *files, "--paddings", "1"], check=False)
    assert done.returncode
    assert list(files[0].parent.iterdir()) == [files[0]]


def test_every_field_of_a_query_is_a_flag(files):
    assert QUERY_FIELDS.keys() <= {option.name for option in main.commands["pad"].params}
    assert {f"fit_{key}" for key in Fit.model_fields} | Layer.model_fields.keys() - {"fit"} <= QUERY_FIELDS.keys()
    assert run("pad", *files, "--fit-square", "--fit-buckets", "2,5", "--axes", "0,1").exit_code == 0
    assert np.load(files[1]).shape == (5, 5)


def test_a_shape_that_lacks_a_named_models_chroma_gets_the_same_advice_from_a_server(tmp_path):
    (tmp_path / "camera.toml").write_text('[letterbox]\nsize = 4\nformat = "nv12"')
    (tmp_path / "frame.yuv").write_bytes(bytes(30 * 44))
    command = ["letterbox", tmp_path / "frame.yuv", tmp_path / "out.npy", "--model", "camera", "--shape", "20,44"]
    with Server("--models", tmp_path) as server:
        remote = run(*command, "--url", server.url)
    assert "lacks the chroma" in remote.stderr
    assert remote.stderr == run(*command, "--models", tmp_path).stderr
