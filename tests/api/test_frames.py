"""What cameras give, and parts of it: formats, planes, regions, and the ways to resize."""

import math
from fractions import Fraction

import numpy as np
import pytest

import padserve
from padserve.core.frames import YUV
from tests.support.letterboxes import as_picture, draw_frames, noise

# Red's and green's share of V, and green's and blue's of U, at full range, as ITU-R's recommendations give them.
FACTORS = {"bt601": (1.402, -0.714136, -0.344136, 1.772), "bt709": (1.5748, -0.468124, -0.187324, 1.8556)}


def as_it_is(picture, **fields):
    return padserve.letterbox(picture, 4096, upscale=False, multiple=1, **fields)[0]


def frame_of(y, u, v, format):
    """From planes, of which `u` and `v` have a sample for each two columns, and in 4:2:0 for each two rows."""
    if format in ("yuyv", "uyvy"):
        frame = np.dstack([y, np.dstack([u, v]).reshape(y.shape)])
        return frame if format == "yuyv" else frame[..., ::-1].copy()
    chroma = {"nv12": np.dstack([u, v]), "nv21": np.dstack([v, u]), "i420": np.stack([u, v])}[format]
    return np.concatenate([y, chroma.reshape(-1, y.shape[1])])


def full_planes(pixels, format):
    """`[height, width, channels]`, with each chroma sample repeated."""
    if format not in YUV:
        return np.moveaxis(pixels, 0, 2) if format == "planar" else pixels
    if format in ("yuyv", "uyvy"):
        luma = int(format == "uyvy")
        y, chroma = pixels[..., luma], pixels[..., 1 - luma]
        return np.dstack([y, chroma[:, 0::2].repeat(2, 1), chroma[:, 1::2].repeat(2, 1)])
    flat = np.concatenate(pixels, axis=None)
    width = pixels[0].shape[-1]
    y, chroma = flat[: flat.size * 2 // 3].reshape(-1, width), flat[flat.size * 2 // 3 :]
    u, v = chroma.reshape(2, -1) if format == "i420" else chroma.reshape(-1, 2).T[:: 1 if format == "nv12" else -1]
    return np.dstack([y, *(plane.reshape(-1, width // 2).repeat(2, 0).repeat(2, 1) for plane in (u, v))])


def exact_weights(source, start, side, scaled, before, canvas, is_nearest):
    """The share of each source pixel in each canvas pixel. A row of zeros is border."""
    weights = np.zeros((canvas, source))
    for at in range(max(before, 0), min(before + scaled, canvas)):
        centre = start + Fraction((2 * (at - before) + 1) * side, 2 * scaled)
        if 0 <= centre < source:
            position = math.floor(centre) if is_nearest else centre - Fraction(1, 2)
            first, share = divmod(min(max(position, start, 0), start + side - 1, source - 1), 1)
            weights[at, first] = 1 - share
            weights[at, min(first + 1, source - 1)] += share
    return weights


def exact_levels(planes, placed, fields):
    (x0, y0, x1, y1), is_nearest = placed.region, fields["interpolation"] == "nearest"
    down, across = (
        exact_weights(planes.shape[axis], start, side, canvas - sum(pair), pair[0], canvas, is_nearest)
        for axis, start, side, pair, canvas in zip(
            (0, 1), (y0, x0), (y1 - y0, x1 - x0), placed.paddings, placed.canvas, strict=True
        )
    )
    values = np.moveaxis(down @ np.moveaxis(planes, 2, 0) @ across.T, 0, 2)
    if fields["format"] in YUV:
        y, u, v = np.moveaxis(values - [0, 128, 128], 2, 0)
        if not fields["full_range"]:
            y, u, v = (y - 16) * 255 / 219, u * 255 / 224, v * 255 / 224
        red, green_v, green_u, blue = FACTORS[fields["matrix"]]
        values = np.dstack([y + red * v, y + green_v * v + green_u * u, y + blue * u]).clip(0, 255)
    if fields["reverse_channels"]:
        values[..., :3] = values[..., 2::-1].copy()
    return np.where(np.outer(down.any(1), across.any(1))[..., None], values, 77)


def test_every_format_and_window_is_near_the_exact_value():
    converting = ("dtype", "quantization", "mean", "std", "real_pad_value", "layout")
    for pixels, drawn in draw_frames(300, longest=(4, 20, 70), seed=1):
        fields = {name: value for name, value in drawn.items() if name not in converting} | {"pad_value": 77}
        if max(fields["size"]) > 100:
            continue
        levels, placed = padserve.letterbox(as_picture(pixels), **fields)
        for canvas, placement in zip(levels, placed, strict=True) if "regions" in fields else [(levels, placed)]:
            exact = exact_levels(full_planes(pixels, fields["format"]), placement, fields)
            assert np.abs(canvas - exact).max() <= (0.8 if fields["format"] in YUV else 0.54), fields


@pytest.mark.parametrize("format", YUV)
def test_a_known_colour_and_greys(format, backend):
    rows = 4 if format in ("yuyv", "uyvy") else 2

    def colour(y, u, v, **fields):
        planes = np.full((4, 4), y, np.uint8), np.full((rows, 2), u, np.uint8), np.full((rows, 2), v, np.uint8)
        levels = as_it_is(frame_of(*planes, format), format=format, backend=backend, **fields)
        assert levels.shape == (4, 4, 3)
        return np.unique(levels.reshape(-1, 3), axis=0).tolist()

    assert colour(88, 116, 200) == [[199, 30, 60]]
    assert colour(88, 116, 200, reverse_channels=True) == [[60, 30, 199]]
    assert colour(63, 102, 240, matrix="bt709") == [[255, 1, 0]]
    assert (colour(16, 128, 128), colour(235, 128, 128)) == ([[0] * 3], [[255] * 3])
    assert colour(16, 128, 128, full_range=True) == [[16] * 3]


def test_planes_are_the_frame_that_would_hold_them(backend):
    y, u, v = noise(10, 40)[:, 3:37], noise(10, 17)[::2], noise(17, 5).T
    expected = as_it_is(frame_of(y, u, v, "i420"), format="i420")
    uv, vu = np.dstack([u, v]), np.dstack([v, u])
    for planes, fields in (
        (padserve.Planes(y, u, v), {}),
        (padserve.Planes(y=y, u=uv[..., 0], v=uv[..., 1]), {"format": "i420"}),
        (padserve.Planes(y, uv), {}),
        (padserve.Planes(y, uv=uv.reshape(5, 34)), {"format": "NV12"}),
        (padserve.Planes(y, vu), {"format": "nv21"}),
    ):
        assert np.array_equal(as_it_is(planes, **fields, backend=backend), expected)


def test_planar_pixels_give_what_packed_ones_do():
    for channels in (1, 3, 4):
        packed = noise(30, 50, channels)
        assert np.array_equal(
            padserve.letterbox(packed.transpose(2, 0, 1).copy(), 21, format="planar")[0],
            padserve.letterbox(packed, 21)[0],
        )


def test_one_shape_in_two_formats_is_two_plans():
    frame = noise(6, 4)
    assert [as_it_is(frame, format=name).shape for name in ("packed", "nv12", "packed")] == [(6, 4), (4, 4, 3), (6, 4)]


@pytest.mark.parametrize("align", ["start", "center", "end"])
@pytest.mark.parametrize("shape", [(10, 17), (23, 10)])
def test_cover_cuts_as_fit_does(shape, align, backend):
    x = noise(*shape)
    expected, paddings = padserve.pad(x, fit={"shape": [10, 10], "crop": True, "align": align}, return_paddings=True)
    levels, placed = padserve.letterbox(x, 10, resize="cover", align=align, backend=backend)
    assert np.array_equal(levels, expected)
    assert (placed.paddings, placed.canvas, placed.scale) == (paddings, [10, 10], [1, 1])


def test_stretch_and_nearest():
    x = noise(7, 30, 3)
    levels, placed = padserve.letterbox(x, [21, 8], resize="stretch", interpolation="nearest")
    assert np.array_equal(levels, x[np.ix_((2 * np.arange(21) + 1) * 7 // 42, (2 * np.arange(8) + 1) * 30 // 16)])
    assert (placed.scale, placed.paddings) == ([3, 8 / 30], [[0, 0], [0, 0]])


@pytest.mark.parametrize("fields", [{}, {"resize": "stretch"}, {"resize": "cover"}, {"multiple": 8, "upscale": False}])
def test_a_region_inside_is_its_slice(fields, backend):
    x, rows = (
        noise(60, 80, 3),
        [[3.7, 4.2, 50.1, 20, 0.9, 17], [0, 0, 80, 60, 0, 0], [9, 9, 9, 9, 0, 0], [70, 1, 80, 59, 0, 0]],
    )
    rounded = [[3, 4, 51, 20], [0, 0, 80, 60], [9, 9, 10, 10], [70, 1, 80, 59]]
    expected, alone = padserve.letterbox([x[y0:y1, x0:x1] for x0, y0, x1, y1 in rounded], [40, 33], **fields)
    batch, placed = padserve.letterbox(x, [40, 33], regions=rows, backend=backend, **fields)
    assert np.array_equal(batch, expected)
    assert [(each.region, each.source_shape) for each in placed] == [(region, [60, 80]) for region in rounded]
    assert [(each.paddings, each.scale) for each in placed] == [(each.paddings, each.scale) for each in alone]
    assert placed[1] == alone[1]


def test_regions_that_stick_out_or_miss(backend):
    x, rows = noise(4, 4), [[-2, 1, 2, 5], [100, 100, 104, 104], [-(2**30), -(2**30), 2**30, 2**30], [0, 0, 4, 4]]
    batch, _ = padserve.letterbox(x, 4, regions=rows, pad_value=9, backend=backend)
    assert np.array_equal(batch[0], np.pad(x[1:, :2], [[0, 1], [2, 0]], constant_values=9))
    assert (batch[1:3] == 9).all()
    assert np.array_equal(batch[3], x)


def test_from_no_regions_to_the_most(backend):
    x = noise(9, 9, 3)
    for none in ([], np.zeros((0, 6))):
        batch, placed = padserve.letterbox(x, [4, 5], regions=none, layout="chw", backend=backend)
        assert (batch.shape, placed) == ((0, 3, 4, 5), [])
    assert padserve.letterbox(x, 2, regions=[(0, 0, 3, 3, "cat")], backend=backend)[0].shape == (1, 2, 2, 3)
    assert (padserve.letterbox(x, 1, regions=np.tile([2, 3, 3, 4], (4096, 1)))[0] == x[3, 2]).all()
    with pytest.raises(padserve.TooLarge, match="4096"):
        padserve.letterbox(x, 1, regions=np.zeros((4097, 4)))


def test_real_pad_value(backend):
    def border(**fields):
        return padserve.letterbox(noise(1, 2, 3), 2, mean=0.5, std=0.2, backend=backend, **fields)[0][1, 0].tolist()

    assert border(dtype="float32", real_pad_value=0) == [0, 0, 0]
    assert border(dtype="float16", real_pad_value=[-1, 0.25, -np.inf]) == [-1, 0.25, -np.inf]
    quantization = {"scale": 0.25, "zero_point": -3}
    assert border(dtype="int8", quantization=quantization, real_pad_value=[0, 0.625, 99]) == [-3, 0, 127]


Y, UV = noise(4, 6), noise(2, 6)


@pytest.mark.parametrize(
    ("picture", "fields", "field", "words"),
    [
        (noise(8, 6), {"format": "nv12"}, "picture", r"nv12.*height \* 3 / 2.*\[8, 6\]"),
        (noise(6, 5), {"format": "i420"}, "picture", "odd width, 5"),
        (noise(4, 5, 2), {"format": "uyvy"}, "picture", "odd width, 5"),
        (noise(4, 8), {"format": "yuyv"}, "picture", r"\[height, width, 2\]"),
        (noise(36, 60, 2), {"format": "nv12"}, "picture", r"not uint8 of shape \[36, 60, 2\]"),
        (noise(9, 9, 3), {"format": "planar"}, "picture", "channels, height, width"),
        (Y, {"format": "yv12"}, "format", "nv12"),
        (Y, {"matrix": "bt709"}, "matrix", "packed"),
        (Y, {"full_range": True}, "full_range", "packed"),
        (b"\xff\xd8\xff", {"format": "nv12"}, "format", "is a file"),
        (padserve.Planes(Y[:3], UV), {}, "picture", "odd height, 3"),
        (padserve.Planes(Y, UV[:1]), {}, "picture", r"uv must be uint8 of \[2, 6\] or \[2, 3, 2\]"),
        (padserve.Planes(Y, UV[:, :3], UV), {}, "picture", r"v must be uint8 of \[2, 3\]"),
        (padserve.Planes(Y / 1, UV), {}, "picture", "y must be uint8"),
        (padserve.Planes(Y, UV), {"format": "i420"}, "format", "2 planes"),
        (padserve.Planes(Y, UV), {"format": "packed"}, "format", "2 planes"),
        (Y, {"regions": [[0, 0, 1, 1], [0, np.nan, 1, 1]]}, "regions.1", "NaN"),
        (Y, {"regions": [[3, 0, 2.9, 1]]}, "regions.0", "inside out"),
        (Y, {"regions": [[0, 0, np.inf, 1]]}, "regions.0", "limit"),
        *[(Y, {"regions": rows}, "regions", "x0, y0, x1, y1") for rows in ([0, 0, 1, 1], [[1, 2, 3]], "all", 3)],
        (Y, {"regions": [[0, 0, 1, 1], [0, 0]]}, "regions", "rows"),
        ([Y, Y], {"regions": [[0, 0, 1, 1]]}, "regions", "one picture"),
        (Y, {"resize": "cover", "multiple": 2}, "multiple", "contain alone"),
        (Y, {"resize": "stretch", "upscale": False}, "upscale", "contain alone"),
        (Y, {"interpolation": "area"}, "interpolation", "nearest"),
        (Y, {"real_pad_value": 0}, "real_pad_value", "plain uint8"),
        (Y, {"real_pad_value": 0, "pad_value": 0, "dtype": "float32"}, "real_pad_value", "only one"),
        (Y, {"real_pad_value": 1e6, "dtype": "float16"}, "real_pad_value", "does not fit"),
        (Y, {"background": [1, 2]}, "background", "three"),
        (Y, {"background": 256}, "background", "255"),
    ],
)
def test_refusals(picture, fields, field, words):
    with pytest.raises(padserve.InvalidRequest, match=words) as caught:
        padserve.letterbox(picture, 8, **fields)
    assert caught.value.field == field


def test_cover_of_a_sliver():
    line = np.broadcast_to(np.uint8(5), (1, 1 << 26))
    assert (padserve.letterbox(line, 16, resize="cover")[0] == 5).all()
    with pytest.raises(padserve.TooLarge, match="cover"):
        padserve.letterbox(line, 17, resize="cover")
