"""A tensor without its data."""

import math
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from padserve.core.dtypes import ARM_NAMES, DTYPES, DType, find_dtype, lookup_dtype, unsupported_dtype
from padserve.core.quantization import Quantization
from padserve.core.schema import MAX_RANK, Schema, read_as, read_integers
from padserve.errors import InvalidRequest, TooLarge

_MOST_BYTES = sys.maxsize // 4


class Descriptor(NamedTuple):
    """`dtype` is the type's plain name."""

    dtype: str
    shape: tuple[int, ...]
    quantization: Quantization | None = None

    @property
    def element(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].numpy.itemsize

    def reshaped(self, shape: tuple[int, ...]) -> "Descriptor":
        check_addressable(shape, DTYPES[self.dtype].numpy.itemsize, self.dtype)
        return Descriptor(self.dtype, shape, self.quantization)

    def to_json(self) -> dict[str, Any]:
        quantization = {} if self.quantization is None else {"quantization": self.quantization.to_json()}
        return {"dtype": self.dtype, "shape": list(self.shape), **quantization}


def check_addressable(shape: Sequence[int], width: int, dtype: str) -> None:
    # An empty axis does not excuse the others: strides are still their product.
    if abs(math.prod(shape) or math.prod(filter(None, shape))) * width > _MOST_BYTES:
        raise TooLarge(f"a {dtype} tensor of shape {list(shape)} is too large to address")


def resolve_dtype(name: Any, quantization: Quantization | None) -> DType:
    """The type, once the demands of Arm's quantized names are met."""
    dtype = find_dtype(name)
    if isinstance(name, str) and name != dtype.name and (arm_name := name.strip().lower()) in ARM_NAMES:
        if quantization is None:
            raise InvalidRequest(f"dtype {arm_name} needs quantization", "quantization")
        if arm_name.startswith("qsymm") and quantization.zero_point:
            raise InvalidRequest(
                f"dtype {arm_name} needs zero_point 0, not {quantization.zero_point}", "quantization.zero_point"
            )
    return dtype


def describe(dtype_name: Any, shape: Sequence[int], quantization: Quantization | None = None) -> Descriptor:
    """A checked descriptor."""
    dtype, shape = resolve_dtype(dtype_name, quantization), tuple(shape)
    if len(shape) > MAX_RANK:
        raise InvalidRequest(f"the tensor has rank {len(shape)}, and the most is {MAX_RANK}", "shape")
    if shape and min(shape) < 0:
        raise InvalidRequest(f"shape {list(shape)} has a negative length; only data can decide a -1", "shape")
    check_addressable(shape, dtype.numpy.itemsize, dtype.name)
    if quantization is not None:
        quantization.check(dtype, shape)
    return Descriptor(dtype.name, shape, quantization)


def infer_shape(shape: Sequence[int], count: int) -> tuple[int, ...]:
    """The shape of `count` elements, its -1 worked out."""
    known = abs(math.prod(shape))
    if -1 not in shape:
        if known != count:
            raise InvalidRequest(f"shape {list(shape)} has {known} elements, but data has {count}", "data")
        return tuple(shape)
    if shape.count(-1) > 1 or known == 0:
        raise InvalidRequest(f"the length of data cannot decide the -1 in shape {list(shape)}", "shape")
    if count % known:
        raise InvalidRequest(f"data has {count} elements, which do not divide into shape {list(shape)}", "data")
    return tuple(count // known if length == -1 else length for length in shape)


def read_dtype_name(value: Any) -> str:
    dtype = lookup_dtype(value)
    if dtype is None:
        raise ValueError(unsupported_dtype(value))
    return value.strip().lower() if isinstance(value, str) and value.strip().lower() in ARM_NAMES else dtype.name


def is_plain_shape(value: Any) -> bool:
    """Whether it is a list of known lengths that validation would take as it is."""
    if type(value) is not list or len(value) > MAX_RANK:
        return False
    for length in value:  # noqa: SIM110 (all() would take three times as long)
        if type(length) is not int or length < 0 or length > _MOST_BYTES:
            return False
    return True


def _read_shape(value: Any) -> list[int]:
    shape = read_integers(value)
    if shape and min(shape) < -1:
        raise ValueError(f"{shape} has a negative length")
    return shape


DTypeName = Annotated[str, read_as(read_dtype_name, str)]
Shape = Annotated[list[int], read_as(_read_shape, list[int])]


class TensorSpec(Schema):
    """As much of a descriptor as a request or a model's `[input]` states. A length of -1 is open."""

    dtype: DTypeName | None = None
    shape: Shape | None = None
    quantization: Quantization | None = None
