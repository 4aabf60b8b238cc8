"""Letterboxes through driver.c."""

import random
import struct

from tests.kernels.cases import run_driver
from tests.support.letterboxes import expected_bytes, plan_letterbox, storage_of


def _encode(plan, pixels, generator):
    storage, offset = storage_of(pixels)
    head = [generator.choice((1, 1, 3)), generator.choice((0, 1, 7, 16, 33)), len(storage), offset]
    head += [*plan.source, *plan.scaled, *plan.canvas, *plan.corner]
    head += [plan.channels, plan.width, plan.planar, plan.reversed, bool(plan.affine), *(*pixels.strides, 1)[:3]]
    half = len(plan.affine) // 2
    fields = struct.pack("<20q4s16s16s", *head, plan.border, plan.affine[:half], plan.affine[half:])
    return fields + plan.table + storage


def compare_letterboxes(command, letterboxes):
    """For each instruction set, the letterboxes that it got wrong."""
    generator, cases = random.Random(2), []
    for pixels, fields in letterboxes:
        plan, name = plan_letterbox(pixels, fields), f"{pixels.shape} with strides {pixels.strides}: {fields}"
        cases.append((name, _encode(plan, pixels, generator), expected_bytes(plan, pixels)))
    return run_driver(command, cases, "--letterbox")
