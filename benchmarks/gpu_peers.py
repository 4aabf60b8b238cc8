"""PyTorch, CuPy and JAX, each given its best case with the tensor on the device."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

from gpu_workloads import Array, Workload

# JAX would otherwise take most of the device's memory at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class Contender(NamedTuple):
    start: Callable[[], Any]
    """Enqueues one pad and returns the result."""
    finish: Callable[[Any], object]
    """Waits for that result."""
    fetch: Callable[[Any], Array]


Peer = Callable[[Workload, Array], Contender | None]
"""Gives None for a pad that the library does not offer."""


def installed_peers() -> dict[str, Peer]:
    peers = {"PyTorch": ("torch", _torch), "CuPy": ("cupy", _cupy), "JAX": ("jax", _jax)}
    return {name: peer for name, (module, peer) in peers.items() if find_spec(module)}


def _torch(workload: Workload, source: Array) -> Contender | None:
    import torch

    if workload.mode == "symmetric" or not torch.cuda.is_available():
        return None
    mode, amounts, value, needs_axis = workload.for_torch()
    tensor = torch.from_numpy(source[None] if needs_axis else source).cuda()
    return Contender(
        lambda: torch.nn.functional.pad(tensor, amounts, mode, value),
        lambda _: torch.cuda.synchronize(),
        lambda result: result.cpu().numpy(),
    )


def _cupy(workload: Workload, source: Array) -> Contender:
    import cupy

    tensor = cupy.asarray(source)
    return Contender(lambda: workload.padded_by(cupy, tensor), lambda _: cupy.cuda.Device().synchronize(), cupy.asnumpy)


def _jax(workload: Workload, source: Array) -> Contender | None:
    import jax

    if jax.default_backend() != "gpu":
        return None
    jax.config.update("jax_enable_x64", True)
    tensor = jax.device_put(source)
    pad = jax.jit(lambda x: workload.padded_by(jax.numpy, x))
    return Contender(lambda: pad(tensor), jax.block_until_ready, jax.device_get)
