"""`padserve.letterbox` on pixels: its fields, batches and placements."""

import functools
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import padserve
from padserve.core.placement import Placement
from tests.support.letterboxes import noise

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, 2)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@pytest.mark.parametrize(
    ("shape", "size", "fields", "scaled", "paddings"),
    [
        ((72, 128), 64, {}, (36, 64), [[14, 14], [0, 0]]),
        ((30, 10), [9, 8], {}, (9, 3), [[0, 0], [2, 3]]),
        ((30, 10), [9, 8], {"align": "start"}, (9, 3), [[0, 0], [0, 5]]),
        ((30, 10), [9, 8], {"align": "end"}, (9, 3), [[0, 0], [5, 0]]),
        ((5, 16), 8, {}, (2, 8), [[3, 3], [0, 0]]),
        ((7, 16), 8, {}, (4, 8), [[2, 2], [0, 0]]),
        ((1, 1000), 4, {}, (1, 4), [[1, 2], [0, 0]]),
        ((1, 1), 5, {}, (5, 5), [[0, 0], [0, 0]]),
        ((2, 3), 8, {"upscale": False}, (2, 3), [[3, 3], [2, 3]]),
        ((72, 128), 64, {"multiple": 16}, (36, 64), [[6, 6], [0, 0]]),
        ((50, 60), 60, {"multiple": 32}, (50, 60), [[5, 5], [0, 0]]),
    ],
)
def test_geometry(backend, shape, size, fields, scaled, paddings):
    y, placed = padserve.letterbox(np.full(shape, 200, np.uint8), size, pad_value=7, backend=backend, **fields)
    assert np.array_equal(y, np.pad(np.full(scaled, 200), paddings, constant_values=7))
    assert (placed.source_shape, placed.paddings) == (list(shape), paddings)
    assert placed.scale == [scaled[0] / shape[0], scaled[1] / shape[1]]


def test_channels_and_layouts(backend):
    x, call = noise(2, 4, 4), functools.partial(padserve.letterbox, size=4, backend=backend)
    expected = np.empty((4, 4, 4), np.uint8)
    expected[...], expected[1:3] = [1, 2, 3, 4], x[..., [2, 1, 0, 3]]
    fields = {"pad_value": [1, 2, 3, 4], "reverse_channels": True}
    assert np.array_equal(call(x, **fields)[0], expected)
    assert np.array_equal(call(x, **fields, layout="chw")[0], expected.transpose(2, 0, 1))
    for grey, layout, shape in (
        (x[..., 0], "hwc", (4, 4)),
        (x[..., :1], "hwc", (4, 4, 1)),
        (x[..., 0], "chw", (1, 4, 4)),
    ):
        assert call(grey, layout=layout)[0].shape == shape


def test_conversions(backend):
    call = functools.partial(padserve.letterbox, RAMP, [17, 16], pad_value=114, align="start", backend=backend)
    levels = call()[0]
    floats = call(dtype="float32", mean=MEAN, std=STD)[0]
    assert floats.dtype == np.float32
    np.testing.assert_allclose(floats, (levels / 255 - MEAN) / STD, rtol=0, atol=5e-7)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        assert call(dtype=dtype, mean=MEAN, std=STD)[0].tobytes() == floats.astype(dtype).tobytes()
    shifted = call(dtype="int8", quantization={"scale": 1 / 255, "zero_point": -128})[0]
    assert np.array_equal(shifted, levels.astype(int) - 128)
    clipped = call(dtype="uint8", quantization={"scale": 0.015, "zero_point": 120}, mean=MEAN, std=STD)[0]
    assert np.array_equal(clipped, (np.round(floats / np.float32(0.015)) + 120).clip(0, 255))


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        *[({"size": size}, "size") for size in (None, 0, -1, [4], [4, 4, 4], 2.5, True, "big")],
        *[({"pad_value": value}, "pad_value") for value in (256, -1, 0.5, [1, 2], [])],
        *[({"dtype": dtype}, "dtype") for dtype in ("int8", "float64", "int32", "nothing")],
        *[({"dtype": "float32", "std": std}, "std") for std in (0, [1, 0, 1], [1, 1], float("nan"))],
        ({"dtype": "float32", "mean": float("inf")}, "mean"),
        ({"dtype": "float32", "mean": 1e29, "std": 1e-29}, "std"),
        ({"mean": 0.5}, "mean"),
        ({"std": 1}, "std"),
        ({"multiple": 0}, "multiple"),
        ({"layout": "nchw"}, "layout"),
        ({"align": "top"}, "align"),
        ({"colour": 3}, "colour"),
        ({"dtype": "float32", "quantization": {"scale": 1}}, "quantization"),
        ({"dtype": "int16", "quantization": {"scale": 1}}, "dtype"),
        ({"dtype": "int8", "quantization": {"scale": 1, "zero_point": 200}}, "quantization"),
        ({"picture": noise(4, 4, 2), "reverse_channels": True}, "reverse_channels"),
        *[({"picture": noise(*shape)}, "picture") for shape in ((4,), (0, 4), (4, 4, 5), (0, 4, 4, 3), (1,) * 5)],
        *[({"picture": picture}, "picture") for picture in (RAMP / 2, RAMP > 0, "a.jpg", Path("a.jpg"), [], None)],
        ({"picture": [RAMP, RAMP[..., 0]]}, "picture.1"),
        ({"picture": [RAMP, RAMP.astype(np.int8)]}, "picture.1"),
        ({"picture": [RAMP, None]}, "picture.1"),
        ({"out": np.empty((8, 8, 3), np.float32)}, "out"),
        ({"out": np.empty((3, 8, 8), np.uint8)}, "out"),
        ({"out": np.broadcast_to(np.uint8(0), (8, 8, 3))}, "out"),
    ],
)
def test_refusals(fields, field):
    padserve.letterbox(RAMP, 1)
    with pytest.raises(padserve.InvalidRequest) as caught:
        padserve.letterbox(**{"picture": RAMP, "size": 8, **fields})
    assert caught.value.field.startswith(field)


def test_sides_past_the_limit():
    for picture, size in ((RAMP, 1 << 25), (np.broadcast_to(np.uint8(0), (1, 1 << 31)), 8)):
        with pytest.raises(padserve.TooLarge):
            padserve.letterbox(picture, size)


def test_a_batch_is_its_pictures_on_one_canvas(backend):
    pictures, fields = [noise(10, 40, 3), noise(9, 20, 3), noise(10, 40, 3, seed=1)], {"layout": "chw", "pad_value": 3}
    batch, placed = padserve.letterbox(pictures, 40, multiple=8, backend=backend, **fields)
    assert batch.shape == (3, 3, 24, 40)
    for picture, item, place in zip(pictures, batch, placed, strict=True):
        alone, place_alone = padserve.letterbox(picture, [24, 40], **fields)
        assert np.array_equal(item, alone)
        assert place == place_alone
    for same in (np.stack(pictures[::2]), tuple(pictures[::2])):
        assert np.array_equal(padserve.letterbox(same, [24, 40], backend=backend, **fields)[0], batch[::2])


def test_out_may_be_strided_or_the_picture_itself(backend):
    x = noise(32, 32, 3)
    expected = padserve.letterbox(x[:9], 32)[0]
    for out in (np.empty_like(x), np.empty_like(x, order="F"), x):
        assert padserve.letterbox(x[:9], 32, out=out, backend=backend)[0] is out
        assert np.array_equal(out, expected)
    stack = noise(2, 8, 8, 3)
    swapped = stack[::-1].copy()
    padserve.letterbox([stack[1], stack[0]], 8, out=stack, backend=backend)
    assert np.array_equal(stack, swapped)


def test_points_go_back_to_the_source():
    placed = padserve.letterbox(noise(72, 128), 64)[1]
    assert placed.to_source([[0, 14, 64, 50], [-5, 0, 99, 63], [10, 20, 30, 40]]).tolist() == [
        [0, 0, 128, 72],
        [0, 0, 128, 72],
        [20, 12, 60, 52],
    ]
    assert placed.to_source(np.array([1, 2], np.uint8)).tolist() == [2, 0]
    assert placed.to_source(np.zeros((0, 4))).shape == (0, 4)
    assert placed.to_source(np.zeros((2, 17, 2), np.float32)).dtype == np.float32
    assert placed.to_source(np.array([10, 20], ml_dtypes.bfloat16)).tolist() == [20, 12]
    for points in (3, [1, 2, 3], ["a", "b"], [[1, 2], [3]]):
        with pytest.raises(padserve.InvalidRequest, match="points"):
            placed.to_source(points)


def test_pickling_and_json():
    call = pickle.loads(pickle.dumps(functools.partial(padserve.letterbox, size=49)))
    placed = call(noise(147, 100))[1]
    assert pickle.loads(pickle.dumps(placed)) == placed == Placement.from_json(placed.to_json())
    assert repr(placed) == f"Placement(source_shape=[147, 100], scale=[{1 / 3}, 0.33], paddings=[[0, 0], [8, 8]])"
