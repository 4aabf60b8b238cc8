"""The kernels' source, and the tables that they read beside a geometry."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

import numpy as np

from padserve.backends.gpu.geometry import VECTOR
from padserve.core.frames import Channel
from padserve.core.plan import BatchPlan, Plan
from padserve.core.resampling import MATRIX, LetterboxPlan
from padserve.errors import InvalidRequest, TooLarge

NARROW_PICTURE_BYTES = (1 << 31) - (1 << 16)
"""A letterbox's offsets below this take 32 bits."""
_LARGEST_PICTURE_BYTES = NARROW_PICTURE_BYTES // 2
_LETTERBOX_BYTES = 160
_TAPS_AT_ONCE = 1 << 14
LETTERBOX_ROWS = 4
"""Of a canvas, for each work item."""


def kernel_source(names: Sequence[str], **definitions: object) -> str:
    """Each name is a path under `kernels`, such as opencl/pad.cl."""
    macros = [f"#define {name} {value}\n" for name, value in definitions.items()]
    return "".join(macros + [(files("padserve") / "kernels" / name).read_text("utf-8") for name in names])


def plans_that_run(plans: Sequence[Plan]) -> Sequence[Plan]:
    """Nothing reads a plan whose output is empty, so only those after the last such plan need to run."""
    return plans[max((index for index, plan in enumerate(plans, 1) if not plan.output_bytes), default=0) :]


def fill_table(plan: Plan | BatchPlan) -> bytes:
    """The fill with enough to spare for a load at any phase; for planes, two vectors of each one's fill."""
    if plan.channel_axis != -1:
        fills = np.frombuffer(plan.fill, np.uint8).reshape(-1, plan.width)
        return np.tile(fills, 2 * VECTOR // plan.width).tobytes()
    return plan.fill + (plan.fill[: 2 * VECTOR] * 2 * VECTOR)[: 2 * VECTOR]


def letterbox_table(plan: LetterboxPlan, channels: Sequence[Channel]) -> bytes:
    """The struct `Letterbox` of letterbox.cl, and what lies behind it."""
    if plan.filter_radius:
        raise InvalidRequest("antialias needs backend cpu or reference", "antialias")
    height, width = plan.source
    span = max(abs(each.pair_stride) * height // 2 + abs(each.pixel_stride) * width for each in channels)
    if (size := max(span // 2, plan.input_bytes, plan.canvas_bytes)) > _LARGEST_PICTURE_BYTES:
        raise TooLarge(f"a picture or a canvas of {size} bytes is past the limit of 1 GiB for a letterbox on a device")
    matrix = MATRIX.unpack(plan.matrix.ljust(MATRIX.size, b"\0"))
    fields = [*plan.canvas, plan.canvases, plan.channels, plan.width, plan.planar, bool(plan.matrix), 0, *matrix]
    for index, border in enumerate(np.frombuffer(plan.border, f"u{plan.width}").tolist()):
        fields += [*channels[index][2:], border]
    head = np.array(fields, np.int64).astype(np.int32).tobytes().ljust(_LETTERBOX_BYTES, b"\0")
    return b"".join([head, plan.table, *_taps_of_canvases(plan)])


def _taps_of_canvases(plan: LetterboxPlan) -> Iterator[bytes]:
    count = max(1, _TAPS_AT_ONCE // sum(plan.canvas))
    for first in range(0, plan.canvases, count):
        axes = [np.stack(plan.taps(axis, slice(first, first + count)), axis=2) for axis in (0, 1)]
        yield np.concatenate(axes, axis=1, dtype=np.int32).tobytes()


def letterbox_style(plan: LetterboxPlan) -> dict[str, int]:
    """The definitions for a build that serves only plans like this one. There are 30 such kinds."""
    style = {"CHANNELS": plan.channels, "ELEMENT_BYTES": plan.width}
    return style | {"PLANAR": int(plan.planar), "IS_YUV": int(bool(plan.matrix))}


def letterbox_work_items(plan: LetterboxPlan) -> int:
    """For one canvas."""
    return -(-plan.canvas[0] // LETTERBOX_ROWS) * plan.canvas[1]
