"""The layer found in a file gives what the file's own runtime gives."""

import io

import numpy as np
import pytest

from tests.models import tflite_cases
from tests.models.running import only_operator, operators, run_operator, sample
from tests.peers import runtimes
from tests.support.needs import need_module

need_module("onnx")

from tests.models import onnx_cases  # noqa: E402

pytestmark = pytest.mark.peers


def _check(data, runtime):
    operator = only_operator(data)
    tensor = sample(operator["input"]["dtype"], (2, 3))
    theirs = runtime(data, tensor)
    assert theirs is not None
    np.testing.assert_array_equal(run_operator(operator, tensor), theirs, strict=True)


@pytest.mark.parametrize("name", tflite_cases.GOOD)
def test_litert(name):
    _check(tflite_cases.GOOD[name][0], runtimes.litert)


@pytest.mark.parametrize("name", [name for name in onnx_cases.GOOD if name != "opset 1"])  # ONNX Runtime has no Pad-1.
def test_onnx_runtime(name):
    _check(onnx_cases.GOOD[name][0], runtimes.onnx_runtime)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [9, 11, 13, 17, 20])
@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate"])
@pytest.mark.parametrize("amounts_from_shape", [False, True])
def test_pytorch_export(opset, mode, amounts_from_shape):
    """Two pads in a row with an open batch, and no folding by the exporter."""
    torch = need_module("torch")

    class TwoPads(torch.nn.Module):
        def forward(self, x):
            for multiple in (4, 5):
                right = -x.shape[-1] % multiple if amounts_from_shape and opset >= 11 else 1
                x = torch.nn.functional.pad(x, (0, right, 2, 1), mode, -1.5 if mode == "constant" else None)
            return x

    tensor, file = sample("float32", (2, 3, 5, 6)), io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "do_constant_folding": False, "dynamo": False}
    torch.onnx.export(TwoPads(), (torch.from_numpy(tensor),), file, opset_version=opset, **options)
    first, second = operators(file.getvalue())
    expected = TwoPads()(torch.from_numpy(tensor)).numpy()
    np.testing.assert_array_equal(run_operator(second, run_operator(first, tensor)), expected, strict=True)
    assert second["output"]["shape"] == [None, *expected.shape[1:]]
