"""The calculators, in process."""

from collections.abc import Sequence
from typing import Any, Never, cast

from padserve.api.keywords import named_arguments
from padserve.api.types import ConvolutionResult, KernelReachResult
from padserve.core.calculators import Convolution, KernelReach
from padserve.core.paddings import Paddings


def padding_calculator(
    size: int,
    processed_elements: int,
    *,
    accessed_elements: int | None = None,
    access_offset: int | None = None,
    border_mode: str | None = None,
    border_size: int | None = None,
    option: str | None = None,
    **unknown: Never,
) -> KernelReachResult:
    """How far a vectorised kernel reaches past a tensor's edge."""
    return cast(KernelReachResult, KernelReach.parse(named_arguments(locals())).calculate())


def conv_padding(
    shape: Sequence[int],
    kernel: int | Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    dilation: int | Sequence[int] | None = None,
    scheme: str | None = None,
    **unknown: Never,
) -> ConvolutionResult:
    """The paddings and the output shape of a convolution."""
    request = Convolution.parse(named_arguments(locals()))
    return read_convolution(request, request.calculate())


def read_convolution(request: Convolution, reply: dict[str, Any]) -> ConvolutionResult:
    """The calculator's reply, with paddings that remember their lengths."""
    lengths = [length + sum(pair) for length, pair in zip(request.shape, reply["paddings"], strict=True)]
    return {"paddings": Paddings.of(reply["paddings"], lengths), "output_shape": reply["output_shape"]}
