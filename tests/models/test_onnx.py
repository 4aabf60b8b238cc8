import numpy as np
import pytest

from padserve.errors import InvalidRequest, MalformedBody, TooLarge
from padserve.models import limits
from tests.models.running import check_gives_layer, only_operator, operators
from tests.support.needs import need_module

onnx = need_module("onnx")

from tests.models.onnx_cases import AMOUNTS, FROM_WIDTH, GOOD, PAD, PADS, STORED_PADS, TORCH_CHAIN, choose  # noqa: E402
from tests.models.onnx_files import build, function, ints, parse  # noqa: E402

WITH_FLAG = "(float[2,3] x, bool flag) => (float[?,?] y)"


@pytest.mark.parametrize("name", GOOD)
def test_good_file_gives_its_layer(name):
    check_gives_layer(*GOOD[name])


def test_whole_entry():
    assert only_operator(build(PADS + "t = Relu(x) [border] y = Pad(t, pads)", "(float[N,3] x) => (y)")) == {
        "op": "Pad",
        "name": "border",
        "input": {"dtype": "float32", "shape": [None, 3]},
        "output": {"dtype": "float32", "shape": [None, 6]},
        "layer": {"dialect": "onnx", "mode": "constant", "paddings": AMOUNTS, "pad_value": 0},
        "runtime_inputs": [],
    }


@pytest.mark.parametrize(
    "data",
    [
        build(TORCH_CHAIN + "a = Pad(x, pads) b = Transpose(a) y = Pad(b, pads)"),
        build("a = Pad <paddings = [1, 2, 0, 1]> (x) b = Transpose(a) y = Pad <paddings = [1, 2, 0, 1]> (b)", opset=1),
    ],
)
def test_shapes_carry_on_past_a_pad_that_onnx_cannot_size(data):
    second = operators(data)[1]
    assert (second["input"], second["output"]["shape"]) == ({"dtype": "float32", "shape": [6, 3]}, [7, 6])


def test_lengths_carry_on_past_a_reshape_with_an_open_batch():
    body = TORCH_CHAIN + ints("one", 1) + "a = Pad(x, pads) s = Shape(a) to = Concat <axis = 0> (s, one) "
    data = build(body + "b = Reshape(a, to) " + ints("p", *[0] * 6) + "y = Pad(b, p)", "(float[N,3] x) => (y)")
    assert operators(data)[1]["input"]["shape"] == [None, 6, 1]


def test_names_that_are_not_utf8_are_read():
    data = GOOD["function without its value"][0]
    assert only_operator(data.replace(b"Constant", b"Co\xd1stant"))["runtime_inputs"] == ["paddings"]
    assert only_operator(data.replace(b"\x01r", b"\x01\xd1"))["name"] == "\ufffd"


def test_what_an_unknown_operator_gives_is_left_open():
    operator = only_operator(build(PADS + "t = local.Mystery(x) y = Pad(t, pads)", "(float[2,3] x) => (y)"))
    assert operator["input"] == {"dtype": None, "shape": None}
    assert operator["layer"]["paddings"] == AMOUNTS


def test_a_pad_of_another_domain_is_no_pad():
    assert operators(build(PADS + "y = local.Pad(x, pads)")) == []


@pytest.mark.parametrize(
    ("body", "inputs", "expected"),
    [
        ("y = Pad(x, p, v, a)", "int64[2] p, float v, int64[1] a", ["paddings", "pad_value", "axes"]),
        (ints("p", 1, 1) + 'y = Pad(x, p, "", a)', "int64[1] a", ["axes"]),
        (PADS + 'y = Pad <mode = "edge"> (x, pads, v)', "float v", []),
        (PADS + "v = RandomUniform <shape = [1]> () y = Pad(x, pads, v)", "bool unused", ["pad_value"]),
        (FROM_WIDTH.replace("Shape(x)", "Shape(z)") + PAD, "float[2,W] z", ["paddings"]),
        (choose(ints("a", *AMOUNTS), ints("b", 0, 0, 0, 0), "pads", "int64[4]") + PAD, "bool flag", ["paddings"]),
        (choose(ints("a", *AMOUNTS), ints("b", *AMOUNTS), "pads", "int64[4]") + PAD, "bool flag", []),
    ],
)
def test_runtime_inputs_are_missing_from_the_layer(body, inputs, expected):
    operator = only_operator(build(body, f"(float[2,3] x, {inputs}) => (y)"))
    assert operator["runtime_inputs"] == expected
    assert not operator["layer"].keys() & set(expected)


def test_subgraphs_and_calls_come_in_file_order():
    body = PADS + "first = Pad(x, pads) " + choose("a = Pad(x, pads)", "b = local.F(first)", "z") + "y = local.F(x)"
    found = operators(build(body, WITH_FLAG, functions=function("F (t) => (r)", PADS + "r = Pad(t, pads)")))
    assert [(entry["name"], entry["input"]["shape"]) for entry in found] == [
        ("first", [2, 3]),
        ("a", [2, 3]),
        ("r", [3, 6]),
        ("r", [2, 3]),
    ]


def test_a_branch_for_another_rank_is_not_held_against_the_file():
    condition = ints("two", 2) + "s = Shape(x) rank = Shape(s) flag = Equal(rank, two) "
    found = operators(build(condition + choose(PADS + "a = Pad(x, pads)", ints("p", 1, 1) + "b = Pad(x, p)")))
    assert [entry["input"]["shape"] for entry in found] == [[2, 3], None]


@pytest.mark.parametrize("holder", ["initializer", "constant"])
def test_external_data_is_never_followed(holder, tmp_path):
    model = parse(PAD, initializers=STORED_PADS) if holder == "initializer" else parse(PADS + PAD)
    tensor = model.graph.initializer[0] if holder == "initializer" else model.graph.node[0].attribute[0].t
    tensor.ClearField("int64_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="pads.bin")
    (tmp_path / "pads.bin").write_bytes(np.array(AMOUNTS).tobytes())
    from padserve.models.onnx.pads import read_pads  # In this process, where the path would lead to the file.

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        assert read_pads(model.SerializeToString())[0]["runtime_inputs"] == ["paddings"]


def test_weights_still_shape_what_follows():
    model = parse(TORCH_CHAIN + "a = Pad(x, pads) b = MatMul(a, w) y = Pad(b, pads)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((6, 5000), np.float32), "w"))
    assert operators(model.SerializeToString())[1]["input"]["shape"] == [3, 5000]


def test_a_long_row_of_samples_does_not_exhaust_inference():
    data = build(ints("pads", 1, 1) + "t = Add(x, x) " + PAD, "(float[1000000000] x) => (y)")
    assert only_operator(data)["output"] == {"dtype": "float32", "shape": [1_000_000_002]}


def _short_buffer():
    model = parse("pads = Identity(stored) " + PAD)
    model.graph.initializer.add(name="stored", dims=[4], data_type=onnx.TensorProto.INT64, raw_data=bytes(24))
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (build("y = Pad(x)"), "number of inputs in opset 18 must be 2 to 4, not 1"),
        (build(PADS + PAD, opset=10), "number of inputs in opset 10 must be 1, not 2"),
        (build(PADS + 'y = Pad(x, pads, "", pads)', opset=13), "must be 2 to 3, not 4"),
        (build(PADS + "y, z = Pad(x, pads)"), "number of outputs must be 1, not 2"),
        (build("y = Pad(x)", opset=2), "pads attribute is missing"),
        (build(PAD), "input 1, 'pads', points nowhere"),
        (build(PADS + 'y = Pad(x, "", pads)'), "input 1, '', points nowhere"),
        (build(ints("pads", 1, 1) + PAD), "2 amounts, not 4 for an input of rank 2"),
        (build(ints("pads", 1, 1, 1) + "t = local.Mystery(x) y = Pad(t, pads)"), "do not suit"),
        (build(PADS + ints("a", 0) + 'y = Pad(x, pads, "", a)'), "4 amounts, not 2 for the 1 axes named"),
        (build(PADS + ints("a", 0, 2) + 'y = Pad(x, pads, "", a)'), "not all within a tensor of rank 2"),
        (build(PADS + ints("a", 1, -1) + 'y = Pad(x, pads, "", a)'), "an axis twice"),
        (build(PADS + "y = Pad(x, pads, v)", initializers="float[2] v = {1, 2}"), "one element, not 2"),
        (build(PAD, initializers="float[4] pads = {1, 1, 1, 1}"), "integer type, not float32"),
        (build(PADS + 'y = Pad <mode = "mirror"> (x, pads)'), "mode 'mirror'"),
        (_short_buffer(), r"paddings cannot be read.*too small.*int64 of shape \[4\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_operator_is_named_with_its_cause(data, cause):
    with pytest.raises(InvalidRequest, match=f"Pad 'y'.*{cause}"):
        operators(data)


def test_a_file_without_a_graph_is_malformed():
    with pytest.raises(MalformedBody, match="no graph"):
        operators(onnx.ModelProto(ir_version=8).SerializeToString())


_HUGE = ints("huge", 2**20, 2**20) + "seed = Constant <value = int64[1,1] {1}> () "
_DOUBLING = ints("c0", 1) + "".join(f"c{n + 1} = Concat <axis = 0> (c{n}, c{n}) " for n in range(50))


@pytest.mark.parametrize(
    "body",
    [
        _HUGE + "big = ConstantOfShape <value = int64[1] {1}> (huge)",
        _HUGE + "big = Expand(seed, huge)",
        _HUGE + "big = Tile(seed, huge)",
        "a = Constant <value = int64 {1}> () b = Constant <value = int64 {1099511627776}> () big = Range(a, b, a)",
        _DOUBLING + "big = Identity(c50)",
    ],
    ids=["ConstantOfShape", "Expand", "Tile", "Range", "Concat"],
)
def test_a_huge_constant_is_not_made(body):
    data = build(PADS + body + " m = ReduceMax(big) v = CastLike(m, x) y = Pad(x, pads, v)")
    assert only_operator(data)["runtime_inputs"] == ["pad_value"]


def test_a_chain_longer_than_the_stack_is_followed():
    chain = ints("p0", *AMOUNTS) + "".join(f"p{n + 1} = Neg(p{n}) " for n in range(1100))
    assert only_operator(build(chain + "y = Pad(x, p1100)"))["layer"]["paddings"] == AMOUNTS


def test_a_cycle_has_no_value():
    assert only_operator(build("pads = Neg(other) other = Neg(pads) " + PAD))["runtime_inputs"] == ["paddings"]


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(InvalidRequest, match="'F' calls itself"):
        operators(build("y = local.F(x)", functions=function("F (t) => (r)", "r = local.F(t)")))


def test_calls_that_multiply_are_counted_before_they_are_followed():
    doubling = [function(f"F{n} (t) => (r)", f"m = local.F{n + 1}(t) r = local.F{n + 1}(m)") for n in range(60)]
    with pytest.raises(TooLarge, match="nodes"):
        operators(build("y = local.F0(x)", functions=" ".join(doubling)))


def _field(tag, payload):
    """A length-delimited protobuf field, its length in five bytes."""
    length = bytes(len(payload) >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))
    return tag + length + payload


@pytest.mark.parametrize(("count", "limit"), [(limits.MAX_GRAPH_ITEMS + 1, "nodes"), (20_000_000, "MiB")])
def test_millions_of_empty_nodes_are_too_large(count, limit):
    with pytest.raises(TooLarge, match=limit):
        operators(build(PADS + PAD) + _field(b"\x3a", b"\x0a\x00" * count))
    assert len(operators(build(PADS + PAD))) == 1


def test_deep_nesting_is_malformed():
    graph = b""
    for _ in range(2000):
        graph = _field(b"\x0a", _field(b"\x2a", _field(b"\x32", graph)))
    with pytest.raises(MalformedBody, match="nested too deeply"):
        operators(_field(b"\x3a", graph))
