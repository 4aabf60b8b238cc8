"""Layers planned once and run many times, after Arm Compute Library's graph API."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, Unpack, overload

from numpy.typing import ArrayLike
from pydantic import ValidationError

from padserve._native import PadKernel, Runner
from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import Adapter
from padserve.api.arrays.cuda import cuda_for
from padserve.api.arrays.host import HOST
from padserve.api.arrays.reading import to_array
from padserve.api.keywords import BackendOptions, given, spelled_out, to_quantization
from padserve.api.types import Amounts, DTypeName, LayerKeywords, Layers, Pairs, QuantizationLike
from padserve.backends.base import Kernels
from padserve.backends.registry import local_registry
from padserve.core.descriptor import Descriptor, TensorSpec, describe
from padserve.core.dtypes import DTYPES, Array
from padserve.core.layer import Layer
from padserve.core.paddings import Paddings
from padserve.core.pipeline import Pipeline, plan_layers
from padserve.core.plan import Plan
from padserve.core.schema import to_refusal
from padserve.errors import InvalidRequest
from padserve.loading import LOADING

if TYPE_CHECKING:
    from pyopencl.array import Array as DeviceArray


class PadLayer(Layer):
    """One pad operation. Takes `paddings` or `fit`, and at most one of the three values."""

    null_refused = frozenset()

    @spelled_out
    def __init__(self, paddings: Amounts | None = None, **keywords: Unpack[LayerKeywords]) -> None:
        try:
            with LOADING:
                super().__init__(**given({"paddings": paddings, **keywords}))
        except ValidationError as error:
            raise to_refusal(error) from None


class ConfiguredGraph(Runner):
    """Call it as `run(x)` or `run(x, out=y)`, from any number of threads."""

    cuda_kernel: Callable[[Any, int, int], None] | None = None

    def __init__(self, pipeline: Pipeline, options: BackendOptions, specialise: bool, on_host: bool = True) -> None:
        self._pipeline, self._options = pipeline, options
        self._kernels = Kernels(pipeline.plans, specialise)
        self.output: Descriptor = pipeline.steps[-1].output
        if on_host and options.backend != "cuda":
            element = DTYPES[self.output.dtype].numpy
            nbytes = element.itemsize * prod(self.output.shape)
            kernel = local_registry().run(options.backend, nbytes, self._kernels.on, options.threads)
            if type(kernel) is PadKernel:
                self._attach(kernel, element)

    def __reduce__(self) -> tuple[Any, ...]:
        """The plans travel, and the receiver prepares its own kernels for them."""
        return type(self), (self._pipeline, self._options, self._kernels.specialise)

    if TYPE_CHECKING:

        @overload
        def __call__(self, tensor: DeviceArray, out: DeviceArray | None = None) -> DeviceArray: ...
        @overload
        def __call__(self, tensor: ArrayLike, out: Array | None = None) -> Array: ...
        def __call__(self, tensor: Any, out: Any = None) -> Any: ...

    @property
    def backend(self) -> str:
        """The name of the backend that ran the last call, or will run the first."""
        return self._kernels.backend.name if self._kernels.backend else "cuda"

    @property
    def device(self) -> str:
        return self._kernels.backend.device if self._kernels.backend else "cuda"

    @property
    def input(self) -> Descriptor:
        return self._pipeline.input

    @property
    def paddings(self) -> Pairs:
        """For each axis, `[before, after]` summed over the layers."""
        return Paddings.of(self._pipeline.paddings, self.output.shape)

    @property
    def passes(self) -> int:
        """How many passes over memory a call makes, once layers are fused."""
        return len(self._pipeline.plans)

    @property
    def plans(self) -> Sequence[Plan]:
        return self._pipeline.plans

    def prepare_cuda(self) -> Callable[[Any, int, int], None]:
        """The CUDA backend's kernel, which takes a stream and two addresses."""
        self.cuda_kernel = kernel = cuda_for(self._options).prepare(self._pipeline.plans)
        return kernel  # type: ignore[no-any-return]

    def run(self, tensor: Any, out: Any = None) -> Any:
        """Takes whatever the compiled `__call__` does not: lists, strided or device arrays, and other backends."""
        adapter = adapter_of(tensor)
        source = to_array(tensor, self.input.element.numpy) if adapter is HOST else tensor
        adapter.check_matches(source, self.input, "tensor")
        return self.run_with(adapter, source, out)

    def run_with(self, adapter: Adapter, source: Any, out: Any = None) -> Any:
        target = adapter.target_for(self.output, (source,), out)
        adapter.run_pad(self._kernels, source, target, self._options)
        return adapter.deliver(target, out)


class Graph:
    """Layers applied in order, each to the output of the one before."""

    def __init__(self, layers: Layers) -> None:
        if isinstance(layers, Layer | Mapping):
            raise InvalidRequest("layers is one layer, but must be a list of them", "layers")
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
