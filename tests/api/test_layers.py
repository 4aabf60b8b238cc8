"""A colour for each plane, complex numbers, NumPy's forms of amounts, and interior padding."""

import random

import msgpack
import numpy as np
import pytest

import padserve

MATRIX = np.arange(1, 7).reshape(2, 3)


@pytest.mark.parametrize(
    "amounts", [{-1: (0, 2)}, {0: 1, 1: (2, 0)}, {}, ((1,), (2,)), ((3,),), (1,), np.array([[1], [2]])]
)
def test_numpys_forms_of_amounts(server, amounts):
    with padserve.Client(server.url) as client:
        for pad in (padserve.pad, client.pad):
            np.testing.assert_array_equal(pad(MATRIX, amounts), np.pad(MATRIX, amounts))


@pytest.mark.parametrize("axis", range(4))
def test_a_colour_along_any_axis(backend, axis):
    x = np.random.default_rng(0).integers(0, 9, (3, 3, 3, 3), np.int16)
    pairs = [(0, 0) if index == axis else (1, 2) for index in range(4)]
    planes = [np.pad(x.take([c], axis), pairs, constant_values=10 * (c + 1)) for c in range(3)]
    colour = {"channel_values": (10, 20, 30), "channel_axis": axis, "backend": backend}
    np.testing.assert_array_equal(padserve.pad(x, pairs, **colour), np.concatenate(planes, axis))
    fit = {"shape": [3 + sum(pair) for pair in pairs], "align": "center"}
    np.testing.assert_array_equal(padserve.collate([x, x], fit=fit, **colour)[1], np.concatenate(planes, axis))


def test_planes_on_several_threads():
    x = np.ones((3, 1500, 1500), np.float32)
    result = padserve.pad(x, 9, axes=[1, 2], channel_values=[2, 3, 4], channel_axis=0, threads=3)
    np.testing.assert_array_equal(result, [np.pad(x[0], 9, constant_values=value) for value in (2, 3, 4)])


def spread_by_hand(x, amounts):
    for axis, (low, high, interior) in enumerate(amounts):
        slices, blank = list(np.moveaxis(x, axis, 0)), np.full(np.delete(x.shape, axis), -7, x.dtype)
        spread = [each for piece in slices for each in [*[blank] * interior, piece]][interior:]
        places = range(-low, len(spread) + high)
        picked = [spread[place] if 0 <= place < len(spread) else blank for place in places]
        if len(spread) + low + high < 0:
            return None
        x = np.moveaxis(np.array(picked, x.dtype).reshape(len(picked), *blank.shape), 0, axis)
    return x


def test_interior_padding(backend):
    generator, refused = random.Random(0), 0
    for _ in range(400):
        shape = [generator.randint(0, 6) for _ in range(generator.randint(1, 3))]
        amounts = [[generator.randint(-4, 4), generator.randint(-4, 4), generator.randint(0, 3)] for _ in shape]
        x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        keywords = {"dialect": "xla", "pad_value": -7, "backend": backend, "return_paddings": True}
        if (expected := spread_by_hand(x, amounts)) is None:
            refused += 1
            with pytest.raises(padserve.InvalidRequest):
                padserve.pad(x, amounts, **keywords)
        else:
            result, paddings = padserve.pad(x, amounts, **keywords)
            np.testing.assert_array_equal(result, expected, str((shape, amounts)), strict=True)
            assert paddings == [row[:2] for row in amounts]
    assert 20 < refused < 200


def test_interior_amounts_in_a_query(server):
    reply = server.http.post("/v1/pad/raw?dtype=uint8&shape=3&dialect=xla&paddings=1,0,2&pad_value=46", content=b"abc")
    assert (reply.content, reply.headers["padserve-paddings"]) == (b".a..b..c", "1,0")


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers(server, backend, dtype):
    x, expected = np.array([1 + 2j, -3j], dtype), np.array([0.5 - 1j, 1 + 2j, -3j, 0.5 - 1j], dtype)
    with padserve.Client(server.url) as client:
        for pad in (padserve.pad, client.pad):
            np.testing.assert_array_equal(pad(x, 1, pad_value=0.5 - 1j, backend=backend), expected, strict=True)
            assert pad([1j, 2], 1, dtype=dtype, pad_value=3).tolist() == [3, 1j, 2, 3]
            assert pad(x[None], {0: (1, 0)}, channel_values=[1j, [2, 3]]).tolist()[0] == [1j, 2 + 3j]
        assert client.plan([2], dtype, 1, pad_value=1j)["layers"][0]["pad_value"] == [0, 1]
    request = {
        "tensor": {"dtype": dtype, "shape": [2], "data": [[1, 2], [0, -3]]},
        "paddings": 1,
        "pad_value": [0.5, -1],
    }
    pairs = [[0.5, -1], [1, 2], [0, -3], [0.5, -1]]
    assert server.http.post("/v1/pad", json=request).json()["tensor"]["data"] == pairs
    assert msgpack.unpackb(server.post_msgpack("/v1/pad", request).content)["tensor"]["data"] == pairs
    for value in ("0.5,-1", "0.5-1j"):
        path = f"/v1/pad/raw?dtype={dtype}&shape=2&paddings=1&pad_value={value}"
        assert server.http.post(path, content=x.tobytes()).content == expected.tobytes()


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        ({"data": [[1, 2]]}, "shape is required"),
        ({"data": [1, 2, 3], "shape": [3]}, "pair of [real, imaginary]"),
        ({"data": [[1, 2]], "shape": [2]}, "data has 1"),
        ({"data": [[1e39, 2]], "shape": [1]}, "does not fit float32"),
    ],
)
def test_complex_lists_that_are_refused(server, tensor, words):
    assert (
        words in server.http.post("/v1/pad", json={"tensor": {"dtype": "<c8", **tensor}, "paddings": 1}).json()["error"]
    )


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"paddings": [[0, 0, -1], [0, 0, 0]], "dialect": "xla"}, "paddings", "not -1"),
        ({"paddings": [[0, 0, 1], [0, 0, 0]], "dialect": "xla", "mode": "edge"}, "mode", "needs constant mode"),
        ({"paddings": [[0, 0], [0, 0]], "dialect": "xla"}, "paddings", "low, high, interior"),
        ({"paddings": [[0, 0, 1], [0, 0, 0]]}, "paddings", "numpy dialect takes"),
        (
            {"paddings": [[0, 0, 0], [0, 0, 1]], "dialect": "xla", "channel_values": [1, 2, 3]},
            "channel_values",
            "padded",
        ),
        ({"paddings": {0: 1}, "axes": [0]}, "paddings", "in place of axes"),
        ({"paddings": {2: 1}}, "axes", "rank 2"),
        ({"paddings": 1, "channel_values": [1, 2], "channel_axis": 0}, "channel_values", "axis 0 cannot be padded"),
        ({"paddings": 0, "channel_values": [1, 2], "channel_axis": 2}, "channel_axis", "rank 2"),
        ({"paddings": 1, "pad_value": (1, 2)}, "pad_value", "use channel_values"),
        ({"paddings": 1, "pad_value": 1j}, "pad_value", "int64 cannot hold"),
    ],
)
def test_refusals(fields, field, words):
    with pytest.raises(padserve.InvalidRequest, match=words) as caught:
        padserve.pad(MATRIX, **fields)
    assert caught.value.field == field
