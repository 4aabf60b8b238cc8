"""unpad, pack and untile undo pad, collate and tile."""

import contextlib
import copy
import json
import pickle
import random
import tracemalloc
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


def paddings_of_a_picture(door, server):
    keywords, picture = {"fit": {"multiple": [32, 32]}}, np.zeros((50, 70), np.uint8)
    if door == "graph":
        return padserve.Graph([keywords]).configure(picture.shape, "uint8").paddings
    with padserve.Client(server.url) as client:
        owner = client if door.startswith("client") else padserve
        if door.endswith("plan"):
            return owner.plan(picture.shape, "uint8", **keywords)["paddings"]
        return owner.pad(picture, **keywords, return_paddings=True)[1]


@pytest.mark.parametrize("door", ["pad", "plan", "graph", "client.pad", "client.plan"])
def test_unpad_refuses_the_wrong_axes_or_scale(door, server):
    paddings, logits = paddings_of_a_picture(door, server), np.zeros((21, 64, 96))
    assert paddings == [[0, 14], [0, 26]]
    assert repr(paddings) == json.dumps(paddings) == "[[0, 14], [0, 26]]"
    for remembering in (paddings, paddings[:1], copy.deepcopy(paddings), pickle.loads(pickle.dumps(paddings))):
        for wrong in (logits, np.zeros((128, 192)), np.zeros((66, 96))):
            with pytest.raises(padserve.InvalidRequest, match=r"padded length of 64.*axes.*scale"):
                padserve.unpad(wrong, remembering)
    assert padserve.unpad(logits, paddings, axes=[1, 2]).shape == (21, 50, 70)
    assert padserve.unpad(np.zeros((9, 11)), paddings, scale=1 / 8).shape == (8, 8)
    assert padserve.unpad(logits, list(paddings)).shape == (7, 38, 96)
    paddings.insert(0, [0, 0])
    assert padserve.unpad(logits, paddings).shape == (21, 50, 70)


def test_an_axis_that_is_not_cut_may_change_but_a_canvas_may_not():
    _, paddings = padserve.pad(np.zeros((3, 5)), [[0, 0], [0, 3]], return_paddings=True)
    assert padserve.unpad(np.zeros((21, 8)), paddings).shape == (21, 5)
    _, placed = padserve.letterbox(np.zeros((16, 8, 3), np.uint8), 16)
    assert padserve.unpad(np.zeros((21, 16, 16)), placed.paddings, axes=[1, 2]).shape == (21, 16, 8)
    with pytest.raises(padserve.InvalidRequest, match="axes"):
        padserve.unpad(np.zeros((21, 16, 16)), placed.paddings)


def test_pack_gives_positions():
    batch, mask = padserve.collate([[5, 6, 7], [], [8, 9]], fit={"align": "end"}, mask=True)
    values, offsets, positions = padserve.pack(batch, mask, return_positions=True)
    assert (values.tolist(), offsets.tolist()) == ([5, 6, 7, 8, 9], [0, 3, 3, 5])
    np.testing.assert_array_equal(positions, np.int64([0, 1, 2, 0, 1]), strict=True)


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


def test_tiling_the_channels_is_refused_before_anything_is_allocated():
    frame = np.zeros((1080, 1920, 3), np.uint8)
    tracemalloc.start()
    with pytest.raises(padserve.InvalidRequest, match=r"axis 2 .* from 3 to a tile's 32; give axes"):
        padserve.tile(frame, 32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize(
    ("shape", "size", "keywords", "is_refused"),
    [
        ((9, 4), 4, {}, False),
        ((9, 4), 5, {}, True),
        ((9, 5), 79, {}, False),
        ((9, 5), 80, {}, True),
        ((1,), 80, {}, False),
        ((9, 4), [80, 80], {}, False),
        ((9, 4), 80, {"axes": [0, 1]}, False),
    ],
)
def test_when_one_size_needs_axes(shape, size, keywords, is_refused):
    with pytest.raises(padserve.InvalidRequest, match="axes") if is_refused else contextlib.nullcontext():
        padserve.tile(np.zeros(shape), size, **keywords)


def test_a_tiling_is_all_that_untile_needs():
    tiles, tiling = padserve.tile(np.arange(8), 4, halo=1, return_tiling=True)
    for given in (tiles, tiles[:, 1:-1]):
        assert padserve.untile(given, pickle.loads(pickle.dumps(tiling))).tolist() == list(range(8))
        assert padserve.untile(given.repeat(2, 1), tiling, scale=2).tolist() == np.arange(8).repeat(2).tolist()
    assert padserve.untile(tiles[:, 1:-1:2], tiling, scale=0.5).tolist() == [0, 2, 4, 6]


def test_a_tiling_follows_the_axes_that_a_model_adds_or_moves():
    x = noise(random.Random(0), (7, 9))
    tiles, origins, tiling = padserve.tile(
        x, [4, 3], halo=[1, 2], axes=[-1, -2], return_origins=True, return_tiling=True
    )
    assert (tiling.shape, tiling.axes, tiling.size, tiling.halo) == ([9, 7], [-1, -2], [4, 3], [1, 2])
    np.testing.assert_array_equal(tiling.origins, origins, strict=True)
    np.testing.assert_array_equal(padserve.untile(tiles[:, None], tiling), x[None])
    np.testing.assert_array_equal(padserve.untile(tiles[..., None], tiling, axes=[1, 0]), x[..., None])
    np.testing.assert_array_equal(padserve.untile(tiles[:, 2:-2], tiling), x)


@pytest.mark.parametrize(
    ("model", "keywords", "field", "words"),
    [
        (lambda tiles: tiles[:, 1:], {}, "tiles", "length 7, but at scale 1 the tiling gives 8, or 4 without"),
        (lambda tiles: tiles.repeat(2, 1), {}, "tiles", "give scale"),
        (lambda tiles: tiles[1:], {}, "tiles", "has 4 tiles, but there are 3"),
        (lambda tiles: tiles[0], {}, "axes", "rank 1"),
        (lambda tiles: tiles, {"halo": 2}, "halo", "its own halo"),
        (lambda tiles: tiles, {"axes": [1, 0]}, "axes", "in their order"),
        (lambda tiles: tiles, {"blend": "cubic"}, "blend", '"linear"'),
    ],
)
def test_tiles_that_do_not_match_their_tiling(model, keywords, field, words):
    tiles, tiling = padserve.tile(np.zeros((8, 8)), 4, halo=2, return_tiling=True)
    with pytest.raises(padserve.InvalidRequest, match=words) as caught:
        padserve.untile(model(tiles), tiling, **keywords)
    assert caught.value.field == field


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


def ramp(length, halo):
    return [min(index + 0.5, length - index - 0.5, 2 * halo) if halo else 1 for index in range(length)]


@pytest.mark.parametrize("blend", [True, "linear"])
def test_blending_takes_the_weighted_mean_of_the_tiles_that_cover_an_element(blend):
    generator = random.Random(0)
    for _ in range(60):
        shape, sizes, halos = ([generator.randint(low, 7) for _ in range(2)] for low in (0, 1, 0))
        x = np.zeros((shape[1], 2, shape[0]))
        tiles, tiling = padserve.tile(x, sizes, halo=halos, axes=[2, 0], return_tiling=True)
        tiles += noise(generator, tiles.shape)
        ramps = np.outer(ramp(tiles.shape[1], halos[1]), ramp(tiles.shape[3], halos[0]))
        weights = ramps[:, None] if blend == "linear" else 1
        sums, totals = np.zeros((2, 40, 2, 40))
        for tile, (left, top) in zip(tiles, tiling.origins + 7, strict=True):
            covered = np.s_[top : top + tile.shape[0], :, left : left + tile.shape[2]]
            sums[covered] += tile * weights
            totals[covered] += weights
        inside = np.s_[7 : 7 + shape[1], :, 7 : 7 + shape[0]]
        blended = padserve.untile(tiles, tiling, blend=blend)
        np.testing.assert_array_equal(blended, sums[inside] / totals[inside], strict=True)


def test_a_ramp_lessens_the_seams_of_two_convolutions():
    def model(x):
        for _ in range(2):
            zeros_around = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(2, 2)] * 2)
            x = sliding_window_view(zeros_around, (5, 5), axis=(-2, -1)).mean((-2, -1))
        return x

    x = np.random.default_rng(0).random((96, 96))
    tiles, tiling = padserve.tile(x, 32, halo=8, return_tiling=True)
    errors = [padserve.untile(model(tiles), tiling, blend=blend) - model(x) for blend in (True, "linear")]
    mean, linear = (abs(error[4:-4, 4:-4]).max() for error in errors)
    assert linear < mean / 5


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float16", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("blend", [True, "linear"])
def test_blending_tiles_that_agree_changes_nothing(dtype, blend):
    x = (np.random.default_rng(0).random((9, 11)) * float(ml_dtypes.finfo(dtype).max)).astype(dtype)
    blended = padserve.untile(padserve.tile(x, 2, halo=2), x.shape, halo=2, blend=blend)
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
        (lambda: padserve.pack(X, np.tril(X - np.inf)), "mask", "additive"),
        (lambda: padserve.pad(np.zeros((40, 48, 3)), fit={"square": True}), "axes", "axis 2 .* from 3 to 48"),
        (lambda: padserve.pad([X, X.astype(int)], 1), "tensor", "float64 and int64"),
        (lambda: padserve.unpad([[1, 2], [3]], [[0, 0]]), "y", "ragged"),
        (lambda: padserve.pad(X, layers={"paddings": 1}), "layers", "one layer"),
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
