"""What the GPU benchmark pads: the `gpu` suite, and other shapes of the same kinds."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Workload(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    paddings: list[tuple[int, int]]
    mode: str
    pad_value: float

    def random_input(self) -> Array:
        """Random bits. Floats are kept finite, since a peer may change the payload of a NaN."""
        dtype = np.dtype(self.dtype)
        size = int(np.prod(self.shape)) * dtype.itemsize
        data = np.random.PCG64(0).random_raw(-(-size // 8)).view(np.uint8)[:size]
        if dtype.kind == "f":
            data[dtype.itemsize - 1 :: dtype.itemsize] &= 0xBF
        return data.view(dtype).reshape(self.shape)

    def padded_by(self, library: Any, tensor: Any) -> Any:
        """With NumPy, or a library that has the same `pad`."""
        options = {"constant_values": self.pad_value} if self.mode == "constant" else {}
        return library.pad(tensor, self.paddings, self.mode, **options)

    def for_torch(self) -> tuple[str, list[int], float | None, bool]:
        """`F.pad`'s mode, amounts and value, and whether that mode needs a new axis ahead of the padded ones."""
        mode = {"edge": "replicate", "wrap": "circular"}.get(self.mode, self.mode)
        outermost = next(axis for axis, pair in enumerate(self.paddings) if any(pair))
        amounts = [amount for pair in reversed(self.paddings[outermost:]) for amount in pair]
        return mode, amounts, self.pad_value if mode == "constant" else None, mode != "constant" and outermost == 0


def read_suite(path: Path) -> list[Workload]:
    records = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
    return [
        Workload(r["name"], r["dtype"], tuple(r["shape"]), list(map(tuple, r["paddings"])), r["mode"], r["pad_value"])
        for r in records
        if r["suite"] == "gpu"
    ]


def _variant(name: str, dtype: str, shape: tuple[int, ...], mode: str, *innermost: tuple[int, int]) -> Workload:
    return Workload(name, dtype, shape, [(0, 0)] * (len(shape) - len(innermost)) + list(innermost), mode, 7)


VARIANTS = [
    _variant("features, rows of 57", "float32", (256, 96, 57, 57), "constant", (1, 1), (1, 1)),
    _variant("features, rows of 7", "float32", (1024, 1024, 7, 7), "constant", (1, 1), (1, 1)),
    _variant("features, int8 rows of 112", "int8", (256, 96, 112, 112), "constant", (1, 1), (1, 1)),
    _variant("features, int8 rows of 14", "int8", (1024, 1024, 14, 14), "constant", (1, 1), (1, 1)),
    _variant("features, one-sided", "float16", (128, 96, 111, 111), "constant", (0, 1), (0, 1)),
    _variant("features, int64", "int64", (32, 64, 150, 150), "constant", (2, 2), (2, 2)),
    _variant("features NHWC", "float16", (512, 56, 56, 96), "constant", (1, 1), (1, 1), (0, 0)),
    _variant("frames, letterbox", "uint8", (256, 480, 640, 3), "constant", (80, 80), (0, 0), (0, 0)),
    _variant("frames, odd size", "uint8", (600, 333, 501, 3), "constant", (0, 19), (0, 11), (0, 0)),
    _variant("frames, reflect", "uint8", (100, 720, 1280, 3), "reflect", (16, 16), (16, 16), (0, 0)),
    _variant("one huge image", "uint8", (1, 10001, 10001, 3), "edge", (5, 5), (5, 5), (0, 0)),
    _variant("RGB to RGBA, float16", "float16", (512, 256, 256, 3), "constant", (0, 1)),
    _variant("RGB to 8 channels", "uint8", (512, 256, 256, 3), "constant", (0, 5)),
    _variant("channels 5 to 7", "uint8", (512, 256, 256, 5), "constant", (1, 1)),
    _variant("channels 24 to 28", "float32", (512, 64, 64, 24), "constant", (0, 4)),
    _variant("RGBA with a border", "uint8", (256, 500, 500, 3), "constant", (2, 2), (2, 2), (0, 1)),
    _variant("reflect, uint8", "uint8", (128, 64, 200, 200), "reflect", (4, 4), (4, 4)),
    _variant("reflect, rows of 28", "float32", (256, 384, 28, 28), "reflect", (2, 2), (2, 2)),
    _variant("symmetric", "float16", (64, 64, 199, 199), "symmetric", (3, 3), (3, 3)),
    _variant("wrap", "float32", (64, 64, 128, 128), "wrap", (2, 2), (2, 2)),
    _variant("edge volume", "float16", (32, 32, 32, 64, 64), "edge", (1, 1), (1, 1), (1, 1)),
    _variant("reflect audio", "float32", (160, 480000), "reflect", (200, 200)),
    _variant("matrix, both axes", "float16", (1500001, 100), "constant", (0, 63), (0, 28)),
    _variant("every axis", "uint8", (301, 1001, 1001), "reflect", (1, 1), (2, 2), (3, 3)),
]
