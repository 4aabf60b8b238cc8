"""Layers planned once and run many times, after Arm Compute Library's graph API."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, Never, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from padserve import _native
from padserve.api.arrays import (
    allocate,
    check_backend,
    check_device_call,
    check_matches,
    check_out,
    is_cupy,
    is_on_device,
    to_array,
    to_quantization,
)
from padserve.api.cuda import load_cuda, pad_cupy
from padserve.api.keywords import BackendOptions, named_arguments
from padserve.api.types import Amounts, Axes, DTypeName, FitLike, Layers, Pairs, QuantizationLike, Value, Values
from padserve.backends.base import Backend, Kernel, Kernels
from padserve.backends.registry import local_registry
from padserve.core.descriptor import Descriptor, TensorSpec, describe
from padserve.core.dtypes import DTYPES, Array
from padserve.core.layer import Layer
from padserve.core.pipeline import Pipeline, plan_layers
from padserve.core.plan import Plan
from padserve.core.schema import to_refusal
from padserve.errors import InvalidRequest
from padserve.loading import LOADING

if TYPE_CHECKING:
    from pyopencl.array import Array as DeviceArray

_T = TypeVar("_T")


class PadLayer(Layer):
    """One pad operation. Takes `paddings` or `fit`, and at most one of the three values."""

    null_refused = frozenset()

    def __init__(
        self,
        paddings: Amounts | None = None,
        *,
        fit: FitLike | None = None,
        axes: Axes | None = None,
        dialect: str | None = None,
        mode: str | None = None,
        pad_value: Value | None = None,
        real_pad_value: Value | None = None,
        channel_values: Values | None = None,
        channel_axis: int | None = None,
        **unknown: Never,
    ) -> None:
        fields = named_arguments(locals(), but=("self", "__class__"))
        try:
            with LOADING:
                super().__init__(**fields)
        except ValidationError as error:
            raise to_refusal(error) from None


class ConfiguredGraph(_native.Runner):
    """Call it as `run(x)` or `run(x, out=y)`, from any number of threads."""

    backend: str
    """What ran the last call, or will run the first."""
    device: str
    output: Descriptor
    _on_device: Callable[[Any, Any], Any] | None = None

    def __init__(self, pipeline: Pipeline, options: BackendOptions, specialise: bool) -> None:
        self._pipeline, self._options, self._specialise = pipeline, options, specialise
        self._kernels, self.output = Kernels(pipeline.plans, specialise), pipeline.steps[-1].output
        if options.backend == "cuda":
            self.backend = self.device = "cuda"
            return
        dtype, shape, _ = self.output
        element = DTYPES[dtype].numpy
        kernel = local_registry().run(
            options.backend, element.itemsize * prod(shape), self._kernel_for, options.threads
        )
        if type(kernel) is _native.Kernel:
            self._attach(kernel, element)

    def __reduce__(self) -> tuple[Any, ...]:
        """The plans travel, and the receiver prepares its own kernels for them."""
        return type(self), (self._pipeline, self._options, self._specialise)

    if TYPE_CHECKING:

        @overload
        def __call__(self, tensor: DeviceArray, out: DeviceArray | None = None) -> DeviceArray: ...
        @overload
        def __call__(self, tensor: ArrayLike, out: Array | None = None) -> Array: ...
        def __call__(self, tensor: Any, out: Any = None) -> Any: ...

    @property
    def input(self) -> Descriptor:
        return self._pipeline.input

    @property
    def paddings(self) -> Pairs:
        """For each axis, `[before, after]` summed over the layers."""
        return self._pipeline.paddings

    @property
    def passes(self) -> int:
        """How many passes over memory a call makes, once layers are fused."""
        return len(self._pipeline.plans)

    @property
    def plans(self) -> Sequence[Plan]:
        return self._pipeline.plans

    @cached_property
    def on_cuda(self) -> Callable[[Any, int, int], None]:
        """The CUDA backend's kernel, which takes a stream and two addresses."""
        check_backend(self._options.backend, "cuda", "a CUDA tensor")
        return load_cuda().prepare(self.plans)  # type: ignore[no-any-return]

    def run(self, tensor: Any, out: Any = None) -> Any:
        """Takes whatever the compiled `__call__` does not: lists, strided or device arrays, and other backends."""
        if is_on_device(tensor):
            return self._run_on_device(tensor, out)
        if is_cupy(tensor):
            check_matches(tensor, self.input, "tensor")
            return pad_cupy(self.on_cuda, self.output, tensor, out)
        source = to_array(tensor, self.input.element.numpy)
        check_matches(source, self.input, "tensor")
        if out is not None:
            check_out(out, self.output)
        is_direct = out is not None and out.flags.c_contiguous and not np.may_share_memory(source, out)
        result = out if is_direct else allocate(self.output)
        self._with_backend(lambda backend: self._kernel_for(backend)(source, result))
        if out is None or is_direct:
            return result
        out[...] = result
        return out

    def _with_backend(self, work: Callable[[Backend], _T]) -> _T:
        return local_registry().run(self._options.backend, self.output.nbytes, work, self._options.threads)

    def _kernel_for(self, backend: Backend) -> Kernel:
        self.backend, self.device = backend.name, backend.device
        return self._kernels.on(backend)

    def _run_on_device(self, tensor: Any, out: Any) -> Any:
        check_device_call(self._options.backend, out, self.output)
        check_matches(tensor, self.input, "tensor")
        if self._on_device is None:
            with LOADING:
                from padserve.backends.opencl import prepare_on_device

            self._on_device = prepare_on_device(self._pipeline.plans, self.output.shape, self._specialise)
        return self._on_device(tensor, out)


class Graph:
    """Layers applied in order, each to the output of the one before."""

    def __init__(self, layers: Layers) -> None:
        self.layers: Sequence[Layer] = tuple(_to_layer(layer, index) for index, layer in enumerate(layers))
        if not self.layers:
            raise InvalidRequest("layers is empty; a graph needs at least one", "layers")

    def plan(self, shape: Sequence[int], dtype: DTypeName, quantization: QuantizationLike | None = None) -> Pipeline:
        """Forward a descriptor through the layers, with no data and no backend."""
        spec = TensorSpec.parse({"shape": shape})
        tensor = describe(dtype, spec.shape or (), to_quantization(quantization))
        return plan_layers(self.layers, tensor, listed=len(self.layers) > 1)

    def configure(
        self,
        shape: Sequence[int],
        dtype: DTypeName,
        quantization: QuantizationLike | None = None,
        backend: str = "auto",
        threads: int | None = None,
    ) -> ConfiguredGraph:
        """Validate and plan once. `threads` defaults to PADSERVE_THREADS, else the CPUs on offer."""
        options = BackendOptions.parse({"backend": backend, "threads": threads})
        return ConfiguredGraph(self.plan(shape, dtype, quantization), options, specialise=True)


def _to_layer(layer: Any, index: int) -> Layer:
    try:
        with LOADING:
            return Layer.parse(layer)
    except InvalidRequest as error:
        raise error.within(f"layers.{index}") from None
