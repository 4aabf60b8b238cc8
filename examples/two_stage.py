"""A camera's NV12 frame to a detector, its boxes to a second model as crops, and all that they find back to the frame.

The two models are stand-ins in NumPy that look for red things. Put your own in their place.

Usage: python two_stage.py FRAME.nv12 HEIGHT WIDTH
"""

import json
import sys
from pathlib import Path

import numpy as np

import padserve

FOR_A_MODEL = {"format": "nv12", "pad_value": 114, "layout": "chw", "dtype": "float32"}


def redness(x: np.ndarray) -> np.ndarray:
    """Above 0 where a pixel is red."""
    return x[..., 0, :, :] - x[..., 1, :, :] - 0.4


def detect(x: np.ndarray) -> np.ndarray:
    """Rows of x0, y0, x1, y1, score and class: one for each run of columns with some red in it."""
    is_red, rows = redness(x) > 0, []
    edges = np.flatnonzero(np.diff(is_red.any(axis=0), prepend=False, append=False))
    for x0, x1 in edges.reshape(-1, 2):
        ys = np.flatnonzero(is_red[:, x0:x1].any(axis=1))
        rows.append([x0, ys[0], x1, ys[-1] + 1, 0.9, 17])
    return np.array(rows).reshape(-1, 6)


def examine(crops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each crop, a keypoint with its score, and a mask's logits at a stride of 2."""
    logits = redness(crops)
    centres = [np.argwhere(each > 0).mean(axis=0)[::-1] + 0.5 for each in logits]
    count, height, width = logits.shape
    coarse = logits.reshape(count, height // 2, 2, width // 2, 2).mean(axis=(2, 4))
    return np.array([[*centre, 1.0] for centre in centres]), coarse


path, height, width = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
frame = np.frombuffer(Path(path).read_bytes(), np.uint8).reshape(height * 3 // 2, width)

x, placed = padserve.letterbox(frame, 640, **FOR_A_MODEL)
boxes = placed.boxes(detect(x))

# The crops come from the frame itself, at its full resolution.
crops, placements = padserve.letterbox(frame, 128, regions=boxes, **FOR_A_MODEL)
keypoints, logits = examine(crops)

for box, placement, keypoint, each in zip(boxes, placements, keypoints, logits, strict=True):
    mask = placement.maps(each) > 0  # It covers placement.region, pixel for pixel.
    print(json.dumps({"box": box.tolist(), "keypoint": placement.points(keypoint).tolist(), "area": int(mask.sum())}))
