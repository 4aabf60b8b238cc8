"""Plans that reach each path of the kernel, and checks that several test modules share."""

import numpy as np

from padserve.api.arrays import adapter_of
from padserve.api.keywords import BackendOptions
from padserve.backends.base import Kernels
from padserve.core.descriptor import Descriptor
from padserve.core.plan import Axis, Plan
from tests.support.plans import draw_axis, draw_plan, expected_output, make_plan, padded, random_input, spread

KINDS = {
    "short rows": make_plan(4, "constant", padded(9), padded(5, 1, 1), padded(7, 1, 1)),
    "long rows of pixels": make_plan(1, "constant", padded(18, 1, 2), padded(700, 9, 13), padded(3), fill=b"rgb"),
    "long mirrored rows": make_plan(2, "reflect", padded(10), padded(1031, 3, 20)),
    "long rows, cropped": make_plan(4, "wrap", Axis(12, 1, 10, 0, 10), Axis(700, 3, 690, -5, 720)),
    "colour in wide cells": make_plan(1, "constant", padded(33), padded(2, 1, 0), padded(4), padded(3), fill=b"rgb"),
    "bytes that move in fours": make_plan(1, "constant", padded(21), padded(12, 4, 8)),
    "many periods": make_plan(8, "symmetric", padded(2, 9, 9), padded(3, 11, 1)),
    "a colour for each plane": make_plan(
        2, "constant", padded(11), padded(3), padded(5, 1, 1), padded(9, 2, 0), fill=b"rRgGbB", channel_axis=-3
    ),
    "spread elements": make_plan(
        16, "constant", padded(6), spread(padded(5), 2, 1), spread(padded(7), 1, 0, 3), gaps=(0, 2, 1)
    ),
    "edge of a volume": make_plan(2, "edge", padded(17), padded(3, 1, 1), padded(4, 2, 0), padded(6, 0, 3)),
}


def draw_chain(between):
    chain = [draw_plan(between)]
    for _ in range(between(1, 2)):
        last = chain[-1]
        mode = "constant" if 0 in last.output_shape else ("constant", "edge", "reflect", "wrap")[between(0, 3)]
        axes = tuple(_axis_of_length(between, mode, length) for length in last.output_shape)
        chain.append(Plan(last.width, mode, bytes([len(chain)]) * last.width, axes))
    return chain


def _axis_of_length(between, mode, length):
    if between(0, 1):
        return padded(length)
    draws = iter([length])
    return draw_axis(lambda low, high: next(draws, None) or between(low, high), mode, length)


def check_chain(backend, chain):
    expected = source = random_input(chain[0])
    for plan in chain:
        expected = expected_output(plan, expected)
    out = np.full(expected.nbytes, 0x5A, np.uint8)
    backend.prepare(chain)(source, out)
    assert out.tobytes() == expected.tobytes(), chain


def is_small(*plans):
    return all(plan.output_bytes < 60_000 for plan in plans)


def prepare_on_device(plans, output_shape, specialise=False):
    """`kernel(source, out)` for pyopencl arrays: the steps of a configured graph, for plans that no layer made."""
    kernels = Kernels(plans, specialise)

    def run(source, out):
        adapter = adapter_of(source)
        if source.dtype.kind == "V":  # 16 opaque bytes, for which a descriptor has no name.
            adapter.run_pad(kernels, source, out, BackendOptions())
            return out
        target = adapter.target_for(
            Descriptor(source.dtype.name, output_shape if out is None else out.shape), (source,), out
        )
        adapter.run_pad(kernels, source, target, BackendOptions())
        return adapter.deliver(target, out)

    return run
