"""Random plans, and an oracle for them that is built on numpy.pad alone."""

import numpy as np
from hypothesis import strategies as st

from padserve.core.plan import MODES, Axis, Plan

GUARD = 64


def padded(length, before=0, after=0):
    return Axis(length, 0, length, before, length + before + after)


def make_plan(width, mode, *axes, fill=None):
    return Plan(width, mode, fill or bytes(range(0xA1, 0xA1 + width)), tuple(axes))


def random_input(plan, seed=0):
    data = np.random.default_rng(seed).bytes(plan.input_bytes)
    return np.frombuffer(data, f"u{plan.width}").reshape(plan.input_shape)


def expected_output(plan, source):
    if not plan.axes or not plan.output_bytes:
        return source.copy() if not plan.axes else np.empty(plan.output_shape, source.dtype)
    window = source[tuple(slice(a.start, a.start + a.kept) for a in plan.axes)]
    widths = [(max(0, a.before), max(0, a.size - a.before - a.kept)) for a in plan.axes]
    wide = np.pad(window, widths, plan.mode)
    if plan.mode == "constant":
        wide = np.where(np.pad(np.ones(window.shape, bool), widths), wide, np.frombuffer(plan.fill, source.dtype))
    return wide[tuple(slice(max(0, -a.before), max(0, -a.before) + a.size) for a in plan.axes)]


def check_plan(backend, plan, misalign=0, **options):
    """Runs the plan at an odd address, into a pre-filled output between guard bytes."""
    source = random_input(plan)
    shifted = memoryview(bytes(misalign) + source.tobytes())[misalign:]
    memory = np.full(2 * GUARD + misalign + plan.output_bytes, 0x5A, np.uint8)
    first = GUARD + misalign
    backend.prepare([plan], **options)(shifted, memoryview(memory)[first : first + plan.output_bytes])
    guard = b"\x5a"
    expected = guard * first + expected_output(plan, source).tobytes() + guard * GUARD
    wrong = np.flatnonzero(memory != np.frombuffer(expected, np.uint8)) - first
    assert not wrong.size, f"{plan}: {wrong.size} wrong bytes, first at {wrong[:8]}"


def draw_axis(between, mode, longest):
    """`between(low, high)` draws an integer, from Hypothesis or from a seeded generator."""
    least = int(mode != "constant")
    length = between(least, longest)
    kind = between(0, 9)
    if kind < 3:
        return padded(length)
    if kind < 7:
        return padded(length, between(0, 4), between(0, 4))
    if kind < 8:
        return padded(length, between(0, 3 * length + 2), between(0, 3 * length + 2))
    kept = between(least, length)
    return Axis(length, between(0, length - kept), kept, between(-length - 2, 6), between(0, length + 8))


def draw_plan(between):
    width, mode = 1 << between(0, 3), MODES[max(0, between(-2, 4))]
    rank = between(0, 4) if between(0, 7) else between(5, 8)
    longest = [1, 400, 70, 20, 9, 3, 2, 2, 1][rank]
    axes = [draw_axis(between, mode, longest if between(0, 2) else min(longest, 4)) for _ in range(rank)]
    channels = 1
    if rank and mode == "constant" and not between(0, 4):
        channels = between(1, 5) if between(0, 3) else between(6, 40)
        axes[-1] = padded(channels)
    fill = bytes((37 * index + 11) % 256 for index in range(width * channels))
    return Plan(width, mode, fill if between(0, 4) else bytes(width), tuple(axes))


@st.composite
def plans(draw):
    return draw_plan(lambda low, high: draw(st.integers(low, high)))
