import numpy as np
import pytest

import padserve

ROW = [3, 4, 5, 6]
SQUARE = [[1, 2], [3, 4]]
PER_CHANNEL = {"scale": [0.5, 0.25], "axis": -1, "zero_point": 2}


@pytest.mark.parametrize(
    ("tensor", "fields", "expected"),
    [
        (ROW, {"paddings": [[-1, 2]]}, [4, 5, 6, 0, 0]),
        (ROW, {"paddings": [[-6, 4]], "pad_value": 7}, [7, 7]),
        (ROW, {"paddings": [[3, -6]], "pad_value": 7}, [7]),
        (ROW, {"paddings": [-2, 3], "mode": "REFLECT"}, [5, 6, 5, 6, 5]),
        (ROW, {"paddings": [-2, 3], "mode": "reflect", "dialect": "torch"}, [5, 6, 5, 4, 3]),
        (ROW, {"paddings": [-5, 3], "mode": "replicate", "dialect": "torch"}, [6, 6]),
        (ROW, {"paddings": [-1, 2], "mode": "circular", "dialect": "Torch"}, [4, 5, 6, 4, 5]),
        (ROW, {"paddings": [4, 0], "mode": "symmetric", "dialect": "onnx"}, [6, 5, 4, 3, *ROW]),
        (ROW, {"paddings": [-(2**56), 2**56 - 2], "mode": "edge", "dialect": "torch"}, [6, 6]),
        (ROW, {"paddings": [2**56 - 2, -(2**56)], "mode": "edge", "dialect": "torch"}, [3, 3]),
        (ROW, {"paddings": [2**56 - 2, -(2**56)], "pad_value": 1}, [1, 1]),
        ([4, 9], {"paddings": [[3, 0]], "mode": "reflect"}, [9, 4, 9, 4, 9]),
        ([7], {"paddings": 2, "mode": "reflect", "pad_value": 1}, [7] * 5),
        (5, {"paddings": []}, 5),
        (5, {"paddings": 3}, 5),
        (SQUARE, {"paddings": [[1, 0]]}, [[0, 0, 0], [0, 1, 2], [0, 3, 4]]),
        (SQUARE, {"paddings": [[1, 0]], "dialect": "acl"}, [[0, 1, 2], [0, 3, 4]]),
        (SQUARE, {"paddings": [1, 0, 0, 1], "dialect": "onnx"}, [[0, 0, 0], [1, 2, 0], [3, 4, 0]]),
        (SQUARE, {"paddings": [1, 0, 0, 1], "dialect": "torch"}, [[0, 1, 2], [0, 3, 4], [0, 0, 0]]),
        (SQUARE, {"paddings": [[1, 0], [0, 0]], "axes": [-1, 0], "dialect": "tflite"}, [[0, 1, 2], [0, 3, 4]]),
        (SQUARE, {"paddings": (0, 1), "axes": [0], "channel_values": [8, 9]}, [*SQUARE, [8, 9]]),
        (SQUARE, {"paddings": (0, 1), "axes": [0], "quantization": PER_CHANNEL}, [*SQUARE, [2, 2]]),
        ([1], {"paddings": [1, 0], "real_pad_value": 10, "quantization": {"scale": 0.5, "zero_point": -7}}, [13, 1]),
        ([1], {"paddings": [1, 0], "real_pad_value": 10.0}, [10, 1]),
        (ROW, {"fit": {"shape": 7, "align": "center"}}, [0, *ROW, 0, 0]),
        (ROW, {"fit": {"multiple": 3, "align": "end"}, "dialect": "torch", "axes": [0]}, [0, 0, *ROW]),
        (ROW, {"fit": {"shape": 5, "multiple": 4, "max_shape": 6}}, [*ROW, 0, 0]),
        (ROW, {"fit": {"shape": 1, "crop": "center"}}, [4]),
        (ROW, {"fit": {"max_shape": 3, "crop": True, "align": "end"}}, [4, 5, 6]),
        (SQUARE, {"fit": {"shape": [None, 3]}, "mode": "edge"}, [[1, 2, 2], [3, 4, 4]]),
        (SQUARE, {"fit": {"shape": [-1, 1], "crop": "start"}}, [[1], [3]]),
    ],
)
def test_meaning(tensor, fields, expected, backend):
    assert padserve.pad(tensor, dtype="int8", backend=backend, **fields).tolist() == expected


@pytest.mark.parametrize(
    ("tensor", "fields", "field", "words"),
    [
        (ROW, {}, "paddings", "needs paddings or fit"),
        (ROW, {"paddings": 1, "fit": {}}, "fit", "not both"),
        (ROW, {"padings": 1}, "padings", "did you mean 'paddings'"),
        (ROW, {"paddings": 1.5}, "paddings", "whole numbers"),
        (ROW, {"paddings": True}, "paddings", "whole numbers"),
        (ROW, {"paddings": [[1, 2, 3]]}, "paddings", "pairs"),
        (ROW, {"paddings": [[-3, -2]]}, "paddings", "at -1"),
        (ROW, {"paddings": [[-4, 1]], "mode": "edge"}, "paddings", "no element"),
        ([], {"paddings": 1, "mode": "wrap"}, "paddings", "no element"),
        (ROW, {"paddings": [[-1, 0]], "dialect": "armnn"}, "paddings", "cannot crop"),
        (ROW, {"paddings": [[4, 0]], "dialect": "tflite", "mode": "reflect"}, "paddings", "at most 3"),
        (ROW, {"paddings": [[5, 0]], "dialect": "acl", "mode": "symmetric"}, "paddings", "at most 4"),
        (ROW, {"paddings": [-2, 2], "dialect": "onnx", "mode": "reflect"}, "paddings", "at most 1"),
        (ROW, {"paddings": [0, 5], "dialect": "torch", "mode": "wrap"}, "paddings", "at most 4"),
        (ROW, {"paddings": [1, 1, 1, 1], "dialect": "torch"}, "paddings", "1 axes"),
        (SQUARE, {"paddings": [1, 1, 1, 1]}, "paddings", "numpy dialect takes"),
        (SQUARE, {"paddings": [[1, 1]], "dialect": "tflite"}, "paddings", "2 axes"),
        (ROW, {"paddings": [1, 1], "dialect": "torch", "axes": [0]}, "axes", "no axes"),
        (SQUARE, {"paddings": 1, "axes": [1, -1]}, "axes", "twice"),
        (SQUARE, {"paddings": 1, "axes": [2]}, "axes", "rank 2"),
        (ROW, {"paddings": 1, "mode": "mean"}, "mode", "one of constant"),
        (ROW, {"paddings": 1, "mode": "edge", "pad_value": 128}, "pad_value", "128 does not fit int8"),
        (ROW, {"paddings": 1, "pad_value": 1, "real_pad_value": 1}, "real_pad_value", "only one"),
        (ROW, {"paddings": 1, "real_pad_value": np.nan, "quantization": {"scale": 1}}, "real_pad_value", "NaN"),
        (SQUARE, {"paddings": 1, "channel_values": [1, 2]}, "channel_values", "last axis"),
        (SQUARE, {"paddings": 1, "axes": [0], "channel_values": [1]}, "channel_values", "1 entries"),
        (SQUARE, {"paddings": 1, "quantization": PER_CHANNEL}, "paddings", "scale per channel"),
        (SQUARE, {"paddings": 0, "real_pad_value": 0, "quantization": PER_CHANNEL}, "real_pad_value", "one scale"),
        (ROW, {"paddings": 0, "quantization": PER_CHANNEL}, "quantization.scale", "2 scales"),
        (ROW, {"paddings": 1, "quantization": {"scale": 0}}, "quantization.scale", "positive"),
        (ROW, {"paddings": 1, "quantization": {"scale": 1, "zero_point": 128}}, "quantization.zero_point", "128"),
        (ROW, {"paddings": 1, "dtype": "float32", "quantization": {"scale": 1}}, "quantization", "integer types"),
        (ROW, {"paddings": 1, "dtype": "qasymm8"}, "quantization", "needs quantization"),
        (ROW, {"fit": {"shape": 3}}, "fit", "fit.crop"),
        (ROW, {"fit": {"multiple": 0}}, "fit.multiple", "at least 1"),
        (ROW, {"fit": {"shap": 3}}, "fit.shap", "did you mean 'shape'"),
        (SQUARE, {"fit": {"multiple": 4}}, "fit.multiple", "give axes"),
        (SQUARE, {"fit": {"shape": [4]}}, "fit.shape", "1 entries for 2 axes"),
    ],
)
def test_refusals(tensor, fields, field, words):
    with pytest.raises(padserve.InvalidRequest, match=words) as caught:
        padserve.pad(tensor, **{"dtype": "int8", **fields})
    assert caught.value.field == field


@pytest.mark.parametrize("paddings", [2**62, 10**30, [[0, 0], [0, 2**63]]])
def test_an_output_that_cannot_be_addressed(paddings):
    with pytest.raises(padserve.TooLarge):
        padserve.pad(np.zeros((0, 1)), paddings)


@pytest.mark.parametrize("rank", [2, 3, 4])
@pytest.mark.parametrize(
    ("dtype", "quantization", "real", "border"),
    [
        ("float32", None, None, 0),
        ("float32", None, 1.5, 1.5),
        ("QAsymm8", {"scale": 2.0, "zero_point": 9}, None, 9),
        ("QAsymm8", {"scale": 2.0, "zero_point": 9}, 5.0, 12),
        ("QSymm16", {"scale": 0.25}, None, 0),
        ("QSymm16", {"scale": 0.25}, -100.0, -400),
    ],
)
def test_arm_nn_types_and_ranks(backend, rank, dtype, quantization, real, border):
    values = np.arange(20, 20 + 3**rank).reshape([3] * rank)
    pairs = [[1, 2], [0, 1], [3, 0], [2, 2]][:rank]
    fields = {"dtype": dtype, "quantization": quantization, "real_pad_value": real, "dialect": "armnn"}
    result = padserve.pad(values.tolist(), pairs, backend=backend, **fields)
    np.testing.assert_array_equal(result, np.pad(values.astype(float), pairs, constant_values=border))
