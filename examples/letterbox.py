"""Letterbox a picture for a 640 x 640 detector, and map a box found in it back to the original.

Usage: python letterbox.py IN.jpg OUT.png LEFT TOP RIGHT BOTTOM
"""

import os
import sys

import numpy as np
from PIL import Image, ImageOps

import padserve

source, target, *box = sys.argv[1:]
original = ImageOps.exif_transpose(Image.open(source)).convert("RGB")
scaled = ImageOps.contain(original, (640, 640))  # padding never resizes
pixels = np.asarray(scaled)
fit = {"shape": [640, 640, None], "align": "center"}

with padserve.Client(os.environ.get("PADSERVE_URL", "http://127.0.0.1:8000")) as remote:
    padded, ((top, _), (left, _), _) = remote.pad(pixels, fit=fit, pad_value=114, return_paddings=True)
Image.fromarray(padded).save(target)

corners = np.array(box, float).reshape(2, 2)
print(((corners - (left, top)) * original.size / scaled.size).ravel().tolist())
