"""/v1/padding-calculator and /v1/padding-calculator/conv."""

from padserve.core.calculators import Convolution, KernelReach
from padserve.formats.schemas import replies
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply


async def kernel_reach(exchange: Exchange) -> Reply:
    """How far a vectorised kernel reaches past a tensor's edge, equal to Arm Compute Library's PaddingCalculator."""
    return exchange.reply((await exchange.parse(KernelReach.parse)).calculate())


async def convolution(exchange: Exchange) -> Reply:
    """The paddings that a convolution's scheme implies, and its output shape."""
    return exchange.reply((await exchange.parse(Convolution.parse)).calculate())


ENDPOINTS = [
    Endpoint(
        "POST",
        "/v1/padding-calculator",
        kernel_reach,
        "Padding for a vectorised kernel",
        request=KernelReach,
        example={"size": 27, "processed_elements": 16},
        reply=replies.KernelReachReply,
    ),
    Endpoint(
        "POST",
        "/v1/padding-calculator/conv",
        convolution,
        "Padding for a convolution",
        request=Convolution,
        example={"shape": [224, 224], "kernel": 3, "stride": 2},
        reply=replies.ConvolutionReply,
    ),
]
