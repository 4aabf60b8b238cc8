"""Antialiasing against Pillow itself. The sanitizers, NEON, OpenCL and CUDA are given `pillow_cases` too."""

import tracemalloc

import numpy as np
import pytest

import padserve
from padserve import _native
from padserve.backends.cpu import CpuBackend
from padserve.backends.reference import ReferenceBackend
from padserve.core.frames import YUV, array_shape
from padserve.core.resampling import FILTER_RADII, WINDOW
from tests.support.letterboxes import draw_antialiased, expected_bytes, noise, plan_letterbox, run_letterbox
from tests.support.pillow import FILTERS, by_pillow, pillow_cases

CPUS = [CpuBackend(1, name) for name in _native.instruction_sets()]


def test_the_reference_and_every_instruction_set_give_pillows_bytes():
    for pixels, fields, expected in pillow_cases(600):
        plan = plan_letterbox(pixels, fields)
        for backend in (ReferenceBackend(), *CPUS):
            assert run_letterbox(backend, plan, pixels) == expected, (backend.device, pixels.shape, fields)


def test_every_format_window_and_conversion_in_every_instruction_set():
    for pixels, fields in draw_antialiased(1000):
        plan = plan_letterbox(pixels, fields)
        expected = expected_bytes(plan, pixels)
        for backend in CPUS:
            assert run_letterbox(backend, plan, pixels) == expected, (backend.device, plan.source, fields)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((1080, 1920, 3), [224, 224]),
        ((375, 500, 3), [800, 1066]),
        ((20, 20_000, 3), [1, 1]),
        ((20_000, 40), [1, 100]),
        ((3, 2, 3), [9000, 5]),
        ((1, 1), [3, 20_000]),
    ],
)
def test_photos_and_extreme_scales_with_threads(shape, size, interpolation):
    pixels = noise(*shape)
    plan = plan_letterbox(
        pixels, {"size": size, "resize": "stretch", "antialias": True, "interpolation": interpolation}
    )
    expected = by_pillow(pixels, size, interpolation).tobytes()
    for backend in (*CPUS, CpuBackend(3)):
        assert run_letterbox(backend, plan, pixels) == expected, backend.device


@pytest.mark.parametrize("format", YUV)
def test_yuv_is_converted_and_then_filtered(format):
    frame = noise(*array_shape(format, (150, 94), 3))
    converted, _ = padserve.letterbox(frame, [150, 94], format=format)
    result, _ = padserve.letterbox(frame, [41, 37], format=format, resize="stretch", interpolation="cubic")
    assert np.array_equal(result, by_pillow(converted, [41, 37], "cubic"))


def test_yuv_planes_with_one_stride_are_not_taken_for_rgb():
    y, u, v = noise(3, 40, 64)
    frame = padserve.Planes(y, u[:20, :32], v[:20, :32])
    converted, _ = padserve.letterbox(frame, [40, 64])
    result, _ = padserve.letterbox(frame, [9, 11], resize="stretch", antialias=True)
    assert np.array_equal(result, by_pillow(converted, [9, 11], "linear"))


def test_thin_lines_keep_their_mean():
    lines = np.where(np.arange(1920) % 15 < 3, 0, 255).astype(np.uint8)[None].repeat(8, 0)
    assert (padserve.letterbox(lines, [8, 128], resize="stretch")[0] == 255).all()
    assert (padserve.letterbox(lines, [8, 128], resize="stretch", antialias=True)[0][:, 1:-1] == 204).all()


def test_a_region_that_sticks_out_is_filtered_from_the_picture_alone():
    pixels = np.full((40, 40), 200, np.uint8)
    [result], _ = padserve.letterbox(pixels, 8, regions=[[-40, 0, 40, 80]], interpolation="lanczos", pad_value=7)
    assert (result[:4, 4:] == 200).all()
    assert (result[4:] == 7).all()
    assert (result[:, :4] == 7).all()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_memory_follows_the_picture_where_a_region_is_vast(backend):
    fields = {"regions": [[-(10**8), -(10**8), 10**8 + 9, 10**8 + 9]], "interpolation": "lanczos", "backend": backend}
    tracemalloc.start()
    [result], _ = padserve.letterbox(np.full((9, 9), 200, np.uint8), 3, **fields)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.tolist() == [[0, 0, 0], [0, 200, 0], [0, 0, 0]]
    assert peak < 1 << 22


def test_refusals():
    with pytest.raises(padserve.InvalidRequest, match="not nearest"):
        padserve.letterbox(noise(4, 4), 2, antialias=True, interpolation="nearest")
    with pytest.raises(padserve.TooLarge, match=r"2\^20"):
        padserve.letterbox(np.zeros((1, 2**20 + 1), np.uint8), 2, antialias=True)
    thin = np.zeros((2**20, 1), np.uint8)
    with pytest.raises(padserve.TooLarge, match="widen 1048576 rows to 2000 pixels"):
        padserve.letterbox(thin, [1, 2000], resize="stretch", antialias=True)
    assert padserve.letterbox(thin, [1, 2000], antialias=True)[0].shape == (1, 2000)
    plan = plan_letterbox(noise(4, 4), {"size": 2, "antialias": True})
    too_long = {"source": (4, 2**20 + 1), "windows": WINDOW.pack(0, 4, 2, 0, 0, 2**20 + 1, 2, 0)}
    for change in ({"filter_radius": max(FILTER_RADII.values()) + 1}, too_long):
        with pytest.raises(ValueError, match="plan is wrong"):
            CpuBackend().prepare_letterbox(plan._replace(**change))
