"""Random letterboxes, and what the reference makes of them."""

import random

import numpy as np

from padserve.backends.reference import ReferenceBackend
from padserve.core.frames import YUV, YUV_420, Picture, Planes, array_shape
from padserve.core.letterbox import Letterbox
from padserve.core.regions import read_regions
from padserve.core.resampling import FILTER_RADII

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
        fields["mean"] = [generator.uniform(0, 0.8) for _ in range(channels)]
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


def draw_regions(generator, height, width):
    """Most lie inside the picture. Others stick out of it, miss it, or have no area."""

    def span(side):
        reach = generator.choice((0, 0, 0, 3, side))
        first, second = sorted(generator.uniform(-reach, side + reach) for _ in range(2))
        return (first, first) if generator.random() < 0.05 else (first, second)

    spans = [(span(width), span(height)) for _ in range(generator.choice((1, 2, 5)))]
    return [[x0, y0, x1, y1] for (x0, x1), (y0, y1) in spans]


def split_planes(frame, format):
    """Views of the planes of a frame in NV12, NV21 or I420."""
    height, width = len(frame) * 2 // 3, frame.shape[1]
    return frame[:height], *(
        frame[height:].reshape(2, height // 2, width // 2) if format == "i420" else [frame[height:]]
    )


def in_buffer(frame, format, height, width):
    """A frame of 4:2:0 as a camera with this aligned height and stride would give it, with noise around each plane."""
    buffer = noise(height * 3 // 2, width, seed=1)
    for whole, plane in zip(split_planes(buffer, format), split_planes(frame, format), strict=True):
        whole[: len(plane), : plane.shape[1]] = plane
    return buffer


def draw_frames(count, longest=(4, 20, 70, 200), seed=0):
    """As `draw_letterboxes`, in every format, with regions and every other field. Planes come as a tuple."""
    generator = random.Random(seed)
    for index in range(count):
        format = generator.choice(("packed", "planar", *YUV))
        height, width, *size = (generator.randint(1, generator.choice(longest)) for _ in range(4))
        if index % 25 == 24:
            height, width, size = height % 9 + 1, generator.randint(900, 9000), [9, generator.randint(1000, 2200)]
        if format in YUV:
            height, width = height + height % 2 * (format in YUV_420), width + width % 2
        if has_whole_ratio := index % 3 == 2:  # Then some or all samples need no blend.
            ratio = generator.choice((1, 1, 1, 2, 2, 3, 6))
            size = [max(1, height // ratio), max(1, width // ratio)]
        channels = 3 if format in YUV else generator.choice((1, 2, 3, 3, 4))
        pixels = noise(*array_shape(format, (height, width), channels), seed=index)
        if index % 4 == 0:
            pixels = (pixels >> 7) * np.uint8(255)
        fields = draw_fields(generator, channels, size) | {"format": format}
        if has_whole_ratio and generator.random() < 0.6:  # Plain pixels then have ways of their own.
            fields = {name: fields[name] for name in ("size", "format", "align", "pad_value", "reverse_channels")}
        fields["interpolation"] = generator.choice(("linear", "linear", "nearest"))
        if generator.random() < 0.5:
            fields |= {"resize": generator.choice(("stretch", "cover")), "upscale": True, "multiple": None}
        if format in YUV:
            fields |= {"matrix": generator.choice(("bt601", "bt709")), "full_range": generator.random() < 0.5}
        if "dtype" in fields and generator.random() < 0.3:
            fields |= {"pad_value": None, "real_pad_value": [generator.uniform(-2, 2) for _ in range(channels)]}
        if generator.random() < 0.4:
            fields["regions"] = draw_regions(generator, height, width)
        if format in YUV_420 and generator.random() < 0.4:
            planes = list(split_planes(pixels, format))
            if len(planes) == 2 and generator.random() < 0.5:
                planes[1] = planes[1].reshape(height // 2, -1, 2)
            yield tuple(generator.choice(VIEWS)(plane) for plane in planes), fields
        else:
            view = generator.choice(VIEWS)(pixels)
            is_refused = format == "i420" and view.strides[0] != view.strides[1] * width
            yield pixels if is_refused else view, fields


def draw_antialiased(count, **keywords):
    """The cases of `draw_letterboxes` and `draw_frames`, each with one of Pillow's filters."""
    cases = [*draw_letterboxes(count // 2, **keywords), *draw_frames(count // 2, **keywords)]
    generator = random.Random(count)
    for pixels, fields in cases:
        yield pixels, fields | {"antialias": True, "interpolation": generator.choice(list(FILTER_RADII))}


def arrays_of(pixels):
    return pixels if isinstance(pixels, tuple) else (pixels,)


def as_picture(pixels, put=lambda array: array):
    """What a caller would pass, with each array put somewhere."""
    return Planes(*map(put, pixels)) if isinstance(pixels, tuple) else put(pixels)


def plan_letterbox(pixels, fields):
    letterbox = Letterbox.parse({name: value for name, value in fields.items() if name != "regions"})
    if isinstance(pixels, tuple):
        picture = Picture.of_planes([(plane.dtype, plane.shape) for plane in pixels], "picture", letterbox.format)
    else:
        picture = Picture.of(pixels.dtype, pixels.shape, "picture", letterbox.format)
    if "regions" in fields:
        return letterbox.apply_to_regions(picture, read_regions(fields["regions"])).plan
    return letterbox.apply([picture])[0].plan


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
