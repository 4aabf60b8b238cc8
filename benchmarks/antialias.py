"""An antialiased letterbox against PyTorch and transformers' processors, on one core. Results are checked first."""

import argparse
import os
from collections.abc import Callable
from itertools import cycle
from typing import Any, NamedTuple

os.environ["OMP_NUM_THREADS"] = "1"
import numpy as np
import PIL
import torch
import transformers
from cpu import prepare_process
from letterbox import photo
from PIL import Image
from timing import geometric_mean, processor, race, show
from torch.nn.functional import interpolate

import padserve
from padserve._native import instruction_sets
from padserve.backends.registry import local_registry

SOURCES = [(500, 375), (640, 480), (768, 1024), (1920, 1080), (2592, 1944), (4000, 3000)]
SIDE, SHORT_SIDE = 224, 256
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
FOR_A_MODEL: dict[str, Any] = {"antialias": True, "layout": "chw", "dtype": "float32", "mean": MEAN, "std": STD}
LEVEL = 1 / 255 / min(STD)
Row = dict[str, Any]


class Way(NamedTuple):
    is_cropped: bool
    interpolation: str

    def __str__(self) -> str:
        return f"{'cropped' if self.is_cropped else 'stretched'}, {self.interpolation}"

    def by_padserve(self) -> Callable[[Any], np.ndarray]:
        fields: dict[str, Any] = {"short_side": SHORT_SIDE} if self.is_cropped else {"resize": "stretch"}
        fields |= FOR_A_MODEL | {"interpolation": self.interpolation, "threads": 1}
        return lambda picture: padserve.letterbox(picture, SIDE, **fields)[0]

    def by_pytorch(self) -> Callable[[np.ndarray], np.ndarray]:
        """It resizes uint8, channels last, and crops before it converts. One multiply and one add then normalise."""
        scale, bias = (
            1 / (255 * torch.tensor(STD).view(3, 1, 1)),
            -(torch.tensor(MEAN) / torch.tensor(STD)).view(3, 1, 1),
        )

        def steps(pixels: np.ndarray) -> np.ndarray:
            short = min(pixels.shape[:2])
            size = [int(SHORT_SIDE * side / short) if self.is_cropped else SIDE for side in pixels.shape[:2]]
            x = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
            x = interpolate(x, size, mode=f"bi{self.interpolation}", antialias=True)
            top, left = ((side - SIDE) // 2 for side in size)
            x = x[0, :, top : top + SIDE, left : left + SIDE].contiguous()
            return x.float().mul_(scale).add_(bias).numpy()

        return steps

    def by_transformers(self) -> Callable[[np.ndarray], np.ndarray]:
        resample = Image.Resampling[f"BI{self.interpolation.upper()}"]
        fields: dict[str, Any] = {"resample": resample, "image_mean": MEAN, "image_std": STD}
        if self.is_cropped:
            steps = transformers.BitImageProcessorPil(size={"shortest_edge": SHORT_SIDE}, **fields)
        else:
            steps = transformers.ViTImageProcessorPil(**fields)
        return lambda pixels: steps(pixels)["pixel_values"][0]


WAYS = [Way(is_cropped, interpolation) for is_cropped in (False, True) for interpolation in ("linear", "cubic")]


def against_peers(width: int, height: int, way: Way) -> Row:
    pixels = photo(width, height)
    steps = {"padserve": way.by_padserve(), "PyTorch": way.by_pytorch(), "transformers": way.by_transformers()}
    ours, by_pytorch, by_transformers = (each(pixels) for each in steps.values())
    assert np.abs(ours - by_pytorch).max() < 2.01 * LEVEL
    assert np.abs(ours - by_transformers).max() < 1e-5
    times = race({name: lambda each=each: each(pixels) for name, each in steps.items()}, 5, 0.004)
    ratios = {f"x {name}": times[name] / times["padserve"] for name in ("PyTorch", "transformers")}
    return {"source": f"{width}x{height}", "to 224": str(way), **times, **ratios}


def other_inputs(width: int, height: int) -> Row:
    """Cropped and cubic. The new sizes are more than any cache holds, and are a little smaller than the source."""
    pixels, call = photo(width, height), Way(True, "cubic").by_padserve()
    image = Image.fromarray(pixels)
    assert np.array_equal(call(image), call(pixels))
    take = cycle([pixels[: height - down, : width - across] for down in range(32) for across in range(32)]).__next__
    calls = {"array": lambda: call(pixels), "Pillow image": lambda: call(image), "new sizes": lambda: call(take())}
    return {"source": f"{width}x{height}", **race(calls)}


def main() -> None:
    parser, cpu = argparse.ArgumentParser(description=__doc__), local_registry().choose("cpu", 0, threads=1)
    parser.add_argument("--instruction-set", choices=instruction_sets(), default=cpu.device)
    cpu.device = parser.parse_args().instruction_set
    prepare_process()
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}, Pillow {PIL.__version__}"
    print(f"{processor()}, {cpu.device}; {versions}; times in microseconds")
    rows = [against_peers(*source, way) for source in SOURCES for way in WAYS]
    summaries = [
        {"source": name} | {key: summary([row[key] for row in rows]) for key in rows[0] if key.startswith("x ")}
        for name, summary in (("geometric mean", geometric_mean), ("least", min))
    ]
    show("To normalised float32", rows + summaries)
    show("Other inputs", [other_inputs(*source) for source in (SOURCES[0], (1920, 1080), SOURCES[-1])])


if __name__ == "__main__":
    main()
