"""The calculators, in process."""

from collections.abc import Sequence
from typing import Any, Unpack, cast

from padserve.api.keywords import spelled_out
from padserve.api.types import Axes, ConvolutionKeywords, ConvolutionResult, KernelReachKeywords, KernelReachResult
from padserve.core.calculators import Convolution, KernelReach
from padserve.core.paddings import Paddings


@spelled_out
def padding_calculator(
    size: int, processed_elements: int, **keywords: Unpack[KernelReachKeywords]
) -> KernelReachResult:
    """How far a vectorised kernel reaches past a tensor's edge."""
    request = KernelReach.parse({"size": size, "processed_elements": processed_elements, **keywords})
    return cast(KernelReachResult, request.calculate())


@spelled_out
def conv_padding(shape: Sequence[int], kernel: Axes, **keywords: Unpack[ConvolutionKeywords]) -> ConvolutionResult:
    """The paddings and the output shape of a convolution."""
    request = Convolution.parse({"shape": shape, "kernel": kernel, **keywords})
    return read_convolution(request, request.calculate())


def read_convolution(request: Convolution, reply: dict[str, Any]) -> ConvolutionResult:
    """The calculator's reply, with paddings that remember their lengths."""
    lengths = [length + sum(pair) for length, pair in zip(request.shape, reply["paddings"], strict=True)]
    return {"paddings": Paddings.of(reply["paddings"], lengths), "output_shape": reply["output_shape"]}
