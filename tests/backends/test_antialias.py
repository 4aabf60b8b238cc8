"""Antialiasing against Pillow itself. The other backends' tests compare them with the reference on the same cases."""

import numpy as np
import pytest
from PIL import Image

import padserve
from tests.support.letterboxes import noise

FILTERS = {"linear": Image.Resampling.BILINEAR, "cubic": Image.Resampling.BICUBIC, "lanczos": Image.Resampling.LANCZOS}


@pytest.mark.parametrize("interpolation", FILTERS)
def test_the_reference_gives_pillows_bytes(interpolation):
    generator = np.random.default_rng(0)
    for seed in range(60):
        height, width, *size = generator.integers(1, 90, 4).tolist()
        pixels = noise(height, width, 3, seed=seed)
        fields = {"resize": "stretch", "interpolation": interpolation, "antialias": True, "backend": "reference"}
        across = Image.fromarray(pixels).resize((size[1], height), FILTERS[interpolation])
        expected = across.resize(size[::-1], FILTERS[interpolation])
        assert np.array_equal(padserve.letterbox(pixels, size, **fields)[0], expected)
