import pytest

from padserve.errors import InvalidRequest, MalformedBody, TooLarge
from padserve.models import limits
from tests.models.running import check_gives_layer, only_operator, operators
from tests.models.tflite_cases import GOOD, PAIRS
from tests.models.tflite_files import Graph, build, pad_graph


@pytest.mark.parametrize("name", GOOD)
def test_good_file_gives_its_layer(name):
    check_gives_layer(*GOOD[name])


def test_whole_entry():
    quantization = {"scale": 0.5, "zero_point": -3}
    assert only_operator(build(pad_graph(dtype="int8", signature=[-1, 3], **quantization))) == {
        "op": "PAD",
        "name": "padded",
        "input": {"dtype": "int8", "shape": [None, 3], "quantization": quantization},
        "output": {"dtype": "int8", "shape": [None, 6], "quantization": quantization},
        "layer": {"dialect": "tflite", "mode": "constant", "paddings": PAIRS, "pad_value": -3},
        "runtime_inputs": [],
    }


def test_pad_takes_the_zero_point_of_its_output():
    graph = pad_graph(dtype="uint8", scale=1, zero_point=3)
    graph.tensors[-1]["zero_point"] = 9
    assert only_operator(build(graph))["layer"]["pad_value"] == 9


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"scale": [1, 2], "zero_point": [4, 4]}, {"scale": [1, 2], "zero_point": 4, "axis": 0}),
        ({"scale": [1, 2], "zero_point": [4, 5]}, {"scale": [1, 2], "zero_point": [4, 5], "axis": 0}),
        ({"scale": 2, "axis": 1}, {"scale": 2, "zero_point": 0}),
        ({"scale": [], "zero_point": []}, None),
        ({"scale": 0, "zero_point": 0}, None),
        ({"scale": 1, "zero_point": 0, "dtype": "float32"}, None),
    ],
)
def test_quantization(details, expected):
    operator = only_operator(build(pad_graph(**{"dtype": "int8"} | details)))
    assert operator["input"].get("quantization") == expected


@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "float8_e4m3fn", "float8_e5m2", "uint16", "uint32", "uint64"])
def test_padv2_of_the_rarer_types(dtype):
    operator = only_operator(build(pad_graph("PADV2", dtype, value=3)))
    assert (operator["input"]["dtype"], operator["layer"]["pad_value"]) == (dtype, 3)


def test_a_type_that_cannot_be_padded_is_still_listed():
    operator = only_operator(build(pad_graph("PADV2", "string", value=lambda graph: graph.input("string", ()))))
    assert (operator["input"]["dtype"], operator["layer"]["paddings"]) == ("string", PAIRS)
    assert "pad_value" not in operator["layer"]


def test_a_complex_value_is_a_pair():
    assert only_operator(build(pad_graph("PADV2", "complex64", value=2 + 1j)))["layer"]["pad_value"] == [2, 1]


def test_an_empty_shape_is_a_scalar_or_an_unknown_rank():
    assert only_operator(build(pad_graph(shape=())))["input"]["shape"] is None
    scalar = pad_graph(shape=(), paddings=lambda graph: graph.tensor("int32", (0, 2)))
    assert only_operator(build(scalar))["output"]["shape"] == []


def test_runtime_inputs_are_missing_from_the_layer():
    graph = pad_graph(
        "PADV2", paddings=lambda graph: graph.input("int32", (2, 2)), value=lambda graph: graph.input("float32", ())
    )
    operator = only_operator(build(graph))
    assert operator["runtime_inputs"] == ["paddings", "pad_value"]
    assert operator["layer"] == {"dialect": "tflite", "mode": "constant"}
    assert operator["output"]["shape"] == [None, None]


def test_an_open_length_is_not_taken_for_its_placeholder():
    def from_shape(graph):
        shape = graph.apply("SHAPE", [0], (2,))
        return graph.apply("PACK", [shape, shape], (2, 2))

    assert only_operator(build(pad_graph(paddings=from_shape)))["layer"]["paddings"] == [[2, 3], [2, 3]]
    assert only_operator(build(pad_graph(paddings=from_shape, signature=[-1, 3])))["runtime_inputs"] == ["paddings"]


def test_subgraphs_come_in_file_order():
    data = build(pad_graph("MIRROR_PAD"), Graph(), pad_graph("PADV2", value=1), pad_graph())
    assert [operator["op"] for operator in operators(data)] == ["MIRROR_PAD", "PADV2", "PAD"]


def _rewired(inputs=(0, 1), outputs=(2,), kind="PAD"):
    graph = pad_graph()
    graph.operators[0] = (kind, inputs, outputs, None, {})
    return graph


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (_rewired(inputs=[0]), "PAD 'padded'.*number of inputs must be 2, not 1"),
        (_rewired(kind="PADV2"), "PADV2 'padded'.*number of inputs must be 3, not 2"),
        (_rewired(outputs=[]), r"PAD '' \(operator 0 of subgraph 0\).*number of outputs must be 1, not 0"),
        (_rewired(outputs=[2, 2]), "number of outputs must be 1, not 2"),
        (_rewired(inputs=[0, 7]), "PAD 'padded'.*tensor index 7 points nowhere"),
        (_rewired(inputs=[-1, 1]), "tensor index -1 points nowhere"),
        (_rewired(outputs=[3]), "tensor index 3 points nowhere"),
        (_rewired(kind=5), "operator 0 of subgraph 0: operator code index 5 points nowhere"),
        (pad_graph(paddings=lambda g: g.tensor("int32", (2, 2), buffer=9)), "buffer index 9 points nowhere"),
        (pad_graph(paddings=lambda g: g.constant(PAIRS, data=bytes(12))), "PAD 'padded'.*too small.*12 bytes.*16"),
        (pad_graph(data=bytes(4)), "buffer of tensor 0 is too small"),
        (pad_graph("PADV2", value=[1, 2]), "PADV2 'padded'.*one element, not 2"),
        (pad_graph("PADV2", "uint8", value=lambda g: g.constant(300)), "300 does not fit uint8"),
        (pad_graph(paddings=[[1, 1]]), "PAD 'padded'.*2 amounts, not 4 for an input of rank 2"),
        (pad_graph(paddings=lambda g: g.input("int32", (3, 2))), "6 amounts, not 4"),
        (pad_graph(paddings=[[1, 1, 1], [1, 1, 1]]), r"shape \[rank, 2\], not \[2, 3\]"),
        (pad_graph(paddings=[[-1, 0], [0, 0]]), "negative"),
        (pad_graph(amounts_dtype="float32"), "integer type, not float32"),
        (pad_graph("MIRROR_PAD", mode=2), "MIRROR_PAD 'padded'.*mode 2"),
        (pad_graph(dtype="int8", scale=1, zero_point=200), "zero_point 200 does not fit int8"),
        (pad_graph(dtype="int8", scale=[1, 2], axis=1), "2 scales, but axis 1 has length 3"),
    ],
)
def test_broken_operator_is_named_with_its_cause(graph, cause):
    with pytest.raises(InvalidRequest, match=cause):
        operators(build(graph))


def test_a_file_without_a_graph_is_malformed():
    with pytest.raises(MalformedBody, match="no graph"):
        operators(build())


@pytest.mark.parametrize("outside", [False, True])
def test_a_cut_through_weights_that_no_pad_reads_is_noticed(outside):
    weights = Graph()
    weights.constant(range(64))
    graphs = (pad_graph(), weights) if outside else (weights, pad_graph())
    with pytest.raises(MalformedBody, match="cut short"):
        operators(build(*graphs, outside=outside)[:-40])


@pytest.mark.parametrize(
    ("graph", "repeat", "things"),
    [
        (pad_graph(), limits.MAX_PAD_OPERATORS + 1, "pad operators"),
        (_rewired(kind="ADD"), limits.MAX_GRAPH_ITEMS + 1, "250,000 operators"),
        (pad_graph(dtype="int8", shape=(2, 50_000), scale=[1] * 50_000, axis=1), 11, "scales"),
    ],
)
def test_shared_tables_count_at_each_use(graph, repeat, things):
    with pytest.raises(TooLarge, match=things):
        operators(build(graph, repeat=repeat))


@pytest.mark.parametrize(
    ("kind", "inputs"),
    [
        ("FILL", [[2**20, 2**20], 1]),
        ("BROADCAST_TO", [1, [2**20, 2**20]]),
        ("TILE", [[[1]], [2**20, 2**20]]),
        ("PAD", [[[1]], [[0, 2**20], [0, 2**20]]]),
    ],
)
def test_a_huge_constant_is_not_made(kind, inputs):
    graph = pad_graph(paddings=lambda graph: graph.apply(kind, [graph.constant(each) for each in inputs], (2, 2)))
    assert operators(build(graph))[-1]["runtime_inputs"] == ["paddings"]


def test_a_chain_longer_than_the_stack_is_followed():
    def chain(graph):
        tensor = graph.constant(PAIRS)
        for _ in range(1100):
            tensor = graph.apply("NEG", [tensor], (2, 2))
        return tensor

    assert only_operator(build(pad_graph(paddings=chain)))["layer"]["paddings"] == PAIRS


def test_a_cycle_has_no_value():
    graph = pad_graph(paddings=lambda graph: graph.apply("NEG", [len(graph.tensors)], (2, 2)))
    assert only_operator(build(graph))["runtime_inputs"] == ["paddings"]
