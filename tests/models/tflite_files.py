"""Builds small TFLite files, good and broken, with the schema's own builder functions."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import tflite

from padserve.core.dtypes import DTYPES

_NEWER_TYPES = {"float8_e4m3fn": 21, "float8_e5m2": 22}
_OUTSIDE_START = 4096


@dataclass
class Graph:
    """A subgraph. Methods give the new tensor's index."""

    tensors: list = field(default_factory=list)
    operators: list = field(default_factory=list)
    inputs: list = field(default_factory=list)

    def tensor(self, dtype, shape, **details):
        """Details: data, buffer, name, signature, has_rank, scale, zero_point, axis."""
        self.tensors.append({"dtype": dtype, "shape": shape, "name": f"t{len(self.tensors)}", **details})
        return len(self.tensors) - 1

    def input(self, dtype, shape, **details):
        self.inputs.append(self.tensor(dtype, shape, **details))
        return self.inputs[-1]

    def constant(self, value, dtype="int32", **details):
        array = np.array(value, DTYPES[dtype].numpy if dtype in DTYPES else dtype)
        return self.tensor(dtype, array.shape, **{"data": array.tobytes(), **details})

    def operator(self, kind, inputs, outputs, options=None, **fields):
        """`options` names the options table, and `fields` fill it."""
        self.operators.append((kind, inputs, outputs, options, fields))

    def apply(self, kind, inputs, shape, options=None, dtype="int32", **fields):
        output = self.tensor(dtype, shape)
        self.operator(kind, inputs, [output], options, **fields)
        return output


def pad_graph(kind="PAD", dtype="float32", shape=(2, 3), paddings=((1, 0), (2, 1)), value=None, **details):
    """One pad. `paddings` and `value` may be functions that add their tensor to the graph; the input is tensor 0."""
    graph, mode, amounts_dtype = Graph(), details.pop("mode", 0), details.pop("amounts_dtype", "int32")
    inputs = [graph.input(dtype, shape, **details)]
    inputs.append(paddings(graph) if callable(paddings) else graph.constant(paddings, amounts_dtype))
    if value is not None:
        quantization = {key: details[key] for key in ("scale", "zero_point") if key in details}
        inputs.append(value(graph) if callable(value) else graph.constant(value, dtype, **quantization))
    details.pop("signature", None)
    output = graph.tensor(dtype, (), **details | {"name": "padded"})
    graph.operator(kind, inputs, [output], *(["MirrorPadOptions"] if kind == "MIRROR_PAD" else []), Mode=mode)
    return graph


def build(*graphs, outside=False, code_fields=("DeprecatedBuiltinCode", "BuiltinCode"), repeat=1):
    """`outside` puts the buffers after the flatbuffer. `repeat` lists each operator's one table that often."""
    builder = flatbuffers.Builder()
    tail = bytearray()

    def table(name, **fields):
        getattr(tflite, f"{name}Start")(builder)
        for key, value in fields.items():
            if value is not None:
                getattr(tflite, f"{name}Add{key}")(builder, value)
        return getattr(tflite, f"{name}End")(builder)

    def vector(values, dtype="int32"):
        return None if values is None else builder.CreateNumpyVector(np.array(values, dtype).reshape(-1))

    def tables(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def buffer(data):
        if outside:
            place = table("Buffer", Offset=_OUTSIDE_START + len(tail), Size=len(data))
            tail.extend(data + bytes(-len(data) % 16))
        else:
            builder.Prep(16, len(data))
            place = table("Buffer", Data=builder.CreateByteVector(data))
        buffers.append(place)
        return len(buffers) - 1

    def tensor(dtype, shape, name, data=None, signature=None, has_rank=False, **details):
        quantization = "scale" in details and table(
            "QuantizationParameters",
            Scale=vector(details["scale"], "float32"),
            ZeroPoint=vector(details.get("zero_point"), "int64"),
            QuantizedDimension=details.get("axis"),
        )
        return table(
            "Tensor",
            Buffer=details.get("buffer") if data is None else buffer(data),
            Name=builder.CreateString(name),
            Shape=vector(shape),
            ShapeSignature=vector(signature),
            Type=_NEWER_TYPES.get(dtype) or getattr(tflite.TensorType, dtype.upper()),
            HasRank=has_rank,
            Quantization=quantization or None,
        )

    def operator(kind, inputs, outputs, options, fields):
        fields = {key: vector(value) if isinstance(value, list) else value for key, value in fields.items()}
        return table(
            "Operator",
            OpcodeIndex=kinds.index(kind) if isinstance(kind, str) else kind,
            Inputs=vector(inputs),
            Outputs=vector(outputs),
            BuiltinOptionsType=options and getattr(tflite.BuiltinOptions, options),
            BuiltinOptions=options and table(options, **fields),
        )

    def code(kind):
        number = getattr(tflite.BuiltinOperator, kind)
        codes = {"DeprecatedBuiltinCode": min(number, 127), "BuiltinCode": number}
        version = 2 if kind == "BROADCAST_TO" else 1  # LiteRT has no version 1 of it.
        return table("OperatorCode", Version=version, **{key: codes[key] for key in code_fields})

    buffers = [table("Buffer")]
    kinds = sorted({kind for graph in graphs for kind, *_ in graph.operators if isinstance(kind, str)})
    subgraphs = [
        table(
            "SubGraph",
            Tensors=tables([tensor(**details) for details in graph.tensors]),
            Operators=tables([operator(*entry) for entry in graph.operators] * repeat),
            Inputs=vector(graph.inputs),
            Outputs=vector(graph.operators[-1][2] if graph.operators else []),
        )
        for graph in graphs
    ]
    codes = tables([code(kind) for kind in kinds])
    builder.Finish(
        table("Model", Version=3, OperatorCodes=codes, Subgraphs=tables(subgraphs), Buffers=tables(buffers)), b"TFL3"
    )
    flatbuffer = bytes(builder.Output())
    return flatbuffer.ljust(_OUTSIDE_START, b"\0") + tail if outside else flatbuffer
