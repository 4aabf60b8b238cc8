"""How much padding a vectorised kernel or a convolution needs."""

from typing import Annotated, Any, Literal

from padserve.core.schema import Integer, Integers, PerAxis, Schema, at_least, choice, for_each_axis, read_integer
from padserve.errors import InvalidRequest

BorderMode = Literal["undefined", "constant", "replicate"]
BorderOption = Literal["include_border", "exclude_border"]
Scheme = Literal["same", "same_upper", "same_lower", "valid", "causal"]
_PerAxis = Annotated[PerAxis, at_least(1)]


class KernelReach(Schema):
    """How far a vectorised kernel reaches past a tensor's edge, as Arm Compute Library's PaddingCalculator has it."""

    size: Annotated[Integer, at_least(0)]
    processed_elements: Annotated[Integer, at_least(1)]
    accessed_elements: Annotated[Integer, at_least(1)] | None = None
    access_offset: Integer = 0
    border_mode: Annotated[BorderMode, choice(BorderMode)] = "undefined"
    border_size: Integer = 0
    option: Annotated[BorderOption, choice(BorderOption)] | None = None

    def calculate(self) -> dict[str, Any]:
        included = self.option == "include_border" if self.option else self.access_offset < 0
        defined = self.border_mode != "undefined"
        border = max(0, self.border_size) if defined and included else 0
        skipped = 0 if defined else self.border_size
        processed = self.processed_elements
        span = self.size - 2 * skipped + processed - 1
        steps = span // processed if span >= 0 else -(-span // processed)  # toward zero, as in C
        end = (steps - 1) * processed + (self.accessed_elements or processed) + skipped + self.access_offset
        return {"top": border, "right": read_integer(max(0, end - self.size)), "bottom": border, "left": border}


class Convolution(Schema):
    """The paddings and the output shape of a convolution or a pooling."""

    shape: Annotated[Integers, at_least(0)]
    kernel: _PerAxis
    stride: _PerAxis = 1
    dilation: _PerAxis = 1
    scheme: Annotated[Scheme, choice(Scheme)] = "same"

    def calculate(self) -> dict[str, Any]:
        paddings, output_shape = [], []
        per_axis = [
            for_each_axis(getattr(self, name), len(self.shape), name) for name in ("kernel", "stride", "dilation")
        ]
        for axis, (length, kernel, stride, dilation) in enumerate(zip(self.shape, *per_axis, strict=True)):
            reach = read_integer(dilation * (kernel - 1))
            if self.scheme == "valid" and length <= reach:
                raise InvalidRequest(
                    f"the kernel spans {reach + 1} elements, more than the {length} of axis {axis}", "kernel"
                )
            steps = -(-(length - reach if self.scheme == "valid" else length) // stride)
            total = max(0, (steps - 1) * stride + reach + 1 - length) if steps else 0
            less, more = total // 2, total - total // 2
            pairs = {"valid": [0, 0], "causal": [reach, 0], "same_lower": [more, less]}
            paddings.append(pairs.get(self.scheme, [less, more]))
            output_shape.append(steps)
        return {"paddings": paddings, "output_shape": output_shape}
