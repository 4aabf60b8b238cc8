"""`padserve.letterbox` against OpenCV, on one core, to 640 x 640. Results are checked first."""

import argparse
import io
import os
from collections.abc import Callable
from typing import Any

os.environ["OMP_NUM_THREADS"] = "1"
import cv2
import numpy as np
import torch
from cpu import prepare_process
from PIL import Image
from timing import geometric_mean, processor, race, show

import padserve

SIZE, GREY = 640, 114
SOURCES = [
    (500, 375),
    (427, 641),
    (800, 600),
    (1024, 683),
    (1279, 721),
    (1080, 1350),
    (1918, 1078),
    (2592, 1944),
    (3024, 4032),
    (4000, 3000),
]
ROUND_SOURCES = [(640, 480), (1280, 720), (1920, 1080), (3840, 2160)]
FOR_A_MODEL: dict[str, Any] = {
    "pad_value": GREY,
    "reverse_channels": True,
    "layout": "chw",
    "dtype": "float32",
    "threads": 1,
}
Row = dict[str, Any]


def photo(width: int, height: int) -> np.ndarray:
    """Detail at every scale, and a little noise, so that it compresses about as a photograph does."""
    generator, total = np.random.default_rng(0), np.full((height, width, 3), 128, np.float32)
    for cell, strength in ((256, 50), (64, 25), (16, 12), (4, 6), (1, 2)):
        coarse = generator.normal(0, strength, (height // cell + 1, width // cell + 1, 3 if cell > 16 else 1))
        total += cv2.resize(coarse.astype(np.float32), (width, height)).reshape(height, width, -1)
    return total.clip(0, 255).astype(np.uint8)


def geometry(frame: np.ndarray) -> tuple[int, int, int, int]:
    ratio = min(SIZE / frame.shape[0], SIZE / frame.shape[1])
    height, width = round(frame.shape[0] * ratio), round(frame.shape[1] * ratio)
    return height, width, (SIZE - height) // 2, (SIZE - width) // 2


def ultralytics_steps(frame: np.ndarray) -> np.ndarray:
    height, width, top, left = geometry(frame)
    if frame.shape[:2] != (height, width):
        frame = cv2.resize(frame, (width, height), interpolation=cv2.INTER_LINEAR)
    border = (top, SIZE - height - top, left, SIZE - width - left)
    canvas = cv2.copyMakeBorder(frame, *border, cv2.BORDER_CONSTANT, value=(GREY,) * 3)
    return torch.from_numpy(canvas).permute(2, 0, 1).flip(0).contiguous().float().div_(255).numpy()


def tuned(frame: np.ndarray, to_floats: bool) -> Callable[[], np.ndarray]:
    """Every buffer is reused, the picture is resized straight onto the canvas, and only the bars are filled."""
    height, width, top, left = geometry(frame)
    canvas, out = np.empty((SIZE, SIZE, 3), np.uint8), np.empty((3, SIZE, SIZE), np.float32)
    content, planes = canvas[top : top + height, left : left + width], np.empty((3, SIZE, SIZE), np.uint8)
    bars = [canvas[:top], canvas[top + height :], canvas[:, :left], canvas[:, left + width :]]

    def call() -> np.ndarray:
        cv2.resize(frame, (width, height), content, interpolation=cv2.INTER_LINEAR)
        for bar in bars:
            bar.fill(GREY)
        if not to_floats:
            return canvas
        cv2.split(canvas, list(planes[::-1]))
        return np.multiply(planes, np.float32(1 / 255), out=out)

    return call


def check(ours: np.ndarray, theirs: np.ndarray, level: float) -> None:
    assert np.abs(ours.astype(np.float32) - theirs).max() <= 1.001 * level


def from_pixels(width: int, height: int) -> Row:
    frame, floats, levels = (
        photo(width, height),
        np.empty((3, SIZE, SIZE), np.float32),
        np.empty((SIZE, SIZE, 3), np.uint8),
    )
    calls = {
        "new": lambda: padserve.letterbox(frame, SIZE, **FOR_A_MODEL)[0],
        "steps": lambda: ultralytics_steps(frame),
        "reused": lambda: padserve.letterbox(frame, SIZE, **FOR_A_MODEL, out=floats)[0],
        "tuned": tuned(frame, to_floats=True),
        "uint8": lambda: padserve.letterbox(frame, SIZE, pad_value=GREY, threads=1, out=levels)[0],
        "tuned uint8": tuned(frame, to_floats=False),
    }
    pairs = {"x steps": ("new", "steps"), "x tuned": ("reused", "tuned"), "x tuned, uint8": ("uint8", "tuned uint8")}
    for ours, theirs in pairs.values():
        check(calls[ours](), calls[theirs](), 1 if ours == "uint8" else 1 / 255)
    times = race(calls, 15, 0.004)
    ratios = {name: times[theirs] / times[ours] for name, (ours, theirs) in pairs.items()}
    return {
        "source": f"{width}x{height}",
        "padserve": times["reused"],
        "steps": times["steps"],
        "tuned": times["tuned"],
        **ratios,
    }


def from_a_file(quality: int) -> Row:
    file = io.BytesIO()
    Image.fromarray(photo(1920, 1080)).save(file, "JPEG", quality=quality)
    data, keywords = file.getvalue(), FOR_A_MODEL | {"reverse_channels": False}
    calls = {
        "imdecode and steps": lambda: ultralytics_steps(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)),
        "padserve": lambda: padserve.letterbox(data, SIZE, **keywords)[0],
        "draft": lambda: padserve.letterbox(data, SIZE, **keywords, draft=True)[0],
    }
    theirs, exact, drafted = (call() for call in calls.values())
    check(exact, theirs, 2 / 255)
    assert np.abs(drafted - theirs).mean() < 3 / 255
    times = race(calls, 15, 0.01)
    ratios = {f"x, {name}": times["imdecode and steps"] / times[name] for name in ("padserve", "draft")}
    return {"quality": quality, "KB": len(data) // 1000, **times, **ratios}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    prepare_process()
    print(f"{processor()}; OpenCV {cv2.__version__}; times in microseconds")
    rows = [from_pixels(*source) for source in SOURCES]
    means = {key: geometric_mean(row[key] for row in rows) for key in rows[0] if key.startswith("x ")}
    show("From pixels", [*rows, {"source": "geometric mean", **means}])
    show("At round ratios, for which OpenCV has shortcuts", [from_pixels(*source) for source in ROUND_SOURCES])
    show("From a 1080p JPEG", [from_a_file(quality) for quality in (50, 75, 90)])
    pixel = np.zeros((1, 1, 3), np.uint8)
    print(f"\nA call on one pixel: {race({'': lambda: padserve.letterbox(pixel, 1, **FOR_A_MODEL)})['']:.1f}")


if __name__ == "__main__":
    main()
