"""Three small models, which each kind of server runs in its own way."""

import numpy as np


def scale(version, ids, mask):
    """Ragged, and in two versions."""
    return {"scaled": (ids * int(version)).astype("f4"), "total": (ids * mask).sum(1, keepdims=True) * int(version)}


def classes(version, x):
    return {"scores": np.stack([x.sum(1), x.max(1), -x.min(1)], 1).astype("f4")}
