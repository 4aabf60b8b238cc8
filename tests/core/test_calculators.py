import pytest

from padserve import InvalidRequest
from padserve.core.calculators import Convolution, KernelReach


@pytest.mark.parametrize(
    ("fields", "border", "right"),
    [
        ({"size": 27, "processed_elements": 16}, 0, 5),
        ({"size": 32, "processed_elements": 16, "accessed_elements": 24}, 0, 8),
        ({"size": 1, "processed_elements": 4, "border_size": 3}, 0, 2),  # flooring the division would give 0
        ({"size": 8, "processed_elements": 8, "accessed_elements": 10, "access_offset": -1, "border_size": 1,
          "border_mode": "Replicate"}, 1, 1),
        ({"size": 8, "processed_elements": 8, "border_size": 2, "border_mode": "constant"}, 0, 0),
        ({"size": 8, "processed_elements": 8, "border_size": 2, "border_mode": "constant",
          "option": "include_border"}, 2, 0),
    ],
)  # fmt: skip
def test_kernel_reach(fields, border, right):
    assert KernelReach.parse(fields).calculate() == {"top": border, "right": right, "bottom": border, "left": border}


@pytest.mark.parametrize(
    ("fields", "pair", "length"),
    [
        ({"stride": 2}, [0, 1], 112),
        ({"stride": 2, "scheme": "SAME_LOWER"}, [1, 0], 112),
        ({"stride": 5, "kernel": 1}, [0, 0], 45),
        ({"dilation": 2}, [2, 2], 224),
        ({"stride": 2, "scheme": "valid"}, [0, 0], 111),
        ({"dilation": 4, "stride": 3, "scheme": "causal"}, [8, 0], 75),
    ],
)
def test_convolution(fields, pair, length):
    request = Convolution.parse({"shape": [224, 224], "kernel": 3, **fields})
    assert request.calculate() == {"paddings": [pair, pair], "output_shape": [length, length]}


@pytest.mark.parametrize(
    ("fields", "field"),
    [({"kernel": [3]}, "kernel"), ({"stride": 0}, "stride"), ({"kernel": 9, "scheme": "valid"}, "kernel")],
)
def test_convolution_refusals(fields, field):
    with pytest.raises(InvalidRequest) as caught:
        Convolution.parse({"shape": [8, 8], "kernel": 3, **fields}).calculate()
    assert caught.value.field == field
