"""Cuts a chain of plans into pieces that each fit a buffer of a fixed size."""

from collections.abc import Iterator, Sequence

from padserve.backends.gpu.geometry import Geometry, Level
from padserve.core.plan import MODES, Mode, mirror_of

Slab = tuple[range, ...]
"""The bytes of the input, then of each plan's output. Each range is all that the next one reads."""


def cut_slabs(chain: Sequence[Geometry], capacity: int, input_capacity: int | None = None) -> list[Slab]:
    """Slabs that make up the output in order. `capacity` is at least one byte, and by default bounds the input too."""
    return list(_cut(chain, range(chain[-1].output_bytes), capacity, input_capacity or capacity))


def _cut(chain: Sequence[Geometry], out: range, capacity: int, input_capacity: int) -> Iterator[Slab]:
    spans = [out]
    for geometry in reversed(chain):
        spans.insert(0, _bytes_read(geometry, spans[0]))
    if len(spans[0]) <= input_capacity and max(map(len, spans[1:])) <= capacity:
        yield tuple(spans)
        return
    # Cuts between whole rows of the outermost axis that allows them, so that no input is sent twice.
    grain = next((level.out_stride for level in chain[-1].levels if level.out_stride < len(out)), 1)
    parts = max(2, -(-len(out) // capacity))
    step = max(1, len(out) // grain // parts) * grain
    for start in range(0, len(out), step):
        yield from _cut(chain, out[start : start + step], capacity, input_capacity)


def _bytes_read(geometry: Geometry, out: range) -> range:
    """One range of the input that holds the source of every byte of `out`."""
    if not out:
        return range(0)
    first, last = out[0], out[-1]
    low = high = geometry.origin
    for level in geometry.levels:
        (first_index, first), (last_index, last) = divmod(first, level.out_stride), divmod(last, level.out_stride)
        positions = _positions_read(MODES[geometry.mode], level, first_index, last_index)
        if not positions:
            return range(0)
        low += positions[0] * level.source_stride
        high += positions[-1] * level.source_stride
        if first_index != last_index:
            first, last = 0, level.out_stride - 1
    return range(low + first, high + last + 1)


def _positions_read(mode: Mode, level: Level, first: int, last: int) -> range:
    """Within the window, for the output indices from `first` to `last`."""
    end = level.kept - 1
    if mode == "constant":
        pitch = level.period or 1
        return range(max(-((level.shift - first) // pitch), 0), min((last - level.shift) // pitch, end) + 1)
    if mode == "edge":
        return range(min(max(first - level.shift, 0), end), min(max(last - level.shift, 0), end) + 1)

    def passes(phase: int) -> bool:
        return (phase - first - level.shift) % level.period <= last - first

    mirror = mirror_of(mode, level.period)
    phases = [(index + level.shift) % level.period for index in (first, last)]
    ends = [phase if phase <= end else mirror - phase for phase in phases]
    return range(0 if passes(0) else min(ends), (end if passes(end) else max(ends)) + 1)
