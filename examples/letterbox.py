"""Take a photo of any size to a detector's input, and map a box found there back into the photo.

Usage: python letterbox.py PHOTO LEFT TOP RIGHT BOTTOM
"""

import sys
from pathlib import Path

import padserve

photo, *box = sys.argv[1:]
x, placed = padserve.letterbox(Path(photo).read_bytes(), 640, pad_value=114, layout="chw", dtype="float32")
print(x.dtype, list(x.shape))
print(placed.boxes([float(side) for side in box]).tolist())
