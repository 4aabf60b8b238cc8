import numpy as np
import pytest

import padserve
from padserve import _native
from padserve.backends.cpu import CpuBackend
from padserve.core.resampling import WINDOW
from tests.support.letterboxes import (
    CONVERSIONS,
    draw_frames,
    draw_letterboxes,
    expected_bytes,
    noise,
    plan_letterbox,
    run_letterbox,
)


def test_every_instruction_set_gives_the_references_bytes():
    backends = [CpuBackend(1, name) for name in _native.instruction_sets()]
    for pixels, fields in draw_letterboxes(1500):
        plan = plan_letterbox(pixels, fields)
        expected = expected_bytes(plan, pixels)
        for backend in backends:
            assert run_letterbox(backend, plan, pixels) == expected, (backend.device, pixels.shape, fields)
        assert run_letterbox(backends[0], plan, pixels.tobytes()) == expected


def test_every_format_and_window_in_every_instruction_set():
    backends = [CpuBackend(1, name) for name in _native.instruction_sets()]
    for pixels, fields in draw_frames(1200):
        plan = plan_letterbox(pixels, fields)
        expected = expected_bytes(plan, pixels)
        for backend in backends:
            assert run_letterbox(backend, plan, pixels) == expected, (backend.device, plan.source, fields)


@pytest.mark.parametrize("format", ["nv12", "yuyv"])
@pytest.mark.parametrize("count", [1, 3, 40])
def test_threads_share_regions(format, count):
    pixels = noise(300, 320) if format == "nv12" else noise(200, 320, 2)
    regions = [[7 * index - 20, 3 * index - 9, 100 + 9 * index, 150] for index in range(count)]
    plan = plan_letterbox(pixels, {"size": [1500 // (count + 2), 700], "format": format, "regions": regions})
    assert run_letterbox(CpuBackend(3), plan, pixels) == run_letterbox(CpuBackend(1), plan, pixels)


@pytest.mark.parametrize("layout", ["hwc", "chw"])
@pytest.mark.parametrize("shape", [(300, 911, 3), (1300, 333, 4), (900, 900, 3)])
def test_threads_share_a_large_canvas(shape, layout):
    pixels = noise(*shape)
    for conversion in CONVERSIONS[:3]:
        plan = plan_letterbox(pixels, {"size": 900, "layout": layout, "pad_value": 9, **conversion})
        expected = expected_bytes(plan, pixels)
        for name in _native.instruction_sets():
            assert run_letterbox(CpuBackend(3, name), plan, pixels) == expected


def exact_bilinear(pixels, scaled):
    values = pixels.astype(float)
    for axis, length in enumerate(scaled):
        source = values.shape[axis]
        centres = ((np.arange(length) + 0.5) * source / length - 0.5).clip(0, source - 1)
        first = centres.astype(int)
        weight = (centres - first).reshape(-1, *[1] * (values.ndim - axis - 1))
        values = values.take(first, axis) * (1 - weight) + values.take(first + 1, axis, mode="clip") * weight
    return values


def test_the_reference_is_near_the_exact_value():
    for pixels, fields in draw_letterboxes(400, seed=1):
        levels, _ = padserve.letterbox(pixels, fields["size"], multiple=1, backend="reference")
        assert np.abs(levels - exact_bilinear(pixels, levels.shape[:2])).max() <= 0.54


def test_the_kernel_refuses_buffers_that_do_not_match_its_plan():
    pixels = noise(5, 7, 3)
    plan = plan_letterbox(pixels, {"size": 4})
    kernel, out = CpuBackend().prepare_letterbox(plan), np.empty(plan.output_bytes, np.uint8)
    for source, target in ((pixels[1:], out), (pixels, out[1:]), (pixels.swapaxes(0, 1), out)):
        with pytest.raises(ValueError, match="does not match"):
            kernel(source, target)
    off_the_canvas, empty = WINDOW.pack(0, 5, 3, 4, 0, 7, 4, 0), WINDOW.pack(0, 5, 0, 0, 0, 7, 1, 0)
    for change in (
        {"windows": off_the_canvas},
        {"table": b""},
        {"channels": 5},
        {"windows": empty},
        {"affine": b"1234"},
    ):
        with pytest.raises(ValueError, match="plan is wrong"):
            CpuBackend().prepare_letterbox(plan._replace(**change))
