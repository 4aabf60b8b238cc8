"""The kernels' source, and the tables that they read beside a geometry."""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np

from padserve.backends.gpu.geometry import VECTOR
from padserve.core.plan import BatchPlan, Plan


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
