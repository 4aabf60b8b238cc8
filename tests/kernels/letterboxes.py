"""Letterboxes through driver.c."""

import random
import struct

import numpy as np

from tests.kernels.cases import run_driver
from tests.support.letterboxes import arrays_of, expected_bytes, noise, plan_letterbox, storage_of


def _encode(plan, pixels, generator):
    arrays = arrays_of(pixels)
    head = [generator.choice((1, 1, 3)), generator.choice((0, 1, 7, 16, 33)), len(arrays)]
    head += [*plan.source, *plan.canvas, plan.canvases, plan.channels, plan.width, plan.planar]
    head += [plan.is_nearest, plan.filter_radius, bool(plan.affine), bool(plan.matrix)]
    half = len(plan.affine) // 2
    parts = [struct.pack("<15q16s16s16s16s", *head, plan.matrix, plan.border, plan.affine[:half], plan.affine[half:])]
    parts += [plan.windows, plan.table]
    for storage, offset in map(storage_of, arrays):
        parts += [struct.pack("<2q", len(storage), offset), storage]
    channels = plan.find_channels(tuple(array.strides for array in arrays))
    return b"".join(parts + [struct.pack("<7q", *channel) for channel in channels])


def compare_letterboxes(command, letterboxes):
    """For each instruction set, those that it got wrong. One that comes with no right bytes gets the reference's."""
    generator, cases = random.Random(2), []
    for pixels, fields, *expected in letterboxes:
        name = f"{[(array.shape, array.strides) for array in arrays_of(pixels)]}: {fields}"
        plan = plan_letterbox(pixels, fields)
        cases.append(
            (name, _encode(plan, pixels, generator), expected[0] if expected else expected_bytes(plan, pixels))
        )
    return run_driver(command, cases, "--letterbox")


def compare_maps(command, count=300):
    """The same for a placement's maps. Positions are in eighths, so every way to compute a blend gives the same."""
    generator, cases = random.Random(3), []
    for seed in range(count):
        is_nearest = generator.random() < 0.4
        dtype = generator.choice(("u1", "u2", "f4", "f8") if is_nearest else ("u1", "f4", "f8"))
        y = expected = noise(generator.randint(1, 2), generator.randint(1, 9), generator.randint(1, 40), seed=seed)
        positions = []
        for axis in (1, 2):
            length, first, step = y.shape[axis], generator.randint(-20, 20), generator.randint(1, 20)
            positions.append(centres := (first + step * np.arange(generator.randint(1, 45 * axis))) / 8)
            at = np.floor(centres) if is_nearest else (centres - 0.5).clip(0, length - 1)
            shares = (1 - abs(at[:, None] - np.arange(length))).clip(0) * ((centres >= 0) & (centres < length))[:, None]
            expected = shares @ expected if axis == 1 else expected @ shares.T
        head = [generator.choice((0, 8)), *y.shape, *expected.shape[1:], int(dtype[1]), is_nearest]
        given = struct.pack("<8q", *head) + np.concatenate(positions).tobytes() + y.astype(dtype).tobytes()
        cases.append((f"maps {seed}", given, (expected + 0.5 * (dtype[0] == "u")).astype(dtype).tobytes()))
    return run_driver(command, cases, "--maps")
