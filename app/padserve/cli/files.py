"""The files that commands read and write."""

import os
import secrets
import signal
import stat
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from padserve.errors import InvalidRequest

if TYPE_CHECKING:
    from padserve.core.dtypes import Array


def load_sample(path: Path) -> dict[str, "Array"]:
    """A request that was saved with `numpy.savez`."""
    import numpy as np

    try:
        with path.open("rb") as opened, np.lib.npyio.NpzFile(opened) as file:
            return dict(file)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidRequest(f"{path} is not a .npz file of plain arrays: {error}") from None


@contextmanager
def saved_whole(target: Path) -> Iterator[BinaryIO]:
    """A file that has another name until it is complete, so that a failure or a signal leaves whatever was there."""
    real = target.resolve()
    partial = real.with_name(f".padserve-{secrets.token_hex(6)}.part")
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        for number, handler in handlers.items():
            if handler == signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
        before = real.stat() if real.exists() else None
        if before and not stat.S_ISREG(before.st_mode):
            raise click.ClickException(f"{target} is not a regular file")
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600 if before else 0o666)) as file:
            if before:
                with suppress(PermissionError):  # Only root may give a file away.
                    os.fchown(file.fileno(), before.st_uid, before.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    except OSError as error:
        raise click.ClickException(f"{target} cannot be written: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
        for number, handler in handlers.items():
            signal.signal(number, handler)
