"""Models that other people exported. They are kept outside the project."""

import numpy as np
import pytest

from padserve.errors import MalformedBody
from tests.models.running import only_operator, operators, run_operator, sample
from tests.support.needs import SHARED, need_module, shared_lines


def _files(suffix):
    need_module(suffix)
    records = [record for record in shared_lines("models/expected.jsonl") if record["file"].endswith(suffix)]
    assert records
    return [(record, (SHARED / "models" / record["file"]).read_bytes()) for record in records]


def _check(operator, expected):
    assert (operator["op"], operator["input"]["dtype"]) == (expected["kind"], expected["dtype"])
    assert operator["runtime_inputs"] == expected.get("runtime_inputs", [])
    assert operator["layer"].get("pad_value") == expected.get("pad_value")
    quantization = {key: expected[key] for key in ("scale", "zero_point") if key in expected}
    assert operator["input"].get("quantization", {}) == quantization
    for side in ("input", "output"):
        lengths = zip(operator[side]["shape"], expected[f"{side}_shape"], strict=True)
        assert all(found in (None, length) for found, length in lengths)
    tensor = sample(expected["dtype"], expected["input_shape"])
    value = {"constant_values": expected.get("pad_value", 0)} if expected["mode"] == "constant" else {}
    padded = np.pad(tensor, expected["paddings"], expected["mode"], **value)
    np.testing.assert_array_equal(run_operator(operator, tensor), padded, strict=True)


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_every_operator_is_found_and_pads_as_expected(suffix):
    for record, data in _files(suffix):
        for operator, expected in zip(operators(data), record["operators"], strict=True):
            _check(operator, expected)


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_partial_download_is_malformed(suffix, share):
    for _, data in _files(suffix):
        with pytest.raises(MalformedBody):
            operators(data[: int(len(data) * share)])


def test_seanet_reproduces_its_golden_output():
    (data,) = [data for record, data in _files("tflite") if record["file"] == "seanet_pad0.tflite"]
    operator = only_operator(data)
    given, golden = (
        np.loadtxt(SHARED / "models" / f"seanet_pad0_{name}_int16.csv", np.int16, delimiter=",")
        for name in ("input0", "golden")
    )
    padded = run_operator(operator, given.reshape(operator["input"]["shape"]))
    np.testing.assert_array_equal(padded, golden.reshape(operator["output"]["shape"]), strict=True)
