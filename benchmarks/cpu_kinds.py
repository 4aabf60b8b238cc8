"""Sweeps over the two hardest kinds of call on one core: small planes against a copy, transposes against numpy.pad."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from cpu import checked, configure
from peers import prepare_process
from timing import Workload, copies, geometric_mean, numpy_pad, processor, race, random_tensor, show

import padserve

DTYPES = ("uint8", "float16", "float32", "float64")
BORDERS = (("constant", (1, 1)), ("constant", (0, 1)), ("reflect", (1, 1)), ("edge", (2, 2)), ("wrap", (1, 1)))
SIDES = (6, 7, 10, 13, 14, 17, 19)
# The shape in memory, and the axes of the view that is padded. None is Fortran order.
VIEWS = {
    "Fortran [900, 1100]": ((900, 1100), None),
    "Fortran [300, 400]": ((300, 400), None),
    "Fortran [1500, 2100]": ((1500, 2100), None),
    "Fortran [1024, 1024]": ((1024, 1024), None),
    "Fortran [2048, 2048]": ((2048, 2048), None),
    "Fortran [480, 640, 3]": ((480, 640, 3), None),
    "Fortran [100000, 3]": ((100_000, 3), None),
    "Fortran [64, 64, 7, 7]": ((64, 64, 7, 7), None),
    "NHWC as NCHW, 64 channels": ((4, 56, 56, 64), (0, 3, 1, 2)),
    "NHWC as NCHW, 3 channels": ((1, 480, 640, 3), (0, 3, 1, 2)),
    "NCHW as NHWC, 64 channels": ((4, 64, 56, 56), (0, 2, 3, 1)),
}


def workload_of(shape: tuple[int, ...], dtype: str, mode: str, border: tuple[int, int]) -> Workload:
    paddings = [(0, 0)] * (len(shape) - 2) + [border, border]
    return {"shape": shape, "dtype": dtype, "paddings": paddings, "mode": mode, "pad_value": 3}


def share_of_copy(output_bytes: int, dtype: str, side: int, mode: str, border: tuple[int, int]) -> float:
    planes = output_bytes // ((side + sum(border)) ** 2 * np.dtype(dtype).itemsize)
    workload = workload_of((planes, side, side), dtype, mode, border)
    x = random_tensor(workload)
    expected = numpy_pad(x, workload)
    out = np.empty_like(expected)
    calls = {"padserve": checked(partial(configure(workload, threads=1), x, out=out), out, expected), **copies(out)}
    times = race(calls, 7, 0.0005)
    return min(time for name, time in times.items() if name != "padserve") / times["padserve"]


def planes(mode: str, border: tuple[int, int]) -> dict[str, Any]:
    row = {"mode": mode, "border": list(border)}
    for name, size in {"100 KB": 100_000, "300 KB": 300_000, "4 MB": 4_000_000}.items():
        shares = [share_of_copy(size, dtype, side, mode, border) for dtype, side in product(DTYPES[:3], SIDES)]
        row[name] = f"{geometric_mean(shares):.2f} ({min(shares):.2f})"
    return row


def times_numpy(shape: tuple[int, ...], axes: tuple[int, ...] | None, dtype: str, mode: str) -> float:
    workload = workload_of(shape, dtype, mode, (1, 1))
    x = random_tensor(workload).transpose(axes) if axes else np.asfortranarray(random_tensor(workload))
    call = partial(padserve.pad, x, paddings=workload["paddings"], mode=mode, pad_value=3, threads=1)
    assert call().flags.c_contiguous
    assert np.array_equal(call(), numpy_pad(x, workload))
    times = race({"padserve": call, "numpy": partial(numpy_pad, x, workload)}, 11, 0.002)
    return times["numpy"] / times["padserve"]


def transposes(name: str) -> dict[str, Any]:
    modes = ("constant", "reflect", "edge")
    ratios = {dtype: geometric_mean(times_numpy(*VIEWS[name], dtype, mode) for mode in modes) for dtype in DTYPES}
    return {"input": name, **ratios}


def main() -> None:
    prepare_process()
    print(processor())
    show("Planes of 6x6 to 19x19, of a copy: geometric mean (least)", [planes(*border) for border in BORDERS])
    show("Transposed inputs, x numpy.pad", list(map(transposes, VIEWS)))


if __name__ == "__main__":
    main()
