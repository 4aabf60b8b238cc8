"""Good TFLite files with one pad each, and the layer that each must give. `tests/peers` runs them in LiteRT too."""

import math

from tests.models.tflite_files import build, pad_graph

PAIRS = [[1, 0], [2, 1]]


def _layer(value=0, paddings=PAIRS):
    return {"dialect": "tflite", "mode": "constant", "paddings": paddings, "pad_value": value}


def _mirror(mode):
    return {"dialect": "tflite", "mode": mode, "paddings": PAIRS}


def _unary(kind, source, *arguments, options=None, **fields):
    def add(graph):
        return graph.apply(kind, [graph.constant(each) for each in (source, *arguments)], (2, 2), options, **fields)

    return add


def _strided(graph, source, begin, end, strides, shape, **masks):
    bounds = [graph.constant(each) for each in (begin, end, strides)]
    return graph.apply("STRIDED_SLICE", [source, *bounds], shape, "StridedSliceOptions", **masks)


def _from_width(graph):
    """[[1, 0], [5 - width, 1]], with a width of 3."""
    width = _strided(
        graph, graph.apply("SHAPE", [0], (2,), "ShapeOptions", OutType=2), [1], [2], [1], (), ShrinkAxisMask=1
    )
    before = graph.apply("SUB", [graph.constant(5), width], (), "SubOptions")
    row = graph.apply("PACK", [before, graph.constant(1)], (2,), "PackOptions", ValuesCount=2)
    return graph.apply("PACK", [graph.constant([1, 0]), row], (2, 2), "PackOptions", ValuesCount=2)


def _second_of(kind, inputs, options, **fields):
    def add(graph):
        outputs = [graph.tensor("int32", (2, 2)) for _ in range(2)]
        graph.operator(kind, [graph.constant(each) for each in inputs], outputs, options, **fields)
        return outputs[1]

    return add


def _dequantized(value, dtype, **quantization):
    return lambda graph: graph.apply("DEQUANTIZE", [graph.constant(value, dtype, **quantization)], (), dtype="float32")


def _quantized(graph):
    output = graph.tensor("int8", (), scale=0.5, zero_point=-3)
    graph.operator("QUANTIZE", [graph.constant(4.0, "float32")], [output])
    return output


_COMPUTED = {
    "add": _unary("ADD", [[0, -1], [1, 0]], 1, options="AddOptions"),
    "sub with relu": _unary("SUB", [[2, -5], [3, 2]], 1, options="SubOptions", FusedActivationFunction=1),
    "mul": _unary("MUL", [[-1, 0], [-2, -1]], -1, options="MulOptions"),
    "div truncates": _unary("DIV", [[3, -1], [5, 2]], 2, options="DivOptions"),
    "floor_div": _unary("FLOOR_DIV", [[-3, -1], [-5, -2]], -2),
    "floor_mod": _unary("FLOOR_MOD", [[-2, 3], [-1, 4]], 3),
    "maximum": _unary("MAXIMUM", [[1, -4], [2, 1]], 0),
    "neg": _unary("NEG", [[-1, 0], [-2, -1]]),
    "cast": lambda graph: graph.apply("CAST", [graph.constant([[1.5, 0.2], [2.9, 1]], "float32")], (2, 2)),
    "reshape": _unary("RESHAPE", [1, 0, 2, 1], [-1, 2]),
    "reshape by options": _unary("RESHAPE", [1, 0, 2, 1], options="ReshapeOptions", NewShape=[2, 2]),
    "squeeze": _unary("SQUEEZE", [PAIRS], options="SqueezeOptions", SqueezeDims=[0]),
    "transpose": _unary("TRANSPOSE", [[1, 2], [0, 1]], [1, 0]),
    "reverse": _unary("REVERSE_V2", PAIRS[::-1], [0]),
    "concatenation": _unary("CONCATENATION", [[1], [2]], [[0], [1]], options="ConcatenationOptions", Axis=1),
    "gather": _unary("GATHER", [[2, 1], [9, 9], [1, 0]], [2, 0], options="GatherOptions"),
    "slice": _unary("SLICE", [[9, 1, 0], [9, 2, 1]], [0, 1], [2, -1]),
    "strided slice": lambda graph: _strided(
        graph, graph.constant(PAIRS[::-1]), [0, 0], [0, 2], [-1, 1], (2, 2), BeginMask=1, EndMask=1
    ),
    "split": _second_of("SPLIT", [0, [[9, 9], [9, 9], *PAIRS]], "SplitOptions", NumSplits=2),
    "unpack": _second_of("UNPACK", [[[[9, 9], [9, 9]], PAIRS]], "UnpackOptions", Num=2),
}
_INT8 = {"dtype": "int8", "scale": 0.5, "zero_point": -3}
_VALUES = {"float32": -math.inf, "float16": 1.5, "int8": -7, "uint8": 200, "int16": -300, "int32": 7, "bool": True}

GOOD = {
    "pad": (build(pad_graph()), _layer()),
    "quantized": (build(pad_graph(**_INT8)), _layer(-3)),
    "quantized uint8": (build(pad_graph(dtype="uint8", scale=0.1, zero_point=128)), _layer(128)),
    "int8 with no quantization": (build(pad_graph(dtype="int8")), _layer()),
    "per channel": (
        build(pad_graph(dtype="int8", paddings=[[1, 2], [0, 0]], scale=[1, 2, 4], zero_point=[0] * 3, axis=1)),
        _layer(0, [[1, 2], [0, 0]]),
    ),
    "buffers outside": (build(pad_graph("PADV2", value=2.5), outside=True), _layer(2.5)),
    "only the older opcode": (build(pad_graph(), code_fields=["DeprecatedBuiltinCode"]), _layer()),
    "only the newer opcode": (build(pad_graph(), code_fields=["BuiltinCode"]), _layer()),
    "reflect": (build(pad_graph("MIRROR_PAD", mode=0)), _mirror("reflect")),
    "symmetric": (build(pad_graph("MIRROR_PAD", mode=1, **_INT8)), _mirror("symmetric")),
    "padv2 stores its constant": (build(pad_graph("PADV2", value=[9], **_INT8)), _layer(9)),
    "padv2 int64": (build(pad_graph("PADV2", "int64", value=2**62 + 1)), _layer(2**62 + 1)),
    "padv2 behind float16": (build(pad_graph("PADV2", value=_dequantized(1.5, "float16"))), _layer(1.5)),
    "padv2 behind int8": (build(pad_graph("PADV2", value=_dequantized(7, **_INT8))), _layer(5.0)),
    "padv2 behind quantize": (build(pad_graph("PADV2", value=_quantized, **_INT8)), _layer(5)),
    "from a static shape": (build(pad_graph(paddings=_from_width)), _layer()),
    "from a shape with an open batch": (build(pad_graph(paddings=_from_width, signature=[-1, 3])), _layer()),
    "fill": (build(pad_graph(paddings=_unary("FILL", [2, 2], 1))), _layer(0, [[1, 1], [1, 1]])),
    "tile": (build(pad_graph(paddings=_unary("TILE", [[1, 2]], [2, 1]))), _layer(0, [[1, 2], [1, 2]])),
    "broadcast": (build(pad_graph(paddings=_unary("BROADCAST_TO", [1, 2], [2, 2]))), _layer(0, [[1, 2], [1, 2]])),
    **{f"{t} paddings": (build(pad_graph(amounts_dtype=t)), _layer()) for t in ("int8", "int16", "int64")},
    **{f"padv2 {t}": (build(pad_graph("PADV2", t, value=value)), _layer(value)) for t, value in _VALUES.items()},
    **{name: (build(pad_graph(paddings=compute)), _layer()) for name, compute in _COMPUTED.items()},
}
