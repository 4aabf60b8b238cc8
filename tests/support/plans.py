"""Random plans, and an oracle for them that is built on numpy.pad alone."""

import numpy as np
from hypothesis import strategies as st

from padserve.core.plan import MODES, Axis, BatchPlan, Plan, opaque_dtype

GUARD = 64


def padded(length, before=0, after=0):
    return Axis(length, 0, length, before, length + before + after)


def spread(axis, gap, before=0, after=0):
    return axis._replace(before=before, size=before + (axis.kept - 1) * (gap + 1) + 1 + after)


def make_plan(width, mode, *axes, fill=None, **more):
    return Plan(width, mode, fill or bytes(range(0xA1, 0xA1 + width)), tuple(axes), **more)


def random_input(plan, seed=0):
    data = np.random.default_rng(seed).bytes(plan.input_bytes)
    return np.frombuffer(data, opaque_dtype(plan.width)).reshape(plan.input_shape)


def expected_output(plan, source):
    if not plan.axes or not plan.output_bytes:
        return source.copy() if not plan.axes else np.empty(plan.output_shape, source.dtype)
    window = source[tuple(slice(a.start, a.start + a.kept) for a in plan.axes)]
    places = np.arange(1, window.size + 1).reshape(window.shape)  # 0 stands for the fill.
    for axis, gap in enumerate(plan.gaps):
        places = np.insert(places, np.repeat(np.arange(1, places.shape[axis]), gap), 0, axis)
    widths = [(max(0, a.before), max(0, a.size - a.before - n)) for a, n in zip(plan.axes, places.shape, strict=True)]
    places = np.pad(places, widths, plan.mode)
    wide = np.concatenate([np.zeros(1, source.dtype), window.ravel()])[places]
    if plan.mode == "constant":
        fill = np.frombuffer(plan.fill, source.dtype).reshape(-1, *[1] * ~plan.channel_axis)
        wide = np.where(places > 0, wide, fill)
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
    width, mode = 1 << between(0, 4), MODES[max(0, between(-2, 4))]
    rank = between(0, 4) if between(0, 7) else between(5, 8)
    longest = [1, 400, 70, 20, 9, 3, 2, 2, 1][rank]
    axes = [draw_axis(between, mode, longest if between(0, 2) else min(longest, 4)) for _ in range(rank)]
    channels, channel_axis, gaps = 1, -1, [0] * rank
    if mode == "constant" and rank < 5 and not between(0, 3):
        for index, axis in enumerate(axes):
            if axis.kept > 1 and between(0, 1):
                gaps[index] = between(1, 3) if between(0, 7) or rank > 2 else between(4, 40)
                axes[index] = spread(axis, gaps[index], between(0, 4), between(0, 4))
    if rank and mode == "constant" and not between(0, 2):
        channels, channel_axis = between(2, 5) if between(0, 3) else between(6, 40), max(-rank, min(between(-4, 1), -1))
        axes[channel_axis], gaps[channel_axis] = padded(channels), 0
    fill = bytes((37 * index + 11) % 256 for index in range(width * channels))
    fill = fill if between(0, 4) or channels > 1 else bytes(width)
    return Plan(width, mode, fill, tuple(axes), channel_axis, tuple(gaps) if any(gaps) else ())


@st.composite
def plans(draw):
    return draw_plan(lambda low, high: draw(st.integers(low, high)))


def draw_batch(between):
    """Items of one output shape, which is not empty. An axis is untouched, the same in all items, or ragged."""
    width, mode, count, rank = 1 << between(0, 4), MODES[max(0, between(-2, 4))], between(1, 6), between(0, 3)
    table = np.zeros((len(Axis._fields), count, rank), np.int64)
    for axis in range(rank):
        kind, longest = between(0, 4), [0, 700, 40, 9][rank]
        size = between(1, longest)
        each = [draw_axis(between, mode, longest)._replace(size=size) for _ in range(count if kind > 1 else 1)]
        table[:, :, axis] = np.array(each if kind else [padded(size)]).T
    return BatchPlan(width, mode, bytes(range(0xA1, 0xA1 + width)), table)
