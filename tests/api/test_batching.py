import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import padserve
from padserve.core.plan import MODES


def test_tokens(backend):
    batch, mask = padserve.collate([[1, 2, 3], [4], []], mask="int64", pad_value=-1, backend=backend)
    assert batch.tolist() == [[1, 2, 3], [4, -1, -1], [-1, -1, -1]]
    assert (batch.dtype, mask.dtype) == (np.int64, np.int64)
    assert mask.tolist() == [[1, 1, 1], [1, 0, 0], [0, 0, 0]]


def test_left_padded_and_capped(backend):
    fit = {"align": "end", "multiple": 4, "max_shape": 4, "crop": True}
    batch, mask = padserve.collate([range(1, 7), [9]], fit=fit, dtype="uint8", mask=True, backend=backend)
    assert batch.tolist() == [[3, 4, 5, 6], [0, 0, 0, 9]]
    assert mask.tolist() == [[True] * 4, [False, False, False, True]]


def test_arrays_of_one_type_under_two_names_and_byte_orders():
    items = [np.array([1], np.longlong), np.array([2, 3], ">i8"), np.array([4], np.int64)]
    assert padserve.collate(items).tolist() == [[1, 0], [2, 3], [4, 0]]
    assert padserve.collate(items[1:2]).tolist() == [[2, 3]]


def test_scalars_and_mixed_lists():
    assert padserve.collate([np.int8(1), np.int8(2)], mask=True)[1].tolist() == [True, True]
    assert padserve.collate(iter([[1], [2.5, 3]])).tolist() == [[1, 0], [2.5, 3]]


@settings(max_examples=150)
@given(st.data())
def test_equals_padding_each_item(data):
    rank = data.draw(st.integers(1, 3))
    axes = data.draw(st.lists(st.integers(0, rank - 1), unique=True))
    mode, sides = data.draw(st.sampled_from(MODES)), st.sampled_from(["start", "end", "center"])
    lengths = st.integers(int(mode != "constant"), 6)
    shapes = [[data.draw(lengths) if axis in axes else 3 for axis in range(rank)] for _ in range(3)]
    items = [np.arange(1, 1 + np.prod(shape), dtype=np.int16).reshape(shape[::-1]).T for shape in shapes]
    fit = {"shape": [data.draw(st.integers(0, 8)) for _ in axes], "align": data.draw(sides), "crop": data.draw(sides)}
    batch, mask = padserve.collate(items, fit=fit, axes=axes, mode=mode, pad_value=-5, mask=True)
    for index, item in enumerate(items):
        expected = padserve.pad(item, fit=fit, axes=axes, mode=mode, pad_value=-5, backend="reference")
        np.testing.assert_array_equal(batch[index], expected, strict=True)
        content = padserve.pad(np.ones(item.shape, bool), fit=fit, axes=axes, backend="reference")
        np.testing.assert_array_equal(mask[index], content.any(tuple(set(range(rank)) - set(axes))), strict=True)


def test_many_items_on_several_threads():
    items = [np.full((length, 80), length, np.float32) for length in range(1, 400, 3)]
    batch = padserve.collate(items, axes=[0], threads=3)
    np.testing.assert_array_equal(batch, [np.pad(item, [(0, 397 - len(item)), (0, 0)]) for item in items])


@pytest.mark.parametrize(
    ("items", "fields", "field"),
    [
        ([], {}, "tensors"),
        ([np.zeros(2, np.int32), np.zeros(2, np.int64)], {}, "tensors.1.dtype"),
        ([np.zeros(2), np.zeros((2, 1))], {}, "tensors.1.shape"),
        ([np.zeros((2, 3)), np.zeros((2, 4))], {"axes": [0]}, "tensors.1.shape"),
        ([np.zeros(2), np.zeros(0)], {"mode": "edge"}, "tensors.1.shape"),
        ([np.zeros([1] * 8)], {}, "tensors"),
        ([np.zeros(5)], {"fit": {"shape": 4}}, "fit"),
        ([[1], [300]], {"dtype": "uint8"}, "tensors.1"),
        ([[1]], {"mask": "yes"}, "mask"),
        ([[1]], {"paddings": 1}, "paddings"),
        ([[1]], {"quantization": {"scale": [1], "axis": 0}}, "tensors.0.quantization"),
    ],
)
def test_refusals(items, fields, field):
    with pytest.raises(padserve.InvalidRequest) as caught:
        padserve.collate(items, **fields)
    assert caught.value.field == field
