"""A listed device may not work, so each backend proves itself before it serves."""

from collections.abc import Iterator

import numpy as np

from padserve.backends.base import Backend, Kernels
from padserve.backends.reference import ReferenceBackend
from padserve.core.plan import MODES, Axis, Plan
from padserve.core.resampling import FILTER_RADII, LEVELS, WINDOW, LetterboxPlan, colour_matrix
from padserve.errors import BackendFailed


def self_test(backend: Backend) -> None:
    """Raises unless the backend equals the reference in every mode and element width, and in letterboxes."""
    for plan in _plans():
        _compare(backend, Kernels([plan]), plan, f"in {plan.mode} mode for {plan.width}-byte elements")
    for letterbox in _letterboxes():
        _compare(backend, Kernels(letterbox), letterbox, f"in a letterbox from {letterbox.format} pixels")


def _compare(backend: Backend, kernels: Kernels, plan: Plan | LetterboxPlan, case: str) -> None:
    source = (np.arange(plan.input_bytes) % 251).astype(np.uint8)
    expected, actual = np.zeros(plan.output_bytes, np.uint8), np.full(plan.output_bytes, 255, np.uint8)
    kernels.on(ReferenceBackend())(source, expected)
    kernels.on(backend)(source, actual)
    if not np.array_equal(expected, actual):
        raise BackendFailed(f"the self-test gave wrong bytes {case}")


def _letterboxes() -> Iterator[LetterboxPlan]:
    windows, table = WINDOW.pack(0, 8, 3, 1, 0, 46, 19, 1), np.arange(3 * LEVELS, dtype=np.uint16).tobytes()
    yuv = colour_matrix("bt601", False, True)
    for format, matrix, filter_radius in (("packed", b"", 0), ("nv12", yuv, 0), ("packed", b"", FILTER_RADII["cubic"])):
        reading = format, 3, True, False, filter_radius, matrix
        yield LetterboxPlan((8, 46), (5, 21), windows, *reading, 2, True, table, b"", b"border")


def _plans() -> Iterator[Plan]:
    for mode in MODES:
        for width, length in ((1, 70), (2, 3), (4, 19), (8, 5)):
            axes = (Axis(5, 1, 4, 2, 7), Axis(length, 0, length, 2, length + 5))
            yield Plan(width, mode, bytes(range(1, width + 1)), axes)
    planes = (Axis(3, 0, 3, 0, 3), Axis(4, 0, 4, 1, 9), Axis(5, 0, 5, 2, 17))
    yield Plan(16, "constant", bytes(range(48)), planes, channel_axis=-3, gaps=(0, 1, 2))
