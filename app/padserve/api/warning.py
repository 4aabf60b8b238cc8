"""Warnings about a call in process."""

import sys
import warnings
from types import FrameType


def warn(message: str) -> None:
    """A `UserWarning` at the user's own line, however many of padserve's calls lie in between."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("padserve."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, UserWarning, stacklevel=level)
