"""The other libraries' pads on one thread, each set up once and given its best case.

A peer gives (call, result): `call` is what is timed, and `result()` is its output as an array. It gives None for a
workload that it cannot run. Inputs are already where the library wants them, and outputs are reused where it allows.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import cv2
import flatbuffers
import numpy as np
import onnxruntime
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import helper, numpy_helper
from timing import Workload, numpy_pad

Contestant = tuple[Callable[[], Any], Callable[[], np.ndarray]] | None
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def prepare_process() -> None:
    """One thread each; and malloc keeps its pages, so that peers that must allocate pay no page faults for it."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    onnxruntime.set_default_logger_severity(4)
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    libc.mallopt(_M_MMAP_MAX, 0)


def with_numpy(x: np.ndarray, w: Workload, out: np.ndarray) -> Contestant:
    return lambda: numpy_pad(x, w), lambda: numpy_pad(x, w)


def with_torch(x: np.ndarray, w: Workload, out: np.ndarray) -> Contestant:
    mode = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}.get(w["mode"])
    pairs, tensor = w["paddings"], torch.from_numpy(x)
    channels_last = mode != "constant" and x.ndim == 4 and pairs[-1] == [0, 0]
    if channels_last:
        pairs, tensor = pairs[:-1], tensor.permute(0, 3, 1, 2)
    first = next(axis for axis, pair in enumerate(pairs) if pair != [0, 0])
    flat = [amount for pair in pairs[first:][::-1] for amount in pair]
    value = w["pad_value"] if mode == "constant" else None

    def call() -> torch.Tensor:
        return torch._C._nn.pad(tensor, flat, mode, value)

    return mode and (call, lambda: (call().permute(0, 2, 3, 1) if channels_last else call()).numpy())


def with_onnx_runtime(x: np.ndarray, w: Workload, out: np.ndarray) -> Contestant:
    if w["mode"] == "symmetric":
        return None
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    constants = [
        numpy_helper.from_array(np.array(w["paddings"], np.int64).T.reshape(-1), "pads"),
        numpy_helper.from_array(np.array(w["pad_value"], x.dtype), "value"),
    ]
    node = helper.make_node("Pad", ["x", "pads", "value"], ["y"], mode=w["mode"])
    ends = [[helper.make_tensor_value_info(name, kind, array.shape)] for name, array in (("x", x), ("y", out))]
    graph = helper.make_graph([node], "pad", *ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, x.dtype, out.shape, out.ctypes.data)
    return lambda: session.run_with_iobinding(binding), lambda: out


def _tflite_model(x: np.ndarray, w: Workload, out: np.ndarray) -> bytes:
    """XNNPACK takes PAD alone, so a constant border is a quantized tensor's zero point where it can be."""
    is_quantized = x.dtype in (np.int8, np.uint8)
    constants = [np.array(w["paddings"], np.int32)]
    operator = schema.OperatorT()
    if w["mode"] != "constant":
        code = schema.BuiltinOperator.MIRROR_PAD
        operator.builtinOptionsType = schema.BuiltinOptions.MirrorPadOptions
        operator.builtinOptions = schema.MirrorPadOptionsT(getattr(schema.MirrorPadMode, w["mode"].upper()))
    elif is_quantized or w["pad_value"] == 0:
        code = schema.BuiltinOperator.PAD
    else:
        code = schema.BuiltinOperator.PADV2
        constants.append(np.array([w["pad_value"]], x.dtype))
    model, graph = schema.ModelT(version=3, buffers=[schema.BufferT()]), schema.SubGraphT(tensors=[])
    for index, array in enumerate([x, out, *constants]):
        tensor = schema.TensorT(shape=list(array.shape), type=getattr(schema.TensorType, array.dtype.name.upper()))
        if index >= 2:
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        elif is_quantized:
            tensor.quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[w["pad_value"]])
        graph.tensors.append(tensor)
    operator.inputs, operator.outputs = [0, *range(2, len(graph.tensors))], [1]
    graph.inputs, graph.outputs, graph.operators = [0], [1], [operator]
    model.subgraphs, model.operatorCodes = [graph], [schema.OperatorCodeT(code, builtinCode=code)]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _with_litert(resolver: OpResolverType) -> Callable[[np.ndarray, Workload, np.ndarray], Contestant]:
    def set_up(x: np.ndarray, w: Workload, out: np.ndarray) -> Contestant:
        if w["mode"] in ("edge", "wrap"):
            return None
        model = _tflite_model(x, w, out)
        interpreter = Interpreter(model_content=model, num_threads=1, experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, x)
        return interpreter._interpreter.Invoke, lambda: interpreter.get_tensor(1)

    return set_up


def with_opencv(x: np.ndarray, w: Workload, out: np.ndarray) -> Contestant:
    """Wherever the pad can be seen as one of rows and columns, or as planes of them that are worth a call each."""
    borders = {"edge": "REPLICATE", "reflect": "REFLECT_101", "symmetric": "REFLECT"}
    border = getattr(cv2, "BORDER_" + borders.get(w["mode"], w["mode"].upper()))
    padded = [axis for axis, pair in enumerate(w["paddings"]) if pair != [0, 0]]
    if len(padded) == 1 and padded[0] < x.ndim - 2:
        padded.append(padded[0] + 1)  # whole rows
    last = padded[-1]
    if padded not in ([last], [last - 1, last]):
        return None
    rows = w["paddings"][last - 1] if len(padded) == 2 else [0, 0]
    amounts, value = [*rows, *w["paddings"][last]], [w["pad_value"]] * 4

    def planes(array: np.ndarray) -> np.ndarray:
        height = array.shape[last - 1] if len(padded) == 2 else int(np.prod(array.shape[:last]))
        return array.reshape(-1, height, array.shape[last], int(np.prod(array.shape[last + 1 :])))

    pairs = list(zip(planes(x), planes(out), strict=True))

    def call() -> None:
        for source, target in pairs:
            cv2.copyMakeBorder(source, *amounts, border, target, value)

    return call, lambda: out


PEERS = {
    "NumPy": with_numpy,
    "PyTorch": with_torch,
    "ONNX Runtime": with_onnx_runtime,
    "LiteRT": _with_litert(OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES),
    "XNNPACK": _with_litert(OpResolverType.AUTO),
    "OpenCV": with_opencv,
}
