"""From a model's outputs back into the picture."""

import pickle
import random
from fractions import Fraction
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import padserve
from padserve import Placement
from tests.support.letterboxes import noise
from tests.support.needs import need_module

PLACED = padserve.letterbox(np.zeros((720, 1280), np.uint8), 640)[1]
LAST = (-2, -1)


def test_boxes_keep_their_other_columns():
    row = [100, 200, 300, 400, 0.9, 17]
    assert PLACED.boxes(row).tolist() == [200, 120, 600, 520, 0.9, 17]
    assert PLACED.boxes([[100, 200, 200, 200, 0.9]], "xywh").tolist() == [[200, 120, 400, 400, 0.9]]
    assert PLACED.boxes([[[200, 300, 200, 200, 1.5]]], format=" CXCYWH").tolist() == [[[400, 320, 400, 400, 1.5]]]
    assert (PLACED.boxes(np.zeros((0, 6))).shape, PLACED.boxes([]).shape) == ((0, 6), (0, 4))


@pytest.mark.parametrize(
    ("format", "row", "clipped", "whole"),
    [
        ("xyxy", [-10, 130, 50, 510], [0, 0, 100, 720], [-20, -20, 100, 740]),
        ("xywh", [-10, 130, 60, 380], [0, 0, 100, 720], [-20, -20, 120, 760]),
        ("cxcywh", [20, 320, 60, 380], [50, 360, 100, 720], [40, 360, 120, 760]),
    ],
)
def test_it_is_the_corners_that_are_clipped(format, row, clipped, whole):
    assert (PLACED.boxes(row, format).tolist(), PLACED.boxes(row, format, clip=False).tolist()) == (clipped, whole)


def test_points_keep_their_scores():
    keypoints = np.tile(np.array([700, 200, 0.5], np.float32), (2, 17, 1))
    assert np.array_equal(PLACED.points(keypoints), np.tile([1280, 120, 0.5], (2, 17, 1)))
    assert PLACED.points(keypoints, clip=False)[0, 0].tolist() == [1400, 120, 0.5]
    assert keypoints[0, 0, 0] == 700


@pytest.mark.parametrize(
    ("given", "made"),
    [
        (np.float32, np.float32),
        (np.float16, np.float32),
        (ml_dtypes.bfloat16, np.float32),
        (np.uint8, float),
        (">f8", float),
    ],
)
def test_coordinates_come_back_in_a_type_that_holds_them(given, made):
    result = PLACED.boxes(np.array([1, 2, 200, 255], given))
    assert (result.dtype, result.tolist()) == (made, [2, 0, 400, 230])


@pytest.mark.parametrize("columns", [1, 3, 6, 8])
def test_to_source_refuses_rows_that_hold_more_than_coordinates(columns):
    with pytest.raises(padserve.InvalidRequest, match="use boxes or points"):
        PLACED.to_source(np.zeros((2, columns)))
    assert PLACED.to_source([[100, 200, 300, 400]]).tolist() == [[200, 120, 600, 520]]


def test_boxes_and_points_onto_the_canvas():
    assert PLACED.boxes([200, 120, 600, 520, 17], to="canvas").tolist() == [100, 200, 300, 400, 17]
    assert PLACED.boxes([120, 200, 520, 600], "yxyx", to=" Canvas").tolist() == [200, 100, 400, 300]
    assert PLACED.points([-8, 800], to="canvas").tolist() == [0, 500]
    assert PLACED.points([-8, 800], clip=False, to="canvas").tolist() == [-4, 540]
    cropped = padserve.letterbox(noise(10, 30), 10, resize="cover")[1]
    assert cropped.boxes([0, 2, 15, 8], to="canvas").tolist() == [0, 2, 5, 8]


def test_fractions_of_the_canvas_and_of_the_content():
    assert PLACED.boxes([0.25, 0.4, 0.5, 0.6], normalized="canvas").tolist() == [320, 232, 640, 488]
    assert PLACED.boxes([0.5, 0.5, 0.5, 0.5], "cxcywh", normalized="content").tolist() == [640, 360, 640, 360]
    assert PLACED.points([320, 180], to="canvas", normalized="content").tolist() == [0.25, 0.25]
    cropped = padserve.letterbox(noise(10, 30), 10, resize="cover")[1]
    assert cropped.boxes([0, 0, 1, 1], normalized="content").tolist() == [10, 0, 20, 10]


def test_there_and_back():
    rows = np.random.default_rng(0).random((5, 5))
    for placed, _ in draw_placements(20):
        for format, normalized in product(("xyxy", "xywh", "cxcywh", "yxyx"), (None, "canvas", "content")):
            there = placed.boxes(rows, format, clip=False, to="canvas", normalized=normalized)
            np.testing.assert_allclose(placed.boxes(there, format, clip=False, normalized=normalized), rows, atol=1e-9)


def test_a_detectors_raw_output_is_refused_until_it_is_transposed():
    raw = np.zeros((1, 84, 8400), np.float32)
    with pytest.raises(padserve.InvalidRequest, match="swap its last two axes"):
        PLACED.boxes(raw, "cxcywh")
    assert PLACED.boxes(raw.swapaxes(1, 2), "cxcywh").shape == (1, 8400, 84)
    assert PLACED.boxes(np.zeros((3, 4 + 2048))).shape == (3, 2052)


def test_maps_with_channels_last_need_their_axes():
    mask = noise(1, 256, 256, 1)
    with pytest.raises(padserve.InvalidRequest, match="axes"):
        PLACED.maps(mask)
    expected = PLACED.maps(mask[..., 0])[..., None]
    assert expected.shape == (1, 720, 1280, 1)
    np.testing.assert_array_equal(PLACED.maps(mask, axes=(1, 2)), expected)
    np.testing.assert_array_equal(PLACED.maps(mask.T, axes=(-2, 1)), expected.T)
    tensor = need_module("torch").tensor(mask, dtype=float, requires_grad=True)
    np.testing.assert_array_equal(PLACED.maps(tensor, "nearest", axes=(-3, -2)).detach(), expected)


def test_maps_takes_strides_up_to_four_to_one():
    assert PLACED.maps(np.zeros((20, 80))).shape == (720, 1280)
    with pytest.raises(padserve.InvalidRequest, match="out of proportion"):
        PLACED.maps(np.zeros((20, 81)))


def exact_maps(y, placed, is_nearest):
    x0, y0, x1, y1 = placed.region
    for axis, side in enumerate((y1 - y0, x1 - x0)):
        pair, canvas, length = placed.paddings[axis], placed.canvas[axis], y.shape[axis - 2]
        weights = np.zeros((side, length))
        for pixel in range(side):
            centre = (Fraction(2 * pixel + 1, 2 * side) * (canvas - sum(pair)) + pair[0]) * length / canvas
            if 0 <= centre < length:
                first, share = divmod(
                    centre // 1 if is_nearest else min(max(centre - Fraction(1, 2), 0), length - 1), 1
                )
                weights[pixel, first] = 1 - share
                weights[pixel, min(first + 1, length - 1)] += share
        y = y @ weights.T if axis else weights @ y
    return y


def draw_placements(count):
    generator = random.Random(0)
    for index in range(count):
        height, width, *size = (generator.randint(1, 40) for _ in range(4))
        region = [-generator.randint(-width, 5) // 2, generator.randint(-3, height // 2), width + 2, height]
        resize, align = generator.choice(("contain", "stretch", "cover")), generator.choice(("start", "center", "end"))
        [placed] = padserve.letterbox(noise(height, width), size, resize=resize, align=align, regions=[region])[1]
        yield placed, noise(*[2] * (index % 3), generator.randint(1, 50), generator.randint(1, 50), seed=index)


def test_maps_are_sampled_at_each_pixels_centre():
    for placed, y in draw_placements(60):
        linear, nearest = (exact_maps(y.astype(float), placed, is_nearest) for is_nearest in (False, True))
        for dtype, tolerance in (("f4", 1e-4), ("f8", 1e-9), ("f2", 0.07), ("u1", 0.501), ("i4", 0.501)):
            given = y.astype(dtype, order="F")
            result = placed.maps(given, None if dtype[0] == "f" else "linear", axes=LAST)
            assert (result.dtype, result.shape) == (dtype, linear.shape)
            assert np.abs(result - linear).max() <= tolerance
            assert np.array_equal(placed.maps(given, "nearest" if dtype[0] == "f" else None, axes=LAST), nearest)
        np.testing.assert_array_equal(placed.maps(y > 99, axes=LAST), nearest > 99, strict=True)


def test_maps_by_the_librarys_own_indexing_agree_and_pass_gradients():
    torch = need_module("torch")
    for (placed, y), interpolation in product(draw_placements(20), ("linear", "nearest")):
        tensor = torch.tensor(y, dtype=torch.float32, requires_grad=True)
        result = placed.maps(tensor, interpolation, axes=LAST)
        np.testing.assert_allclose(result.detach(), placed.maps(y.astype("f4"), interpolation, axes=LAST), atol=1e-4)
        result.sum().backward()
        assert tensor.grad.sum().item() == pytest.approx(placed.maps(np.ones(y.shape), axes=LAST).sum(), rel=1e-4)
        assert placed.maps(tensor.detach().bfloat16(), interpolation, axes=LAST).dtype == torch.bfloat16
    logits = torch.tensor([[-np.inf, 1, 2]], requires_grad=True)
    assert padserve.letterbox(noise(2, 6), [2, 6])[1].maps(logits)[0, 0] == -np.inf
    rows = torch.tensor([[100.0, 200, 300, 900, 0.5]], requires_grad=True)
    PLACED.boxes(rows).sum().backward()
    assert rows.grad.tolist() == [[2, 2, 2, 0, 1]]


def test_maps_of_a_picture_that_was_not_scaled():
    placed = padserve.letterbox(noise(4, 8), 8)[1]
    for stride in (1, 2):
        y = noise(8 * stride, 8 * stride)
        assert np.array_equal(result := placed.maps(y), y[stride - 1 :: stride, stride - 1 :: stride][2:6])
        assert not np.shares_memory(result, y)


def test_an_infinite_logit_does_not_become_nan():
    placed, y = padserve.letterbox(noise(2, 4), [2, 4])[1], np.array([[-np.inf, 1, 2, 3]] * 2)
    assert np.array_equal(placed.maps(y), y)
    assert placed.maps(y[:, :2])[0].tolist() == [-np.inf] * 3 + [1]


@pytest.mark.parametrize(
    ("resize", "align", "has_region"),
    list(product(("contain", "stretch", "cover"), ("start", "center", "end"), (0, 1))),
)
def test_what_is_drawn_in_a_frame_comes_back(resize, align, has_region):
    """A box, a point and a mask, each in a channel of its own. The canvas magnifies, so no pixel is lost."""
    generator = random.Random(f"{resize} {align} {has_region}")
    for _ in range(15):
        height, width, size = (
            generator.randint(30, 60),
            generator.randint(30, 60),
            [generator.randint(160, 240) for _ in "yx"],
        )
        region = (
            [generator.randint(-9, 9) + edge for edge in (0, 0, width, height)] if has_region else [0, 0, width, height]
        )
        fields = {"resize": resize, "align": align, "regions": [region] if has_region else None}

        def letterboxed(picture, size=size, fields=fields, **more):
            canvas, placed = padserve.letterbox(picture, size, **fields, **more)
            return (canvas[0], placed[0]) if has_region else (canvas, placed)

        frame = np.zeros((height, width, 3), np.uint8)
        placed = letterboxed(frame)[1]
        seen = placed.boxes([0, 0, size[1], size[0]]).clip(region[:2] * 2, region[2:] * 2)
        (left, top), (right, bottom) = np.ceil(seen[:2]).astype(int) + 1, seen[2:].astype(int) - 1
        (x0, x1), (y0, y1) = (
            sorted(generator.sample(range(left, right), 2)),
            sorted(generator.sample(range(top, bottom), 2)),
        )
        frame[y0:y1, x0:x1, 0], frame[y0, x1, 1] = 255, 255
        frame[top:bottom, left:right, 2] = noise(bottom - top, right - left) % 5

        canvas = letterboxed(frame)[0]
        ys, xs = np.nonzero(canvas[..., 0] > 127)
        found = placed.boxes([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1, 0.9])
        np.testing.assert_allclose(found, [x0, y0, x1, y1, 0.9], atol=0.3)
        centre = [np.average(index + 0.5, weights=canvas[..., 1]) for index in np.indices(size)[::-1]]
        np.testing.assert_allclose(placed.points(centre), [x1 + 0.5, y0 + 0.5], atol=0.1)
        mask = placed.maps(letterboxed(frame, interpolation="nearest")[0][..., 2])
        assert np.array_equal(
            mask, np.pad(frame[..., 2], 9)[9 + region[1] : 9 + region[3], 9 + region[0] : 9 + region[2]]
        )


def test_pickles_and_json():
    for placed, _ in draw_placements(30):
        assert pickle.loads(pickle.dumps(placed)) == placed == Placement.from_json(placed.to_json())
    assert "region=" in repr(placed)


def test_json_without_a_region_is_of_the_whole_picture():
    _, placed = padserve.letterbox(np.zeros((30, 40, 3), np.uint8), 16)
    fields = {"source_shape": [30, 40], "scale": [0.4, 0.4], "paddings": [[2, 2], [0, 0]]}
    assert Placement.from_json(fields) == placed


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (lambda: PLACED.boxes([1, 2, 3]), "rows"),
        (lambda: PLACED.boxes([[1, 2, 3, 4], [5]]), "rows"),
        (lambda: PLACED.boxes([1, 2, 3, 4], "ltrb"), "format"),
        (lambda: PLACED.boxes([1, 2, 3, 4], to="model"), "to"),
        (lambda: PLACED.boxes([1, 2, 3, 4], normalized=True), "normalized"),
        *[(lambda axes=axes: PLACED.maps([[1]], axes=axes), "axes") for axes in (0, [0], [0, 0], [0, 2], "ab")],
        (lambda: PLACED.maps(np.zeros((0, 3, 3)), axes=(0, 1)), "y"),
        (lambda: PLACED.points(3), "rows"),
        (lambda: PLACED.points(["a", "b"]), "rows"),
        (lambda: PLACED.points([True, False]), "rows"),
        (lambda: PLACED.maps([1, 2]), "y"),
        (lambda: PLACED.maps(np.zeros((3, 0))), "y"),
        (lambda: PLACED.maps(np.zeros((3, 3), complex)), "y"),
        (lambda: PLACED.maps([[1]], "cubic"), "interpolation"),
    ],
)
def test_refusals(call, field):
    with pytest.raises(padserve.InvalidRequest) as caught:
        call()
    assert caught.value.field == field


def test_a_direction_in_the_place_of_clip_is_refused():
    _, placed = padserve.letterbox(np.zeros((9, 16, 3), np.uint8), 8)
    for call in (lambda: placed.points([1, 2], "canvas"), lambda: placed.boxes([1, 2, 3, 4], "xyxy", "canvas")):
        with pytest.raises(padserve.InvalidRequest, match='to="canvas"'):
            call()
