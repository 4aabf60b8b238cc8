"""Letterboxes through driver.c."""

import random
import struct

from tests.kernels.cases import run_driver
from tests.support.letterboxes import arrays_of, expected_bytes, plan_letterbox, storage_of


def _encode(plan, pixels, generator):
    arrays = arrays_of(pixels)
    head = [generator.choice((1, 1, 3)), generator.choice((0, 1, 7, 16, 33)), len(arrays)]
    head += [*plan.source, *plan.canvas, plan.canvases, plan.channels, plan.width, plan.planar]
    head += [plan.is_nearest, bool(plan.affine), bool(plan.matrix)]
    half = len(plan.affine) // 2
    parts = [struct.pack("<14q16s16s16s16s", *head, plan.matrix, plan.border, plan.affine[:half], plan.affine[half:])]
    parts += [plan.windows, plan.table]
    for storage, offset in map(storage_of, arrays):
        parts += [struct.pack("<2q", len(storage), offset), storage]
    channels = plan.find_channels(tuple(array.strides for array in arrays))
    return b"".join(parts + [struct.pack("<7q", *channel) for channel in channels])


def compare_letterboxes(command, letterboxes):
    """For each instruction set, the letterboxes that it got wrong."""
    generator, cases = random.Random(2), []
    for pixels, fields in letterboxes:
        name = f"{[(array.shape, array.strides) for array in arrays_of(pixels)]}: {fields}"
        plan = plan_letterbox(pixels, fields)
        cases.append((name, _encode(plan, pixels, generator), expected_bytes(plan, pixels)))
    return run_driver(command, cases, "--letterbox")
