"""Plans that reach every kernel path, and a way to run them through driver.c."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations, product

import numpy as np

from padserve.backends.reference import ReferenceBackend
from padserve.core.plan import MODES
from tests.support.needs import ROOT
from tests.support.plans import draw_axis, draw_plan, make_plan, padded, random_input, spread

_PLANES = ((6, 1, 1), (7, 0, 1), (9, 2, 2), (13, 3, 0), (17, 2, 2), (19, 1, 1), (19, 3, 3))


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


def small_planes():
    """Enough planes and rows for tables of every length, with entries that stop short and passes that are not whole."""
    for mode, width, (side, before, after) in product(MODES, (1, 2, 4, 8), _PLANES):
        count = 40_000 // (width * side**2) + 41
        yield make_plan(width, mode, padded(count), padded(side, before, after), padded(side, before, after))
    for mode, pixels in product(MODES, (50, 300, 1000, 2100)):
        yield make_plan(1, mode, padded(40, 1, 1), padded(pixels, 1, 1), padded(3, 0, 1))


def permuted():
    """Plans, each with the order of its input's axes in memory. ~axis is one that runs backward."""
    generator = random.Random(3)

    def draw(width, shape, order):
        mode = generator.choice(MODES)
        axes = [draw_axis(generator.randint, mode, 9) if length is None else around(length) for length in shape]
        return make_plan(width, mode, *axes), order

    def around(length):
        return padded(length, *generator.choice([(0, 0), (0, 0), (1, 1), (0, 2), (3, 0), (5, 9)]))

    for width in (1, 2, 4, 8, 16):
        side, tile = 64 // width, 2048 // width
        shapes = [*product((4, 9, side - 1, side, 2 * side + 1, tile + side, 2 * tile + 3), (side, 131))]
        for rows, columns in [
            *shapes,
            (side + 1, 2048 + side - 1),
            (9, 2048 + side),
            (side, 4100),
            (tile // 2, 2 * side + 3),
        ]:
            yield draw(width, (rows, columns), generator.choice([(1, 0), (1, 0), (1, ~0), (~1, 0)]))
        for columns, rows in product((*range(1, 19), 31, 33, 63), (tile // 4, tile + 1, tile + side + 1)):
            yield draw(width, (rows, columns), (1, 0))
        for shape in ((3, 40, 70), (70, 40, 3), (2, 5, 9, 66), (3, 66, 7, 7), (70, None, None), (None, 70, None, 9)):
            for order in permutations(range(len(shape))):
                yield draw(width, shape, order)
        for channels, pixels in product((2, 3, 4), (side // 4 + 1, side, 75)):
            yield draw(width, (channels, 3, pixels), (1, 2, 0))
        yield make_plan(width, "constant", padded(90, 1, 1), spread(padded(40), 2, 1, 3), gaps=(0, 2)), (1, 0)
    yield draw(16, (640, 650), (1, 0))  # Large enough for the tiles to read ahead.


def in_order(array, order):
    """The same values, with the axes laid out as `permuted` says."""
    axes, backward = [max(axis, ~axis) for axis in order], [~axis for axis in order if axis < 0]
    return np.flip(np.flip(array, backward).transpose(axes).copy().transpose(np.argsort(axes)), backward)


def all_plans(random_count):
    """Each with the order of its input's axes, or None for a layout drawn at random."""
    generator = random.Random(1)
    drawn = (draw_plan(generator.randint) for _ in range(random_count))
    plans = [*sweep(), *kinds(), *small_planes(), *(plan for plan in drawn if plan.output_bytes < 200_000)]
    return [*((plan, None) for plan in plans), *permuted()]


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


def build_driver(compiler, target, *flags, neon_flags=()):
    kernels = [source for source in ROOT.glob("kernels/cpu/**/*.c") if source.parent.name != "python"]
    sources = [ROOT / "tests/kernels/driver.c", *kernels]
    command = [
        compiler,
        "-ffp-contract=off",
        "-Wall",
        "-Wextra",
        "-Werror",
        *flags,
        f"-I{ROOT}/kernels/cpu",
        "-pthread",
    ]

    def build(index, source):
        own_flags = neon_flags if source.name == "neon.c" else ()
        subprocess.run([*command, *own_flags, "-c", source, "-o", f"{target}.{index}.o"], check=True)
        return f"{target}.{index}.o"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        subprocess.run([*command, *pool.map(build, range(len(sources)), sources), "-o", target], check=True)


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
    for seed, (plan, order) in enumerate(plans):
        source, expected = random_input(plan, seed), bytearray(plan.output_bytes)
        ReferenceBackend().prepare([plan])(source, memoryview(expected))
        source = in_order(source, order) if order else restride(source, generator.randrange(14))
        cases.append((plan, _encode(plan, source, generator), expected))
    return run_driver(command, cases)
