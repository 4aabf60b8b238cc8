"""The kernels' source, and the tables that they read beside a geometry."""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np

from padserve.backends.gpu.geometry import VECTOR
from padserve.core.plan import BatchPlan, Plan
from padserve.core.resampling import LetterboxPlan, taps
from padserve.errors import TooLarge

NARROW_PICTURE_BYTES = (1 << 31) - (1 << 16)
"""A letterbox's offsets below this take 32 bits."""
_LARGEST_PICTURE_BYTES = NARROW_PICTURE_BYTES // 2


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


def letterbox_table(plan: LetterboxPlan, strides: Sequence[int]) -> bytes:
    """The struct `Letterbox` of letterbox.cl, and what lies behind it."""
    strides = (*strides, 0)[:3]
    span = sum(abs(stride) * length for stride, length in zip(strides, (*plan.source, plan.channels), strict=True))
    if (size := max(span // 2, plan.input_bytes, plan.output_bytes)) > _LARGEST_PICTURE_BYTES:
        raise TooLarge(f"a picture or a canvas of {size} bytes is past the limit of 1 GiB for a letterbox on a device")
    style = [plan.channels, plan.width, plan.planar, plan.reversed, *strides, *plan.border.ljust(4)]
    each_tap = [np.stack(axis, axis=1).ravel() for axis in map(taps, plan.source, plan.scaled)]
    fields = np.concatenate([[*plan.scaled, *plan.canvas, *plan.corner, *style], *each_tap]).astype(np.int32)
    return fields.tobytes() + plan.table
