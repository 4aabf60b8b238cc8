"""Driver errors, as padserve's own."""

import os
import traceback
from collections.abc import Callable
from typing import TypeVar

import pyopencl as cl

from padserve.errors import BackendFailed, BackendUnavailable, PadError, TooLarge

Result = TypeVar("Result")

_LONGEST_REASON = 600
_first_user: int | None = None
"""The id of the process that loaded the drivers."""


def check_process() -> None:
    """A driver's threads do not survive a fork, and a call in the child would wait for them for ever."""
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise BackendUnavailable(
            "OpenCL cannot be used in a process that was forked after its parent used it; "
            'start workers with "spawn" or "forkserver", or use backend cpu',
            "backend",
        )


def check_fits(device: cl.Device, size: int) -> None:
    if size > device.max_mem_alloc_size:
        raise TooLarge(
            f"an output of {size} bytes is past the {device.max_mem_alloc_size} bytes that {device.name.strip()} "
            "allows in one buffer"
        )


def guarded(function: Callable[..., Result], *arguments: object) -> Result:
    """Calls the function. A driver error becomes `BackendFailed`, and no error keeps the arguments alive."""
    try:
        check_process()
        return function(*arguments)
    except (cl.Error, PadError) as error:
        _forget_locals(error)
        if isinstance(error, PadError):
            raise
        raise BackendFailed(f"OpenCL failed: {shorten(str(error))}") from error
    finally:
        del arguments


def shorten(reason: str) -> str:
    return " ".join(reason.split())[:_LONGEST_REASON]


def _forget_locals(error: BaseException | None) -> None:
    """A traceback holds the locals of its frames, and with them views of the caller's buffers."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
