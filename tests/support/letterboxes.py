"""Random letterboxes, and what the reference makes of them."""

import random

import numpy as np

from padserve.backends.reference import ReferenceBackend
from padserve.core.letterbox import Letterbox, Picture

CONVERSIONS = [
    {},
    {"dtype": "float32"},
    {"dtype": "float16"},
    {"dtype": "bfloat16"},
    {"dtype": "int8", "quantization": {"scale": 1 / 255, "zero_point": -128}},
    {"dtype": "int8", "quantization": {"scale": 0.02, "zero_point": -3}},
    {"dtype": "uint8", "quantization": {"scale": 0.011, "zero_point": 100}},
]
VIEWS = [
    lambda x: x,
    lambda x: x,
    lambda x: x,
    lambda x: np.flip(np.flip(x).copy()),
    lambda x: x[:, ::-1].copy()[:, ::-1],
    lambda x: x[..., ::-1].copy()[..., ::-1],
    lambda x: np.repeat(x, 2, 0)[::2],
    lambda x: np.repeat(x, 2, 1)[:, ::2],
    lambda x: np.concatenate([x, x[..., :1]], -1)[..., :-1],
    lambda x: x.copy(order="F"),
    lambda x: x.swapaxes(0, 1).copy().swapaxes(0, 1),
    lambda x: np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1),
    lambda x: np.broadcast_to(x[..., :1].copy(), x.shape),
    lambda x: np.broadcast_to(x[:1], x.shape),
    lambda x: np.broadcast_to(x[:, :1], x.shape),
]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def draw_fields(generator, channels, size):
    fields = {
        "size": size,
        "upscale": generator.random() < 0.8,
        "multiple": generator.choice((None, None, 1, 8)),
        "align": generator.choice(("center", "start", "end")),
        "pad_value": generator.choice((114, [generator.randrange(256) for _ in range(channels)])),
        "reverse_channels": channels > 2 and generator.random() < 0.5,
        "layout": generator.choice(("hwc", "chw")),
        **generator.choice(CONVERSIONS[:2] + CONVERSIONS),
    }
    if "dtype" in fields and generator.random() < 0.5:
        fields["mean"] = [generator.random() for _ in range(channels)]
        fields["std"] = [generator.uniform(0.2, 1) for _ in range(channels)]
    return fields


def draw_letterboxes(count, longest=(3, 20, 70, 150), seed=0):
    """Pixels and fields. A few are thin, and wider than the strips in which the CPU's kernels work."""
    generator = random.Random(seed)
    for index in range(count):
        height, width, *size = (generator.randint(1, generator.choice(longest)) for _ in range(4))
        if index % 25 == 24:
            height, width, size = height % 9 + 1, generator.randint(900, 9000), [9, generator.randint(1000, 2200)]
        if index % 10 == 4:
            size = [height + generator.randrange(3), width]
        channels = generator.choice((1, 2, 3, 3, 4))
        pixels = noise(height, width, channels, seed=index)
        if index % 3 == 0:  # The steepest edges.
            pixels = (pixels >> 7) * np.uint8(255)
        if channels == 1 and generator.random() < 0.5:
            pixels = pixels[..., 0]
        yield generator.choice(VIEWS)(pixels), draw_fields(generator, channels, size)


def plan_letterbox(pixels, fields):
    return Letterbox.parse(fields).apply([Picture.of(pixels.dtype, pixels.shape, "picture")])[0].plan


def run_letterbox(backend, plan, pixels):
    """The output's bytes. It lies at an odd address, between guard bytes."""
    memory = np.full(plan.output_bytes + 130, 0x5A, np.uint8)
    backend.prepare_letterbox(plan)(pixels, memory[65:-65])
    assert (memory[:65] == 0x5A).all()
    assert (memory[-65:] == 0x5A).all()
    return memory[65:-65].tobytes()


def expected_bytes(plan, pixels):
    return run_letterbox(ReferenceBackend(), plan, pixels)


def storage_of(array):
    """The bytes that an array spans, and where in them its first element lies."""
    low, high = np.lib.array_utils.byte_bounds(array)
    corner = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    return np.lib.stride_tricks.as_strided(corner, (high - low,), (1,)).tobytes(), array.ctypes.data - low
