"""unpad, pack and untile undo pad, collate and tile."""

import random
import tracemalloc
import warnings
from fractions import Fraction
from itertools import pairwise, product

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import padserve
from padserve.core.plan import MODES


def noise(generator, shape):
    return np.random.default_rng(generator.randrange(1 << 30)).integers(-99, 99, shape, np.int32)


def test_unpad_undoes_pad_and_collate(backend):
    generator = random.Random(0)
    for _ in range(100):
        rank, mode = generator.randint(0, 3), generator.choice(MODES)
        items = [noise(generator, [generator.randint(1, 6) for _ in range(rank)]) for _ in range(3)]
        fit = {"multiple": [generator.randint(1, 9)] * rank, "align": generator.choice(["start", "end", "center"])}
        padded, paddings = padserve.pad(items[0], fit=fit, mode=mode, backend=backend, return_paddings=True)
        np.testing.assert_array_equal(content := padserve.unpad(padded, paddings), items[0], strict=True)
        assert np.shares_memory(content, padded)
        batch, _, paddings = padserve.collate(
            items, fit=fit, mode=mode, mask=True, backend=backend, return_paddings=True
        )
        for found, item in zip(padserve.unpad(batch, paddings), items, strict=True):
            np.testing.assert_array_equal(found, item, strict=True)
            assert np.shares_memory(found, batch)


@pytest.mark.parametrize(
    ("length", "pair", "scale", "kept"),
    [
        (40, [1, 2], 4, (4, 32)),
        (10, [147, 146], 1 / 49, (3, 8)),
        (5, [3, 1], 0.5, (1, 5)),
        (5, [-2, 1], 1, (0, 4)),
        (5, [2, 3], 1, (2, 2)),
        (30, [10, 0], np.float64(0.7), (7, 30)),
    ],
)
def test_scales(length, pair, scale, kept):
    assert padserve.unpad(np.arange(length), [pair], scale=scale).tolist() == list(range(*kept))


def test_axes_and_a_scale_for_each_pair():
    y = np.zeros((2, 10, 20))
    assert padserve.unpad(y, [[1, 0]]).shape == (1, 10, 20)
    assert padserve.unpad(y, np.array([[1, 1], [0, 2]]), axes=[-1, 1], scale=[3, 2]).shape == (2, 6, 14)
    assert [item.shape for item in padserve.unpad(y, [[[0, 1]], [[5, 0]]], axes=1)] == [(10, 19), (10, 15)]


def test_pack_undoes_offsets(backend):
    generator = random.Random(0)
    for _ in range(50):
        offsets = np.cumsum([0, *(generator.randint(0, 5) for _ in range(generator.randint(1, 5)))])
        values = noise(generator, [offsets[-1], *[3] * generator.randint(0, 2)])
        fit = {"align": generator.choice(["start", "end"])}
        batch, mask = padserve.collate(values, offsets=offsets, axes=0, fit=fit, mask=True, backend=backend)
        assert [row[kept].tolist() for row, kept in zip(batch, mask, strict=True)] == [
            values[a:b].tolist() for a, b in pairwise(offsets)
        ]
        packed, found = padserve.pack(batch, mask)
        np.testing.assert_array_equal(packed, values, strict=True)
        np.testing.assert_array_equal(found, offsets.astype(np.int32), strict=True)


def windows(x, sizes, halos, mode):
    """Of the leading axes."""
    pairs = [(halo, halo + -n % size) for n, size, halo in zip(x.shape, sizes, halos, strict=False)]
    whole = np.pad(x, pairs + [(0, 0)] * (x.ndim - len(pairs)), mode)
    cuts = [
        [slice(at, at + s + 2 * h) for at in range(0, n, s)] for n, s, h in zip(x.shape, sizes, halos, strict=False)
    ]
    return np.stack([whole[index] for index in product(*cuts)])


def test_a_frame_in_tiles(backend):
    frame = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    tiles = padserve.tile(frame, 256, halo=16, axes=[0, 1], mode="reflect", backend=backend)
    np.testing.assert_array_equal(tiles, windows(frame, [256] * 2, [16] * 2, "reflect"), strict=True)


def test_a_convolution_over_tiles_equals_that_over_the_whole(backend):
    generator = random.Random(0)

    def convolve(x, weights):
        return np.tensordot(sliding_window_view(x, weights.shape, axis=(-2, -1)), weights, 2)

    for _ in range(60):
        x = noise(generator, [generator.randint(1, 12) for _ in range(2)])[:, ::-1]
        sizes, halos = ([generator.randint(low, 5) for _ in range(2)] for low in (1, 0))
        mode, weights = generator.choice(MODES), noise(generator, [2 * halo + 1 for halo in halos])
        tiles = padserve.tile(x, sizes, halo=halos, mode=mode, backend=backend)
        np.testing.assert_array_equal(tiles, windows(x, sizes, halos, mode), strict=True)
        np.testing.assert_array_equal(padserve.untile(tiles, x.shape, halo=halos), x, strict=True)
        whole = convolve(np.pad(x, [(halo, halo) for halo in halos], mode), weights)
        np.testing.assert_array_equal(padserve.untile(convolve(tiles, weights), x.shape), whole)


def test_a_model_that_enlarges_and_changes_the_channels():
    x = noise(random.Random(0), (3, 7, 9))
    tiles = padserve.tile(x, [4, 3], halo=1, axes=[2, 1], channel_values=[1, 2, 3], channel_axis=0)
    assert tiles[0, :, 0, 0].tolist() == [1, 2, 3]
    joined = padserve.untile(tiles[:, :1].repeat(2, 2).repeat(2, 3), [9, 7], halo=1, axes=[-1, -2], scale=2)
    np.testing.assert_array_equal(joined, x[:1].repeat(2, 1).repeat(2, 2))


def test_nothing_to_tile():
    assert padserve.untile(padserve.tile(np.zeros((0, 5)), 2, halo=1), [0, 5], halo=1).shape == (0, 5)


def test_origins_say_where_each_tile_lies():
    x = noise(random.Random(0), (7, 2, 9))
    tiles, origins = padserve.tile(x, [4, 3], halo=[1, 2], axes=[-1, 0], return_origins=True)
    assert (origins.dtype, origins.shape, origins[:2].tolist()) == (np.int64, (9, 2), [[-1, -2], [3, -2]])
    whole = np.pad(x, [(9, 9), (0, 0), (9, 9)])
    for tile, (left, top) in zip(tiles, origins + 9, strict=True):
        np.testing.assert_array_equal(tile, whole[top : top + 7, :, left : left + 6])
    assert padserve.tile(x[:0], 2, return_origins=True)[1].shape == (0, 3)
    assert padserve.tile(x, 2, axes=[], return_origins=True)[1].shape == (1, 0)


def test_tiling_the_channels_is_warned_of_before_anything_is_allocated():
    frame = np.zeros((1080, 1920, 3), np.uint8)
    with warnings.catch_warnings(action="error"):
        padserve.tile(frame[:3, :3], 47)
        padserve.tile(frame[:3, :3], 48, axes=[0, 1, 2])
        padserve.tile(frame[:4, :4], [48, 48, 3])
        with pytest.raises(UserWarning, match="axes"):
            padserve.tile(frame[:4, :4], 48)
        tracemalloc.start()
        with pytest.raises(UserWarning, match=r"axis 2 .* length 3.* axes"):
            padserve.tile(frame, 512, halo=64)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize("scale", [0.5, Fraction(1, 2), 1.5, 1 / 6, [Fraction(2, 3), 2]], ids=str)
@pytest.mark.parametrize("blend", [False, True])
def test_a_model_that_scales_by_a_fraction(scale, blend):
    def resample(x):
        for axis, factor in zip((-2, -1), np.broadcast_to(scale, 2), strict=True):
            factor = Fraction(factor).limit_denominator(6)
            x = x.repeat(factor.numerator, axis)
            x = x.take(range(0, x.shape[axis], factor.denominator), axis)
        return x

    x = noise(random.Random(0), (25, 13)).astype(np.float32)
    joined = padserve.untile(resample(padserve.tile(x, 12, halo=6)), x.shape, halo=6, scale=scale, blend=blend)
    np.testing.assert_array_equal(joined, resample(x), strict=True)


def test_blending_takes_the_mean_of_the_tiles_that_cover_an_element():
    assert padserve.untile([[0.0] * 6, [6.0] * 6], 8, halo=1, blend=True).tolist() == [0, 0, 0, 3, 3, 6, 6, 6]
    generator = random.Random(0)
    for _ in range(60):
        shape, sizes, halos = ([generator.randint(low, 7) for _ in range(2)] for low in (0, 1, 0))
        keywords = {"halo": halos, "axes": [2, 0]}
        tiles, origins = padserve.tile(np.zeros((shape[1], 2, shape[0])), sizes, **keywords, return_origins=True)
        tiles += noise(generator, tiles.shape)
        sums, counts = np.zeros((2, 40, 2, 40))
        for tile, (left, top) in zip(tiles, origins + 7, strict=True):
            covered = np.s_[top : top + tile.shape[0], :, left : left + tile.shape[2]]
            sums[covered] += tile
            counts[covered] += 1
        inside = np.s_[7 : 7 + shape[1], :, 7 : 7 + shape[0]]
        blended = padserve.untile(tiles, shape, **keywords, blend=True)
        np.testing.assert_array_equal(blended, sums[inside] / counts[inside], strict=True)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float16", "bfloat16", "float32", "complex64"])
def test_blending_tiles_that_agree_changes_nothing(dtype):
    x = (np.random.default_rng(0).random((9, 11)) * float(ml_dtypes.finfo(dtype).max)).astype(dtype)
    blended = padserve.untile(padserve.tile(x, 2, halo=2), x.shape, halo=2, blend=True)
    assert (blended.dtype, blended.tobytes()) == (x.dtype, x.tobytes())


X = np.zeros((4, 6))


@pytest.mark.parametrize(
    ("call", "field", "words"),
    [
        (lambda: padserve.unpad(X, [[3, 2]]), "paddings", "cut 5 from axis 0, which has 4"),
        (lambda: padserve.unpad(X, [[0, 0]] * 3), "paddings", "3 pairs"),
        (lambda: padserve.unpad(X, [[[0, 0]]] * 3), "paddings", "3 items"),
        (lambda: padserve.unpad(X, [1, 1]), "paddings", "pair for each axis"),
        (lambda: padserve.unpad(X, [[0, 0]], scale=0), "scale", "not 0"),
        (lambda: padserve.unpad(X, [[0, 0]], scale=[1, 2]), "scale", "2 entries"),
        (lambda: padserve.collate(X, offsets=[0, 3, 2]), "offsets", "fall from 3 to 2"),
        (lambda: padserve.collate(X, offsets=[0, 5]), "offsets", "0 to 5"),
        (lambda: padserve.collate(X, offsets=[0.0, 1.5]), "offsets", "whole numbers"),
        (lambda: padserve.pack(X, np.ones((4, 5))), "mask", r"\[4, 5\]"),
        (lambda: padserve.tile(X, 0), "size", "not 0"),
        (lambda: padserve.tile(X, [2, 2, 2]), "size", "3 entries for 2 axes"),
        (lambda: padserve.tile(X, 2, channel_values=range(6)), "channel_values", "padded or cropped"),
        (lambda: padserve.untile(X, [30]), "shape", "takes 5 tiles.*there are 4"),
        (lambda: padserve.untile(X, [4], halo=3), "halo", "leaves nothing"),
        (lambda: padserve.untile(X, [4], scale=4), "scale", "length 6"),
        (lambda: padserve.untile(X, [40], halo=1, scale=0.5), "scale", "whole.* 5 and 1/2"),
        (lambda: padserve.untile(X, [40], scale=0.8), "scale", "no multiple of scale 4/5"),
        (lambda: padserve.untile(X, [40], scale=1e-9), "scale", "no multiple"),
        (lambda: padserve.untile(X.astype(int), [24], blend=True), "blend", "floats, not int64"),
    ],
)
def test_refusals(call, field, words):
    with pytest.raises(padserve.InvalidRequest, match=words) as caught:
        call()
    assert caught.value.field == field


def test_an_axis_with_a_scale_for_each_entry_is_not_tiled():
    with pytest.raises(padserve.InvalidRequest, match="a scale per channel"):
        padserve.tile(np.zeros(4, np.int8), 2, quantization={"scale": [1, 2, 3, 4], "axis": 0})
