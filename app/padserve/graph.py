"""Layers planned once and run many times, after Arm Compute Library's graph API."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidationError

from padserve import _native
from padserve.arrays import allocate, check_matches, check_out, is_on_device, to_array, to_quantization
from padserve.backends.base import Kernel
from padserve.backends.host import BackendChoice, this_host
from padserve.core.descriptor import Descriptor, TensorSpec, describe
from padserve.core.dtypes import Array
from padserve.core.layer import Layer
from padserve.core.pipeline import Pipeline, plan_layers
from padserve.core.schema import Schema, to_refusal
from padserve.errors import BackendFailed, InvalidRequest, TooLarge


class PadLayer(Layer):
    """One pad operation. Takes `paddings` or `fit`, `axes`, `dialect`, `mode`, and one of `pad_value`,
    `real_pad_value` and `channel_values`."""

    null_refused = frozenset()

    def __init__(self, paddings: Any = None, **fields: Any) -> None:
        try:
            super().__init__(paddings=paddings, **fields)
        except ValidationError as error:
            raise to_refusal(error) from None


class Placement(Schema):
    """Where a call in process runs."""

    backend: BackendChoice = "auto"
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None


class ConfiguredGraph(_native.Runner):
    """Call it as `run(x)` or `run(x, out=y)`, from any number of threads."""

    def __init__(self, pipeline: Pipeline, placement: Placement, specialise: bool) -> None:
        self._pipeline, self._placement, self._specialise = pipeline, placement, specialise
        self._on_device: Callable[[Any, Any], Any] | None = None
        self._use(placement)

    @property
    def input(self) -> Descriptor:
        return self._pipeline.input

    @property
    def output(self) -> Descriptor:
        return self._pipeline.output

    @property
    def paddings(self) -> list[list[int]]:
        """For each axis, `[before, after]` summed over the layers."""
        return self._pipeline.paddings

    @property
    def passes(self) -> int:
        """Over memory, once layers are fused."""
        return len(self._pipeline.plans)

    def run(self, tensor: Any, out: Any = None) -> Any:
        """The general call. Arrays that are just as configured never get here."""
        if is_on_device(tensor):
            return self._run_on_device(tensor, out)
        source = to_array(tensor, self.input.element.numpy)
        check_matches(source, self.input, "tensor")
        if out is not None:
            check_out(out, self.output)
        is_direct = out is not None and out.flags.c_contiguous and not np.may_share_memory(source, out)
        result = out if is_direct else allocate(self.output)
        self._run_on_host(source, result)
        if out is None or is_direct:
            return result
        out[...] = result
        return out

    def _use(self, placement: Placement) -> None:
        backend = this_host().choose(placement.backend, self.output.nbytes, placement.threads)
        self.backend, self.device = backend.name, backend.device
        self._kernel: Kernel = backend.prepare(self._pipeline.plans, self._specialise)
        if isinstance(self._kernel, _native.Kernel):
            self._attach(self._kernel, self.input.element.numpy)

    def _run_on_host(self, source: Array, out: Array) -> None:
        try:
            self._kernel(source, out)
        except (BackendFailed, TooLarge):
            if self._placement.backend != "auto":
                raise
            self._use(Placement(backend="cpu", threads=self._placement.threads))
            self._kernel(source, out)

    def _run_on_device(self, tensor: Any, out: Any) -> Any:
        if self._placement.backend not in ("auto", "opencl"):
            raise InvalidRequest(f"a pyopencl array needs backend opencl, not {self._placement.backend}", "backend")
        check_matches(tensor, self.input, "tensor")
        if out is not None:
            if not is_on_device(out):
                raise InvalidRequest("out must be a pyopencl array, as the tensor is", "out")
            check_matches(out, self.output, "out")
        if self._on_device is None:
            from padserve.backends.opencl import prepare_on_device

            self._on_device = prepare_on_device(self._pipeline.plans, self.output.shape, self._specialise)
        return self._on_device(tensor, out)


class Graph:
    """Layers applied in order, each to the output of the one before."""

    def __init__(self, layers: Iterable[Layer | Mapping[str, Any]]) -> None:
        self.layers: Sequence[Layer] = tuple(_to_layer(layer, index) for index, layer in enumerate(layers))
        if not self.layers:
            raise InvalidRequest("layers is empty; a graph needs at least one", "layers")

    def plan(self, shape: Sequence[int], dtype: Any, quantization: Any = None) -> Pipeline:
        """Forward a descriptor through the layers, with no data and no backend."""
        spec = TensorSpec.parse({"shape": shape})
        tensor = describe(dtype, spec.shape or (), to_quantization(quantization))
        return plan_layers(self.layers, tensor, listed=len(self.layers) > 1)

    def configure(
        self,
        shape: Sequence[int],
        dtype: Any,
        quantization: Any = None,
        backend: str = "auto",
        threads: int | None = None,
    ) -> ConfiguredGraph:
        """Validate and plan once. `threads` defaults to PADSERVE_THREADS, else the CPUs on offer."""
        placement = Placement.parse({"backend": backend, "threads": threads})
        return ConfiguredGraph(self.plan(shape, dtype, quantization), placement, specialise=True)


def _to_layer(layer: Any, index: int) -> Layer:
    try:
        return Layer.parse(layer)
    except InvalidRequest as error:
        raise error.within(f"layers.{index}") from None
