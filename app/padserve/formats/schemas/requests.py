"""The schemas of request bodies."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, StrictStr, model_validator

from padserve.backends.names import BackendChoice
from padserve.core.batch import Collation
from padserve.core.descriptor import Descriptor, TensorSpec, describe, infer_shape, read_dtype_name, resolve_dtype
from padserve.core.dtypes import Array, DType
from padserve.core.layer import Layer, LayerFields
from padserve.core.letterbox import LetterboxFields, Sides
from padserve.core.memory import as_bytes
from padserve.core.regions import Regions
from padserve.core.schema import Integer, Schema, at_least, read_as
from padserve.errors import InvalidRequest, TooLarge
from padserve.formats.payloads import MAX_TENSORS, Payload

MAX_LAYERS = 16
MAX_INPUTS = 256
MAX_NAME_LENGTH = 1024
STRINGS = "bytes"
"""The dtype of a tensor of byte strings, which a model may take although nothing can pad it."""
ANY_TENSOR = TensorSpec.model_construct()


def _read_payload(value: Any) -> Payload:
    if not isinstance(value, Payload):
        raise ValueError("must be bytes (bin in msgpack, base64 in JSON) or a list of numbers")
    return value


def _read_file(value: Any) -> Payload:
    if not isinstance(value, Payload) or value.is_list:
        raise ValueError("must be a file's bytes: bin in msgpack, base64 in JSON")
    return value


def at_most(limit: int, name: str) -> BeforeValidator:
    """Counted before any entry is validated."""

    def check(entries: Any) -> Any:
        if isinstance(entries, list | dict) and len(entries) > limit:
            raise TooLarge(f"{name} has {len(entries)} entries, past the limit of {limit}", name)
        return entries

    return BeforeValidator(check)


def _check_name(name: str) -> str:
    if len(name) > MAX_NAME_LENGTH:
        raise TooLarge(f"a tensor's name has {len(name)} characters, past the limit of {MAX_NAME_LENGTH}")
    return name


Text = Annotated[StrictStr, Field(min_length=0)]
"""With any constraint, pydantic refuses half of a surrogate pair, which JSON can spell but no reply can hold."""
TensorName = Annotated[Text, AfterValidator(_check_name)]
Data = Annotated[Any, read_as(_read_payload, str | list[Any])]


class Tensor(TensorSpec):
    """`data` is little-endian bytes in C order (msgpack bin; base64 in JSON), or a list of numbers, flat or nested."""

    data: Data = None

    def resolve(self, field: str | None, fixed: TensorSpec = ANY_TENSOR, needs_data: bool = True) -> Descriptor:
        """The descriptor, completed from the data and from what a model's input fixes.

        `field` is the tensor's place in the request, or None where its fields stand among the others, as in a query.
        """
        try:
            if self.data is not None:
                self.data.field = f"{field}.data" if field else "data"
            elif needs_data:
                raise InvalidRequest("data is required", "data")
            name, quantization = self.dtype or fixed.dtype, self.quantization or fixed.quantization
            if name is None:
                raise InvalidRequest("dtype is required", "dtype")
            tensor = describe(name, self._shape(resolve_dtype(name, quantization), fixed.shape), quantization)
            if fixed is not ANY_TENSOR:
                _check_agreement(tensor, fixed)
        except InvalidRequest as error:
            raise (error.within(field) if field else error) from None
        return tensor

    def array(self, field: str, fixed: TensorSpec = ANY_TENSOR) -> Array:
        """A view of the body, where the data lies there as bytes."""
        return self.strings(field) if self.dtype == STRINGS else self.load(self.resolve(field, fixed))

    def load(self, resolved: Descriptor) -> Array:
        loaded = self.data.load(resolved)
        memory = as_bytes(loaded) if isinstance(loaded, np.ndarray) else loaded
        return np.ndarray(resolved.shape, resolved.element.numpy, memory)

    def strings(self, field: str) -> Array:
        """For the dtype `bytes`: an array of objects."""
        if self.data is None:
            raise InvalidRequest(f"{field}: data is required", f"{field}.data")
        self.data.field = f"{field}.data"
        strings = np.array(self.data.strings(), object)
        try:
            return strings.reshape(infer_shape([-1] if self.shape is None else self.shape, len(strings)))
        except InvalidRequest as error:
            raise error.within(field) from None

    def _shape(self, dtype: DType, fixed: list[int] | None) -> Sequence[int]:
        shape: Sequence[int] | None = self.shape
        own: tuple[int, ...] | None = None if self.data is None else self.data.layout(dtype)
        is_flat = own is None or (self.data.is_list and len(own) == 1)
        if shape is None:
            if dtype.is_complex and fixed is None and self.data is not None and self.data.is_list:
                raise InvalidRequest(f"shape is required for a list of {dtype.name}, whose numbers are pairs", "shape")
            shape = fixed if is_flat and fixed is not None else own
        elif fixed is not None and len(fixed) == len(shape):
            shape = [wanted if length == -1 else length for length, wanted in zip(shape, fixed, strict=True)]
        if shape is None:
            raise InvalidRequest("shape is required, unless data is a list", "shape")
        if self.data is None:
            return shape
        if own is not None and not is_flat and tuple(shape) == own:
            return own
        shape = infer_shape(shape, self.data.count(dtype))
        # Nesting cannot show the axes inside an empty one.
        if own is not None and not is_flat and own != (shape[: len(own)] if 0 in own[-1:] else shape):
            raise InvalidRequest(f"data is laid out as {list(own)}, but shape is {list(shape)}", "data")
        return shape


def _read_any_dtype(value: Any) -> str:
    return STRINGS if isinstance(value, str) and value.strip().lower() == STRINGS else read_dtype_name(value)


AnyDTypeName = Annotated[str, read_as(_read_any_dtype, str)]


def _check_agreement(tensor: Descriptor, fixed: TensorSpec) -> None:
    if fixed.dtype and (dtype := resolve_dtype(fixed.dtype, tensor.quantization)) is not tensor.element:
        raise InvalidRequest(f"the model takes dtype {dtype.name}, not {tensor.dtype}", "dtype")
    if fixed.shape is not None and (
        len(fixed.shape) != len(tensor.shape)
        or any(wanted not in (-1, length) for wanted, length in zip(fixed.shape, tensor.shape, strict=True))
    ):
        raise InvalidRequest(f"the model takes shape {fixed.shape}, not {list(tensor.shape)}", "shape")
    if (
        fixed.quantization
        and tensor.quantization
        and not fixed.quantization.equals(tensor.quantization, len(tensor.shape))
    ):
        raise InvalidRequest(f"the model takes quantization {str(fixed.quantization.to_json())[:200]}", "quantization")


class PadRequest(LayerFields):
    """A tensor, and one of: a layer's fields, `layers`, or `model`."""

    tensor: Tensor
    layers: Annotated[list[Layer], at_most(MAX_LAYERS, "layers")] | None = None
    model: StrictStr | None = None
    backend: BackendChoice = "auto"

    @model_validator(mode="after")
    def _take_one_source_of_layers(self) -> Self:
        given = sorted(self.model_fields_set - {"tensor", "backend"})
        whole = "layers" if self.layers is not None else "model" if self.model is not None else None
        if whole is None:
            self.check_complete()
        elif len(given) > 1:
            other = next(name for name in given if name != whole)
            raise InvalidRequest(f"give {whole} or {other}, not both", other)
        elif self.layers == []:
            raise InvalidRequest("layers is empty; give at least one", "layers")
        return self


class CollateRequest(Collation):
    """Tensors that share dtype, rank, quantization and the form of `data`."""

    tensors: Annotated[list[Tensor], Field(fail_fast=True), at_most(MAX_TENSORS, "tensors")]
    backend: BackendChoice = "auto"


class LetterboxRequest(LetterboxFields):
    """A picture, as `tensor` (pixels) or `image` (a JPEG, PNG or WebP file), and a letterbox's fields or `model`.

    Beside `model` may stand `regions`, `return_mask`, and a `format` that repeats the model's.
    """

    tensor: Tensor | None = None
    image: Annotated[Any, read_as(_read_file, str)] = None
    regions: Regions | None = Field(
        None, description="Rows that begin x0, y0, x1, y1, in the picture's pixels. The result is then a batch"
    )
    model: StrictStr | None = None
    min_size: Sides | None = Field(None, description="With `multiple`: the least canvas, to match another picture's")
    backend: BackendChoice | None = None

    @model_validator(mode="after")
    def _be_complete(self) -> Self:
        if (self.tensor is None) == (self.image is None):
            raise InvalidRequest("give one of tensor (pixels) and image (a file's bytes)", "image")
        if self.model is None:
            self.check_complete()
        elif given := sorted(self.model_fields_set & LetterboxFields.model_fields.keys() - {"format", "return_mask"}):
            raise InvalidRequest(f"give model or {given[0]}, not both", given[0])
        return self


class AnyTensor(Tensor):
    """Its dtype may also be `bytes`, whose `data` is a list of byte strings (base64 in JSON)."""

    dtype: AnyDTypeName | None = None


class InputsRequest(Schema):
    """Axis 0 of every input is the batch."""

    inputs: Annotated[dict[TensorName, AnyTensor], at_most(MAX_INPUTS, "inputs")]
    outputs: Annotated[list[TensorName], at_most(MAX_INPUTS, "outputs")] | None = Field(
        None, description="The names of those that are wanted; else all"
    )
    parameters: dict[str, Any] | None = Field(None, description="Sent on to the upstream")


class BenchmarkRequest(LayerFields, TensorSpec):
    """With nothing given, a 640x480 RGB frame gets a border of 8 pixels."""

    backends: Annotated[list[BackendChoice], at_most(8, "backends")] | None = None
    iterations: Annotated[Integer, at_least(1)] = 50
