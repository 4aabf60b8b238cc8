"""The scale of `mean` and `std`, a picture within a buffer, the rules for its sides, and its mask."""

import io

import numpy as np
import pytest
from PIL import Image

import padserve
from padserve.core.frames import YUV_420
from tests.support.letterboxes import as_picture, draw_frames, in_buffer, noise, split_planes
from tests.support.needs import need_module

LEVELS = np.arange(256, dtype=np.uint8).reshape(1, 256, 1).repeat(3, axis=2)


def values(**fields):
    return padserve.letterbox(LEVELS, [1, 256], **{"dtype": "float32"} | fields)[0][0]


def test_black_and_white_with_a_mean_in_levels(backend):
    assert values(mean=127.5, std=127.5, backend=backend)[[0, 255], 0].tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("mean", "std", "unit"),
    [
        ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375], 1),
        ([104, 117, 123], None, 1),
        (None, 255, 1),
        ([0, 0, 0], 16, 1),
        (1, [1, 2, 15.9], 255),
        (None, 1 / 255, 255),
    ],
)
def test_the_scale_is_read_from_the_numbers(mean, std, unit):
    expected = (LEVELS[0] / unit - np.array(mean or 0)) / np.array(std or 1)
    np.testing.assert_allclose(values(mean=mean, std=std), expected, atol=1e-5)


@pytest.mark.parametrize(("mean", "std"), [(0.5, 58), ([123, 0.5, 0.5], 1), (0, [255, 255, 1]), ([0, 0, 0.1], 255)])
def test_a_mix_of_scales_is_refused(mean, std):
    with pytest.raises(padserve.InvalidRequest, match="mix two scales"):
        values(mean=mean, std=std)


def test_a_quantization_that_loses_the_picture_is_refused_with_a_remedy():
    fields = {"dtype": "int8", "quantization": {"scale": 1, "zero_point": -128}}
    with pytest.raises(padserve.InvalidRequest, match=r"only 2 values.*0\.00392157") as caught:
        values(**fields)
    assert caught.value.field == "std"
    assert values(**fields, std=0.00392157)[:, 0].tolist() == list(range(-128, 128))
    assert len(set(values(**fields, std=1 / 15)[:, 0])) == 16
    with pytest.raises(padserve.InvalidRequest, match="only 15 values"):
        values(**fields, std=[1 / 255, 1 / 14, 1 / 255])


def test_a_red_picture_in_a_wider_buffer_of_i420(backend):
    red = np.repeat(np.uint8([81, 90, 240]), [64, 16, 16]).reshape(12, 8)
    buffer = in_buffer(red, "i420", 8, 16)
    assert (padserve.letterbox(buffer, 8, format="i420", visible=[8, 8], backend=backend)[0] == [254, 0, 0]).all()
    for view in (buffer[:, :8], np.stack([buffer] * 2)[..., :8]):
        with pytest.raises(padserve.InvalidRequest, match="visible"):
            padserve.letterbox(view, 8, format="i420")


def test_the_visible_part_is_the_picture_in_every_way():
    for index, (pixels, fields) in enumerate(draw_frames(150, longest=(4, 30), seed=11)):
        format, (expected, placed) = fields["format"], padserve.letterbox(as_picture(pixels), **fields)
        height, width = visible = (placed[0] if "regions" in fields else placed).source_shape
        rows, columns = 2 * (index % 3), 2 * (index % 4)
        if isinstance(pixels, tuple):
            frame = np.concatenate(pixels, axis=None).reshape(-1, width)
            buffer = padserve.Planes(*split_planes(in_buffer(frame, format, height + rows, width + columns), format))
        elif format in YUV_420:
            buffer = in_buffer(pixels, format, height + rows, width + columns)
        else:
            amounts = [(0, rows), (0, columns)]
            buffer = np.pad(pixels, [(0, 0), *amounts] if format == "planar" else [*amounts, (0, 0)])
        result = padserve.letterbox(buffer, **fields, visible=visible)
        assert (result[0].tobytes(), result[1]) == (expected.tobytes(), placed), fields


def test_a_short_side_and_a_crop_as_pillow_makes_them():
    x = noise(600, 900, 3)
    expected = np.asarray(Image.fromarray(x).resize((384, 256), Image.Resampling.BILINEAR))[16:240, 80:304]
    assert np.array_equal(padserve.letterbox(x, 224, short_side=256, antialias=True)[0], expected)


@pytest.mark.parametrize(
    ("source", "fields", "scaled"),
    [
        ((375, 500), {"short_side": 256}, [256, 341]),
        ((1200, 800), {"short_side": 800, "long_side": 1333}, [1200, 800]),
        ((720, 1280), {"short_side": 800, "long_side": 1333}, [750, 1333]),
        ((500, 1334), {"short_side": 800, "long_side": 1333}, [500, 1334]),
        ((1, 9000), {"short_side": 800, "long_side": 1333}, [1, 1333]),
        ((3, 4), {"long_side": 6}, [5, 6]),
        ((1, 9000), {"long_side": 6}, [1, 6]),
        ((3, 4), {"scaled": [9, 2]}, [9, 2]),
    ],
)
def test_the_scaled_size(source, fields, scaled):
    for order in (1,) if "scaled" in fields else (1, -1):
        x, placed = padserve.letterbox(np.zeros(source[::order], np.uint8), 2000, multiple=1, **fields)
        assert list(x.shape) == placed.canvas == scaled[::order]


def test_a_rule_for_the_sides_still_needs_a_canvas():
    with pytest.raises(padserve.InvalidRequest, match="large size and multiple 1"):
        padserve.letterbox(noise(4, 4), short_side=8)


def test_center_even_cuts_as_torchvision_does_and_pads_as_center_does():
    def before(width):
        return padserve.letterbox(noise(1, width), [1, 8], scaled=[1, width], align="center_even")[1].paddings[1][0]

    assert [before(width) for width in (5, 8, 9, 10, 11, 13, 15)] == [1, 0, 0, -1, -2, -2, -4]


def test_the_mask_is_true_where_the_border_is_not():
    for index, (pixels, fields) in enumerate(draw_frames(200, longest=(4, 30), seed=12)):
        geometry = {key: fields.get(key) for key in ("size", "format", "resize", "align", "regions", "multiple")}
        geometry["antialias"] = index % 2 == 0
        one, other = (padserve.letterbox(as_picture(pixels), **geometry, pad_value=level)[0] for level in (0, 9))
        mask = padserve.letterbox(as_picture(pixels), **geometry, layout="chw", return_mask=True)[2]
        np.testing.assert_array_equal(mask, (one == other)[..., 0], strict=True)


def test_the_mask_of_a_batch():
    for batch in ([noise(2, 4, 3), noise(4, 2, 3)], noise(2, 2, 4, 3)):
        *_, mask = padserve.letterbox(batch, 4, align="start", return_mask=True)
        assert (mask.shape, mask[0].sum(axis=1).tolist(), mask[1].sum()) == ((2, 4, 4), [4, 4, 0, 0], 8)
    assert padserve.letterbox(noise(2, 2), 4, regions=[], return_mask=True)[2].shape == (0, 4, 4)


def test_a_tensor_with_a_visible_part_and_a_mask():
    torch, fields = need_module("torch"), {"format": "i420", "visible": [4, 6], "return_mask": True}
    x, placed, mask = padserve.torch.letterbox(torch.tensor(noise(2, 12, 8)), 9, **fields)
    expected = padserve.letterbox(noise(2, 12, 8), 9, **fields)
    assert (x.tolist(), placed, mask.tolist()) == (expected[0].tolist(), expected[1], expected[2].tolist())
    assert mask.dtype == torch.bool
    with pytest.raises(padserve.InvalidRequest, match="visible"):
        padserve.torch.letterbox(torch.tensor(noise(12, 8))[:, :6], 9, format="i420")


@pytest.mark.parametrize(
    ("picture", "fields", "words"),
    [
        (noise(3, 20, 30), {}, "for channels first, give format planar"),
        (noise(2, 3, 20, 30), {}, "for channels first, give format planar"),
        (noise(20, 30, 3), {"format": "planar"}, "give layout chw"),
        (noise(20, 30, 3) / 255, {}, "levels from 0 to 255"),
        (noise(20, 30), {"format": "nv12"}, "lacks the 10 rows of chroma"),
        (noise(20, 30), {"visible": [30, 20]}, "height comes first"),
        (noise(30, 30), {"format": "nv12", "visible": [30, 30]}, r"holds only \[20, 30\].*rows of chroma"),
        (noise(30, 30), {"format": "nv12", "visible": [9, 30]}, "visible has an odd height"),
        (noise(4, 4), {"short_side": 4, "resize": "cover"}, "short_side or resize"),
        (noise(4, 4), {"long_side": 4, "upscale": False}, "long_side or upscale"),
        (noise(4, 4), {"scaled": 4, "short_side": 4}, "scaled or short_side"),
        (noise(4, 4), {"short_side": 1333, "long_side": 800}, "less than short_side"),
        (noise(4, 4), {"short_side": [4, 4]}, "one number"),
        (noise(4, 4), {"short_side": 0}, "at least 1"),
        (noise(1, 400), {"short_side": 1 << 24}, "past 2"),
        (noise(4, 4, 3), {"dtype": "float32", "mean": [0, 0], "std": [1, 1, 1]}, "mean has 2 entries"),
    ],
)
def test_a_hurried_call_is_refused_with_its_cause(picture, fields, words):
    with pytest.raises(padserve.PadError, match=words):
        padserve.letterbox(picture, 8, **fields)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP"])
def test_a_pillow_image_whose_file_is_cut(kind):
    file = io.BytesIO()
    Image.fromarray(noise(64, 64, 3)).save(file, kind)
    whole, cut = Image.open(file), Image.open(io.BytesIO(file.getvalue()[:-1000]))
    with pytest.raises(padserve.MalformedBody, match=r"picture\.1 is a Pillow image .* truncated") as caught:
        padserve.letterbox([whole, cut], 32)
    assert caught.value.field == "picture.1"
