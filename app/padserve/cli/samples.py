"""A request that was saved with `numpy.savez`."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from padserve.errors import InvalidRequest

if TYPE_CHECKING:
    from padserve.core.dtypes import Array


def load_sample(path: Path) -> dict[str, "Array"]:
    import numpy as np

    try:
        with path.open("rb") as opened, np.lib.npyio.NpzFile(opened) as file:
            return dict(file)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidRequest(f"{path} is not a .npz file of plain arrays: {error}") from None
