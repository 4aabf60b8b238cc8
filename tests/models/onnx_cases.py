"""Good ONNX files with one pad each, and the layer that each must give. `tests/peers` runs them in ONNX Runtime too."""

import math

import numpy as np
import onnx

from tests.models.onnx_files import build, function, ints, parse

AMOUNTS = [1, 2, 0, 1]
PADS = ints("pads", *AMOUNTS)
STORED_PADS = "int64[4] pads = {1, 2, 0, 1}"
PAD = "y = Pad(x, pads)"

TORCH_CHAIN = (
    ints("given", 2, 1, 1)
    + ints("four", 4)
    + ints("rows", -1, 2)
    + ints("minus_one", -1)
    + ints("far", -(2**63) + 1)
    + ints("zero", 0)
    + """count = Shape(given)
    missing = Sub(four, count)
    zeros = ConstantOfShape <value = int64[1] {0}> (missing)
    all = Concat <axis = 0> (given, zeros)
    pairs = Reshape(all, rows)
    flipped = Slice(pairs, minus_one, far, zero, minus_one)
    columns = Transpose <perm = [1, 0]> (flipped)
    flat = Reshape(columns, minus_one)
    pads = Cast <to = 7> (flat) """
)
"""What PyTorch's exporter makes of last-axis-first pairs."""

FROM_WIDTH = (
    ints("one", 1)
    + ints("five", 5)
    + ints("ends", 0, 1)
    + """shape = Shape(x)
    rest = Sub(five, shape)
    before = Gather(rest, one)
    pads = Concat <axis = 0> (one, before, ends) """
)


def _layer(value=0, **fields):
    return {"dialect": "onnx", "mode": "constant", "paddings": AMOUNTS, "pad_value": value} | fields


def _mode(mode):
    return {"dialect": "onnx", "mode": mode, "paddings": AMOUNTS}


def _typed(dtype, value):
    signature = f"({dtype}[2,3] x) => ({dtype}[?,?] y)"
    return build(PADS + "y = Pad(x, pads, v)", signature, initializers=f"{dtype} v = {{{value}}}")


def _unsorted():
    model = parse(TORCH_CHAIN + PAD)
    model.graph.node.reverse()
    return model.SerializeToString()


def _sparse():
    model = parse(PAD)
    values, indices = onnx.numpy_helper.from_array(np.array([1, 2, 1]), "pads"), np.array([0, 1, 3])
    tensor = onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(indices), [4])
    model.graph.sparse_initializer.append(tensor)
    return model.SerializeToString()


def choose(then, otherwise, result="y", kind="float[?,?]"):
    """An If on `flag`, whose branches compute `a` and `b`."""
    branches = f"then_branch = yes () => ({kind} a) {{ {then} }}, else_branch = no () => ({kind} b) {{ {otherwise} }}"
    return f"{result} = If <{branches}> (flag) "


_TRUE = "flag = Constant <value = bool {1}> () "
_LOOP = """trips = Constant <value = int64 {1}> ()
    y = Loop <body = step (int64 i, bool go, float[?,?] carried) => (bool again, float[?,?] next) {
        again = Identity(go)
        next = Pad(carried, pads)
    }> (trips, , x)"""

GOOD = {
    "opset 1": (build("y = Pad <paddings = [1, 2, 0, 1], value = 1.5> (x)", opset=1), _layer(1.5)),
    "opset 7": (build("y = Pad <pads = [1, 2, 0, 1], value = -2.0> (x)", opset=7), _layer(-2)),
    "opset 10": (build('y = Pad <pads = [1, 2, 0, 1], mode = "edge"> (x)', opset=10), _mode("edge")),
    **{f"opset {opset}": (build(PADS + PAD, opset=opset), _layer()) for opset in (11, 13, 18, 19, 21, 23)},
    **{m: (build(PADS + f'y = Pad <mode = "{m}"> (x, pads)', opset=19), _mode(m)) for m in ("reflect", "edge", "wrap")},
    "crop": (build(ints("pads", 0, -1, 1, 2) + PAD), _layer(paddings=[0, -1, 1, 2])),
    "axes after an empty name": (
        build(ints("pads", 2, 1) + 'y = Pad(x, pads, "", axes)', initializers="int64[1] axes = {-1}"),
        _layer(paddings=[2, 1], axes=[-1]),
    ),
    "initializer": (build(PAD, initializers=STORED_PADS), _layer()),
    "initializer that is an input": (
        build(PAD, "(float[2,3] x, int64[4] pads) => (float[?,?] y)", initializers=STORED_PADS),
        _layer(),
    ),
    "sparse initializer": (_sparse(), _layer()),
    "constant as attributes": (
        build("pads = Constant <value_ints = [1, 2, 0, 1]> () v = Constant <value_float = 3.0> () y = Pad(x, pads, v)"),
        _layer(3),
    ),
    "computed value": (
        build(
            PADS + "l = Log(z) v = Cast <to = 10> (l) y = Pad(x, pads, v)",
            "(float16[2,3] x) => (float16[?,?] y)",
            initializers="float z = {0}",
        ),
        _layer(-math.inf),
    ),
    "int64": (_typed("int64", 2**62 + 1), _layer(2**62 + 1)),
    "uint8": (_typed("uint8", 200), _layer(200)),
    "bool": (_typed("bool", 1), _layer(True)),
    "double": (_typed("double", 0.1), _layer(0.1)),
    "torch chain": (build(TORCH_CHAIN + PAD), _layer()),
    "torch chain, opset 11": (build(TORCH_CHAIN + PAD, opset=11), _layer()),
    "axes as attributes, opset 11": (
        build(
            ints("rest", 2, 0, 1)
            + "one = Constant <value = int64 {1}> () first = Unsqueeze <axes = [0]> (one) "
            + "pads = Concat <axis = 0> (first, rest) "
            + PAD,
            opset=11,
        ),
        _layer(),
    ),
    "unsorted nodes": (_unsorted(), _layer()),
    "integer division truncates": (
        build(ints("a", 3, 5, -1, 2) + ints("b", 2) + "pads = Div(a, b) " + PAD),
        _layer(),
    ),
    "from a static shape": (build(FROM_WIDTH + PAD), _layer()),
    "from a shape with an open batch": (build(FROM_WIDTH + PAD, "(float[N,3] x) => (float[?,?] y)"), _layer()),
    "inside an if": (build(_TRUE + TORCH_CHAIN + choose("a = Pad(x, pads)", "b = Identity(x)")), _layer()),
    "out of an if": (
        build(_TRUE + choose(ints("a", *AMOUNTS), ints("b", 9, 9, 9, 9), "pads", "int64[4]") + PAD),
        _layer(),
    ),
    "inside a loop": (build(TORCH_CHAIN + _LOOP), _layer()),
    "inside a function": (
        build(
            PADS + 'y = local.Border <how = "edge"> (x, pads)',
            functions=function("Border <how> (t, p, v) => (r)", "r = Pad <mode: string = @how> (t, p, v)"),
        ),
        _mode("edge"),
    ),
    "function without its value": (
        build(PADS + "y = local.Border(x, pads)", functions=function("Border (t, p, v) => (r)", "r = Pad(t, p, v)")),
        _layer(),
    ),
    "out of a function": (
        build("pads = local.Amounts(x) " + PAD, functions=function("Amounts (x) => (pads)", FROM_WIDTH)),
        _layer(),
    ),
}
