"""Camera frames, regions, planar pixels and `maps` against OpenCV, on one core. Results are checked first."""

import argparse
import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, product

os.environ["OMP_NUM_THREADS"] = "1"
import cv2
import numpy as np
from cpu import prepare_process
from letterbox import GREY, SIZE, Row, photo
from timing import geometric_mean, processor, race, show

import padserve

FRAMES = [(640, 480), (720, 576), (1280, 720), (1600, 1200), (1920, 1080), (2560, 1440), (2592, 1944), (3840, 2160)]
OUTPUTS = {"uint8": {}, "float32": {"layout": "chw", "dtype": "float32"}}
TO_RGB = {"nv12": cv2.COLOR_YUV2RGB_NV12, "i420": cv2.COLOR_YUV2RGB_I420, "yuyv": cv2.COLOR_YUV2RGB_YUYV}
Call = Callable[[], np.ndarray]


def encode(rgb: np.ndarray, format: str) -> np.ndarray:
    if format == "yuyv":
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_YUYV)
    frame = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    if format == "nv12":
        frame[len(rgb) :] = frame[len(rgb) :].reshape(2, -1).T.reshape(-1, rgb.shape[1])
    return frame


def planes_of(frame: np.ndarray, format: str) -> list[np.ndarray]:
    height, width = len(frame) * 2 // 3, frame.shape[1]
    if format == "nv12":
        return [frame[:height], frame[height:].reshape(height // 2, width // 2, 2)]
    return [frame[:height], *frame[height:].reshape(2, height // 2, width // 2)]


def resize_into(source: np.ndarray, target: np.ndarray) -> None:
    cv2.resize(source, target.shape[1::-1], target, interpolation=cv2.INTER_LINEAR)


def ways_to_fill(content: np.ndarray, frame: np.ndarray, format: str) -> list[Callable[[], object]]:
    """OpenCV's ways from a frame to the scaled picture, with every buffer reused."""
    code, (height, width) = TO_RGB[format], content.shape[:2]
    rgb = cv2.cvtColor(frame, code)
    if rgb.shape == content.shape:
        return [partial(cv2.cvtColor, frame, code, content)]
    small = np.empty((height, width, 2) if format == "yuyv" else (height * 3 // 2, width), np.uint8)
    if format == "yuyv":
        luma, small_luma = np.empty(frame.shape[:2], np.uint8), np.empty((height, width), np.uint8)
        quads, small_quads = frame.reshape(len(frame), -1, 4), small.reshape(height, -1, 4)
    else:
        pairs = list(zip(planes_of(frame, format), planes_of(small, format), strict=True))

    def convert_first() -> None:
        resize_into(cv2.cvtColor(frame, code, rgb), content)

    def planes_first() -> None:
        for plane, small_plane in pairs:
            resize_into(plane, small_plane)
        cv2.cvtColor(small, code, content)

    def luma_and_chroma_first() -> None:
        resize_into(cv2.extractChannel(frame, 0, luma), small_luma)
        resize_into(quads, small_quads)
        cv2.cvtColor(cv2.insertChannel(small_luma, small, 0), code, content)

    return [convert_first, luma_and_chroma_first if format == "yuyv" else planes_first]


def opencv_letterboxes(frame: np.ndarray, format: str, placed: padserve.Placement, output: str) -> list[Call]:
    (top, bottom), (left, right) = placed.paddings
    canvas, out = np.empty((SIZE, SIZE, 3), np.uint8), np.empty((3, SIZE, SIZE), np.float32)
    bars = [canvas[:top], canvas[SIZE - bottom :], canvas[:, :left], canvas[:, SIZE - right :]]
    bars, planes = [bar for bar in bars if bar.size], np.empty((3, SIZE, SIZE), np.uint8)

    def call(fill_content: Callable[[], object]) -> np.ndarray:
        fill_content()
        for bar in bars:
            bar.fill(GREY)
        if output == "uint8":
            return canvas
        cv2.split(canvas, list(planes))
        return np.multiply(planes, np.float32(1 / 255), out=out)

    return [partial(call, way) for way in ways_to_fill(canvas[top : SIZE - bottom, left : SIZE - right], frame, format)]


def check(ours: np.ndarray, theirs: np.ndarray, levels: float) -> None:
    """On average, since OpenCV's planes are resampled before their chroma is repeated."""
    assert np.abs(ours.astype(np.float32) - theirs).mean() * (1 if ours.dtype == np.uint8 else 255) <= levels


def from_yuv(format: str, rgb: np.ndarray) -> Row:
    frame, row = encode(rgb, format), {"format": format, "frame": "{1}x{0}".format(*rgb.shape)}
    for output, fields in OUTPUTS.items():
        letterbox = partial(padserve.letterbox, size=SIZE, pad_value=GREY, threads=1, **fields)
        out, placed = letterbox(frame, format=format)
        peers, converted = opencv_letterboxes(frame, format, placed, output), rgb.copy()
        calls = {
            "padserve": partial(letterbox, frame, format=format, out=out),
            "after cvtColor": partial(after_conversion, partial(letterbox, out=out.copy()), frame, format, converted),
        } | {f"OpenCV {index}": peer for index, peer in enumerate(peers)}
        for peer in (calls["after cvtColor"], *peers):
            check(out, peer(), 1.5)
        times = race(calls, 11, 0.002)
        ours, converting = times.pop("padserve"), times.pop("after cvtColor")
        row |= {
            output: ours,
            f"x OpenCV, {output}": min(times.values()) / ours,
            f"x cvtColor, {output}": converting / ours,
        }
    return row


def after_conversion(letterbox: Callable[..., tuple], frame: np.ndarray, format: str, rgb: np.ndarray) -> np.ndarray:
    return letterbox(cv2.cvtColor(frame, TO_RGB[format], rgb))[0]


def yuv() -> Iterator[Row]:
    photos = [photo(*size) for size in FRAMES]
    for format in TO_RGB:
        rows = [from_yuv(format, rgb) for rgb in photos]
        yield from rows
        means = {key: geometric_mean(row[key] for row in rows) for key in rows[0] if key.startswith("x ")}
        yield {"format": format, "frame": "geometric mean", **means}


def crops(rgb: np.ndarray, count: int, size: tuple[int, int]) -> Row:
    """A detector's boxes, of 3 to 30% of each side. No call has the boxes of the one before, and none is cached."""
    generator, sides = np.random.default_rng(0), np.array(rgb.shape[1::-1])
    extents = generator.uniform(0.03, 0.3, (300, count, 2)) * sides
    corners = generator.random(extents.shape) * (sides - extents)
    boxes = np.concatenate([corners, corners + extents], axis=2).astype(np.float32)
    our_boxes, their_boxes = cycle(boxes), cycle(boxes)
    ours, theirs = (np.empty((count, *size, 3), np.uint8) for _ in range(2))

    def loop() -> None:
        for (x0, y0, x1, y1), crop in zip(next(their_boxes).tolist(), theirs, strict=True):
            resize_into(rgb[int(y0) : math.ceil(y1), int(x0) : math.ceil(x1)], crop)

    def call() -> None:
        padserve.letterbox(rgb, size, regions=next(our_boxes), resize="stretch", threads=1, out=ours)

    call(), loop()
    assert np.abs(ours.astype(int) - theirs).max() <= 1
    times = race({"padserve": call, "loop": loop}, 11, 0.008)
    case = {"frame": "{1}x{0}".format(*rgb.shape), "regions": count, "to": "{}x{}".format(*size)}
    return case | times | {"x loop": times["loop"] / times["padserve"]}


def regions() -> Iterator[Row]:
    photos = [photo(*size) for size in ((640, 480), (1920, 1080), (3840, 2160))]
    cases = [(16, (64, 64)), (32, (112, 112)), (32, (256, 128)), (16, (224, 224))]
    rows = [crops(rgb, count, size) for rgb, (count, size) in product(photos, cases)]
    yield from rows
    yield {"frame": "geometric mean", "x loop": geometric_mean(row["x loop"] for row in rows)}


def planar() -> Iterator[Row]:
    for size in FRAMES:
        rgb, row = photo(*size), {"frame": "{}x{}".format(*size)}
        for output, fields in OUTPUTS.items():
            packed = partial(padserve.letterbox, rgb, SIZE, threads=1, **fields)
            planes = partial(
                padserve.letterbox, rgb.transpose(2, 0, 1).copy(), SIZE, format="planar", threads=1, **fields
            )
            out = packed()[0]
            assert np.array_equal(out, planes()[0])
            times = race({"packed": partial(packed, out=out), "planar": partial(planes, out=out)}, 11, 0.003)
            row |= {output: times["planar"], f"time over packed, {output}": times["planar"] / times["packed"]}
        yield row


def one_map(width: int, height: int, side: int, dtype: str, interpolation: str) -> Row:
    placed = padserve.letterbox(np.zeros((height, width), np.uint8), SIZE)[1]
    y, cut = photo(side, side)[..., 0].astype(dtype), placed.paddings[0][0] * side // SIZE
    flag = cv2.INTER_LINEAR if interpolation == "linear" else cv2.INTER_NEAREST
    calls = {
        "padserve": partial(placed.maps, y, interpolation),
        "OpenCV": lambda: cv2.resize(y[cut : side - cut], (width, height), interpolation=flag),
    }
    assert np.abs(calls["padserve"]().astype(float) - calls["OpenCV"]()).mean() < (0.5 if flag else 5)
    times = race(calls, 11, 0.003)
    case = {"frame": f"{width}x{height}", "map": f"{side}x{side} {dtype}, {interpolation}"}
    return case | times | {"x OpenCV": times["OpenCV"] / times["padserve"]}


def maps() -> Iterator[Row]:
    kinds = [("float32", "linear"), ("uint8", "linear"), ("uint8", "nearest"), ("int32", "nearest")]
    frames = [(640, 480), (1280, 720), (1920, 1080), (3840, 2160)]
    rows = [one_map(*frame, side, *kind) for kind, side, frame in product(kinds, (160, 640), frames)]
    yield from rows
    yield {"frame": "geometric mean", "x OpenCV": geometric_mean(row["x OpenCV"] for row in rows)}


if __name__ == "__main__":
    tables = {"yuv": yuv, "regions": regions, "planar": planar, "maps": maps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables, help="default: all")
    chosen = parser.parse_args().tables
    prepare_process()
    print(f"{processor()}; OpenCV {cv2.__version__}")
    for name in chosen:
        show(f"{name} (microseconds)", list(tables[name]()))
