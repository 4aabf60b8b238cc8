"""What a request may call a backend."""

from typing import Annotated, Literal, get_args

from padserve.core.schema import choice

RealBackend = Literal["cpu", "opencl", "reference"]
"""Those that a reply or a metric may name."""
BackendName = Literal["auto", "neon", RealBackend]
BackendChoice = Annotated[BackendName, choice(BackendName)]
LocalBackendName = Literal[BackendName, "cuda"]
"""In process, a tensor may already be on a CUDA device."""
REAL_BACKENDS: tuple[RealBackend, ...] = get_args(RealBackend)
