"""Random antialiased letterboxes, and what Pillow makes of them."""

import random

import numpy as np
from PIL import Image

import padserve
from tests.support.letterboxes import VIEWS, noise

FILTERS = {"linear": Image.Resampling.BILINEAR, "cubic": Image.Resampling.BICUBIC, "lanczos": Image.Resampling.LANCZOS}


def by_pillow(pixels, size, interpolation):
    """A pass at a time, since for some tall pictures Pillow would go down first. It would also multiply by alpha."""
    if pixels.ndim == 3 and pixels.shape[2] != 3:
        return np.dstack([by_pillow(plane, size, interpolation) for plane in np.moveaxis(pixels, 2, 0)])
    across = Image.fromarray(pixels).resize((size[1], len(pixels)), FILTERS[interpolation])
    return np.asarray(across.resize((size[1], size[0]), FILTERS[interpolation]))


def pillow_cases(count, seed=0):
    """Pixels, fields and the right bytes. Some are cropped, some padded, and some are a region of a larger picture."""
    generator = random.Random(seed)
    for index in range(count):
        height, width, *size = (generator.randint(1, generator.choice((4, 30, 150))) for _ in range(4))
        if index % 20 == 19:
            height, width, size = height % 9 + 1, generator.randint(900, 5000), [5, generator.randint(1, 1500)]
        pixels = noise(height, width, generator.choice((1, 3, 3, 4)), seed=index)
        if index % 3 == 0:  # The steepest edges, at which cubic and lanczos overshoot.
            pixels = (pixels >> 7) * np.uint8(255)
        pixels = generator.choice(VIEWS)(pixels)
        fields = {"size": size, "antialias": True, "interpolation": generator.choice(list(FILTERS))}
        fields["resize"] = generator.choice(("stretch", "stretch", "contain", "cover"))
        x0, y0, x1, y1 = 0, 0, width, height
        if generator.random() < 0.3:
            (x0, x1), (y0, y1) = (sorted(generator.sample(range(side + 1), 2)) for side in (width, height))
            fields["regions"] = [[x0, y0, x1, y1]]
        expected = _laid_out(pixels[y0:y1, x0:x1], fields)
        yield pixels, fields, expected.tobytes()


def _laid_out(pixels, fields):
    """The geometry is that of a letterbox with no antialiasing."""
    size = fields["size"]
    paddings = np.array(padserve.letterbox(pixels, size, resize=fields["resize"])[1].paddings)
    scaled = by_pillow(pixels, (size - paddings.sum(axis=1)).tolist(), fields["interpolation"])
    top, left = (-paddings[:, 0]).clip(0)
    return np.pad(scaled[top : top + size[0], left : left + size[1]], [*paddings.clip(0), (0, 0)])
