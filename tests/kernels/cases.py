"""Plans that reach every kernel path, and a way to run them through driver.c."""

import random
import subprocess
from itertools import product

import numpy as np

from padserve.backends.reference import ReferenceBackend
from padserve.core.plan import MODES
from tests.support.needs import ROOT
from tests.support.plans import draw_plan, make_plan, padded, random_input, spread


def sweep():
    """Each row length around the vector widths, with each kind of border."""
    lengths = [*range(1, 36), *range(47, 50), *range(62, 67), 95, 96, 97, 127, 128, 129, 160, 192, 224, 255, 256, 257]
    for mode, length in product(MODES, [*lengths, 300, 513, 1100]):
        for width, before, after in ((1, 1, 1), (1, 0, 19), (2, 3, 0), (4, 2, 5), (8, 40, 33)):
            yield make_plan(width, mode, padded(9, 1, 2), padded(length, before, after))


def kinds():
    """Many small blocks, wide elements, colours, and borders far wider than their axis."""
    for mode, width, side in product(MODES, (1, 2, 4), (1, 2, 3, 5, 7, 14, 19)):
        yield make_plan(width, mode, padded(70), padded(side, 1, 1), padded(side, 1, 1))
        yield make_plan(width, mode, padded(3), padded(150, 2, 2), padded(side, 0, 1))
        yield make_plan(width, mode, padded(1100), padded(side, side % 3, 1))
        yield make_plan(width, mode, padded(6, 2, 2), padded(40, 30, 90), padded(side))
        yield make_plan(width, mode, padded(side, 3000, 2001))
    for channels, border in product((2, 3, 4, 5, 16, 17, 33, 600), (1, 12, 200)):
        fill = bytes(index % 251 for index in range(channels))
        yield make_plan(1, "constant", padded(40, 3, 1), padded(3, border, 1), padded(channels), fill=fill)
        yield make_plan(1, "constant", padded(9, 3, 1), padded(50, 1, border), padded(channels), fill=fill)
    for width, side, gap in product((1, 4, 16), (2, 7, 40, 3000), (1, 2, 70)):
        colour = bytes(range(1, 1 + 3 * width))
        yield make_plan(width, "constant", padded(9), spread(padded(side), gap, 1, 2), gaps=(0, gap))
        rows, columns = spread(padded(5), gap, 0, 1), spread(padded(side % 100 + 2), 1, 2)
        yield make_plan(width, "constant", rows, columns, padded(3), fill=colour, gaps=(gap, 1, 0))
        planes = (padded(2, 1, 0), padded(3), padded(gap, 1, 2), padded(side % 200 + 1, 3, 1))
        yield make_plan(width, "constant", *planes, fill=colour, channel_axis=-3)
    for mode in MODES:
        yield make_plan(4, mode, padded(3, 2, 2), padded(40_000, 200, 200))
        yield make_plan(1, mode, padded(2, 2, 1), padded(70_001), fill=b"\x72")


def all_plans(random_count):
    generator = random.Random(1)
    drawn = (draw_plan(generator.randint) for _ in range(random_count))
    return [*sweep(), *kinds(), *(plan for plan in drawn if plan.output_bytes < 200_000)]


def restride(array, choice):
    """The same values with gaps, reversed, in Fortran order, or as planes."""
    if choice == 0 and array.ndim:
        return np.repeat(array, 2, axis=-1)[..., ::2]
    if choice == 1 and array.ndim:
        return np.flip(np.flip(array).copy())
    if choice == 2 and array.ndim > 1:
        return np.repeat(array, 2, axis=-2)[..., ::2, :]
    if choice == 4 and array.ndim:
        return array[..., ::-1].copy()[..., ::-1]
    if choice == 5 and array.ndim:
        return np.moveaxis(np.moveaxis(array, -1, 0).copy(), 0, -1)
    return array.copy(order="F") if choice == 3 else array


def _encode(plan, source, generator):
    source = restride(source, generator.randrange(14))
    low, high = np.lib.array_utils.byte_bounds(source) if source.size else (0, 0)
    corner = source[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in source.strides) or ...]
    storage = np.lib.stride_tricks.as_strided(corner, ((high - low) // plan.width,), (plan.width,))
    threads, streamed = generator.choice((1, 1, 1, 3)), generator.random() < 0.25
    head = [plan.width, MODES.index(plan.mode), len(plan.fill), len(plan.axes), threads, streamed]
    head += [generator.choice((0, 1, 7, 16, 33)), high - low, source.ctypes.data - low if source.size else 0]
    head.append(~plan.channel_axis)
    rows = zip(plan.axes, source.strides, plan.gaps or [0] * source.ndim, strict=True)
    axes = [number for axis, stride, gap in rows for number in (*axis, stride, gap)]
    return np.array(head + axes, np.int64).tobytes() + plan.fill + storage.tobytes()


def build_driver(compiler, target, *flags):
    sources = [ROOT / "tests/kernels/driver.c", *ROOT.glob("kernels/cpu/*.c"), *ROOT.glob("kernels/cpu/letterbox/*.c")]
    warnings = ["-Wall", "-Wextra", "-Werror"]
    subprocess.run(
        [compiler, *warnings, *flags, f"-I{ROOT}/kernels/cpu", "-pthread", *sources, "-o", target], check=True
    )


def run_driver(command, cases, *options):
    """A case is a name, the driver's input and the right output. For each instruction set, the names of its misses."""
    names = subprocess.run([*command, "--list"], capture_output=True, check=True, text=True).stdout.split()
    run = subprocess.run(
        [*command, *options], input=b"".join(case[1] for case in cases), capture_output=True, check=False
    )
    assert run.returncode == 0, f"the driver ended with {run.returncode}: {run.stderr.decode()[:4000]}"
    wrong, position = {name: [] for name in names}, 0
    for case, _, expected in cases:
        for name in names:
            if run.stdout[position : position + len(expected)] != expected:
                wrong[name].append(case)
            position += len(expected)
    return wrong


def compare_with_reference(command, plans):
    """For each instruction set, the plans that it got wrong."""
    generator, cases = random.Random(2), []
    for seed, plan in enumerate(plans):
        source, expected = random_input(plan, seed), bytearray(plan.output_bytes)
        ReferenceBackend().prepare([plan])(source, memoryview(expected))
        cases.append((plan, _encode(plan, source, generator), expected))
    return run_driver(command, cases)
