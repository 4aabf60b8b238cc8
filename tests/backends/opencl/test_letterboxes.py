from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import padserve
from padserve.backends import gpu
from padserve.backends.opencl import letterboxes
from tests.support.letterboxes import (
    as_picture,
    draw_antialiased,
    draw_frames,
    draw_letterboxes,
    expected_bytes,
    noise,
    plan_letterbox,
    run_letterbox,
    storage_of,
)
from tests.support.pillow import pillow_cases

FIELDS = {"size": [20, 33], "pad_value": 114, "reverse_channels": True, "layout": "chw", "dtype": "float32"}
ANTIALIASED = FIELDS | {"interpolation": "cubic"}


def on_device(queue, pixels):
    """With the same strides, in a buffer that it spans exactly."""
    storage, offset = storage_of(pixels)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=storage)
    return cl.array.Array(queue, pixels.shape, np.uint8, strides=pixels.strides, data=buffer, offset=offset)


def check_on_device(queue, given, there, fields):
    expected, placed = padserve.letterbox(given, **fields, backend="reference")
    result, placed_there = padserve.letterbox(there, **fields)
    assert (result.shape, result.dtype, placed_there) == (expected.shape, expected.dtype, placed)
    assert result.queue == queue
    assert result.get().tobytes() == expected.tobytes(), fields


def check_batches(queue, fields=FIELDS):
    stack, mixed = noise(5, 13, 17, 3), [noise(40, 9, 3), noise(1, 1, 3), noise(7, 50, 3)[::-1]]
    for pictures in (stack, stack[::2, :, ::-1], stack[::-1], stack[:1], np.broadcast_to(stack[0], stack.shape)):
        check_on_device(queue, pictures, on_device(queue, pictures), fields)
    for each in (fields, {"size": 21, "multiple": 4}):
        check_on_device(queue, mixed, [on_device(queue, pixels) for pixels in mixed], each)


def check_frames(queue, frames):
    for pixels, fields in frames:
        check_on_device(queue, as_picture(pixels), as_picture(pixels, partial(on_device, queue)), fields)


def test_host_arrays(mapped):
    for pixels, fields in (*draw_letterboxes(150, seed=2), *draw_frames(200, seed=2)):
        plan = plan_letterbox(pixels, fields)
        assert run_letterbox(mapped, plan, pixels) == expected_bytes(plan, pixels), (plan.source, fields)


def test_arrays_on_the_device(queue):
    check_frames(queue, (*draw_letterboxes(150, seed=3), *draw_frames(200, seed=3)))


def test_antialiasing(mapped, queue):
    for pixels, fields, expected in pillow_cases(200, seed=2):
        assert run_letterbox(mapped, plan_letterbox(pixels, fields), pixels) == expected, (pixels.shape, fields)
    check_frames(queue, draw_antialiased(300, seed=3))
    check_batches(queue, ANTIALIASED)


def test_antialiasing_a_few_canvases_at_a_time(queue, monkeypatch):
    monkeypatch.setattr(gpu.letterboxes, "_NARROWED_BYTES_AT_ONCE", 3000)
    check_batches(queue, ANTIALIASED)
    regions = [[index, 0, 30, 20 + index] for index in range(7)]
    check_frames(queue, [(noise(30, 40), {"size": 8, "antialias": True, "regions": regions})])


def test_antialiasing_refuses_what_would_not_fit(queue, monkeypatch):
    tall = on_device(queue, noise(2**20, 1))
    with pytest.raises(padserve.TooLarge, match="along x alone"):
        padserve.letterbox(tall, [1, 300], resize="stretch", antialias=True)
    monkeypatch.setattr(gpu.letterboxes, "_LARGEST_BYTES", 2**21)
    with pytest.raises(padserve.TooLarge, match="weights"):
        padserve.letterbox(tall, 8, antialias=True)


def test_batches_on_the_device(queue):
    check_batches(queue)


def test_offsets_of_64_bits(queue, monkeypatch):
    monkeypatch.setattr(letterboxes, "NARROW_PICTURE_BYTES", 0)
    check_batches(queue)
    check_frames(queue, draw_frames(20))


def test_out_may_be_a_slot_of_a_batch(queue):
    pixels, batch = noise(9, 14, 3), cl.array.zeros(queue, (3, 3, 20, 33), np.float32)
    slot = batch[1]
    assert padserve.letterbox(on_device(queue, pixels), **FIELDS, out=slot)[0] is slot
    slot.finish()
    assert np.array_equal(batch.get()[1], padserve.letterbox(pixels, **FIELDS)[0])
    assert not batch.get()[::2].any()


def test_refusals(queue):
    pixels = noise(8, 8, 3)
    there = on_device(queue, pixels)
    other_context = cl.Context([queue.device])
    elsewhere = on_device(cl.CommandQueue(other_context), pixels)
    for picture, keywords, message in (
        ([there, pixels], {}, "some are not"),
        ([there, elsewhere], {}, "different OpenCL contexts"),
        (there, {"out": there}, "overlaps"),
        (there, {"out": pixels}, "pyopencl array"),
        (there, {"out": elsewhere}, "another OpenCL context"),
        (there, {"backend": "cpu"}, "needs backend opencl"),
        (there.astype(np.float32), {}, "must be uint8"),
        (cl.array.empty(queue, (0, 8, 8, 3), np.uint8), {}, "empty"),
    ):
        with pytest.raises(padserve.InvalidRequest, match=message):
            padserve.letterbox(picture, 8, **keywords)
