"""The short cuts that new shapes, new amounts and Python's lists take give what the long way does, refusals too."""

from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import padserve
from padserve import PadError, PadLayer, _native
from padserve.core.dtypes import DTYPES
from padserve.core.numbers import store_numbers
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import PLACEHOLDER, BytesPayload
from padserve.service import pad_jobs
from padserve.service.service import KnownRequests

AMOUNT = st.one_of(st.integers(-2, 5), st.integers(0, 3), st.sampled_from([True, 1.0, 1.5, "2", None, 2**57, 2**70]))
PADDINGS = st.one_of(
    st.lists(st.lists(st.integers(0, 4), min_size=2, max_size=2), min_size=1, max_size=3),
    st.lists(st.lists(AMOUNT, min_size=1, max_size=3), max_size=3),
    st.lists(AMOUNT, max_size=4),
    st.integers(-1, 3),
)
FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "mode": st.sampled_from(["reflect", "wrap"]),
        "dialect": st.sampled_from(["tflite", "torch", "xla"]),
        "channel_values": st.just([7, 9]),
    },
)
SHAPE = st.lists(st.integers(0, 3), min_size=1, max_size=3)


def outcome(call):
    try:
        return call()
    except PadError as error:
        return error.to_json()


@settings(max_examples=400)
@given(SHAPE, PADDINGS, FIELDS)
def test_amounts_checked_by_the_planner_fare_as_those_of_a_validated_layer(shape, paddings, fields):
    x = np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)
    whole = outcome(lambda: padserve.Graph([PadLayer(paddings, **fields)]).configure(shape, "uint8")(x))
    np.testing.assert_equal(outcome(lambda: padserve.pad(x, paddings, **fields)), whole)


def test_a_list_of_amounts_may_be_changed_after_the_call():
    amounts = [[1, 2]]
    padserve.pad(np.ones(41), amounts)
    amounts[0][0] = 9
    assert padserve.pad(np.ones(41), [[1, 2]], return_paddings=True)[1] == [[1, 2]]


@settings(max_examples=400)
@given(
    st.one_of(SHAPE, st.lists(st.sampled_from([-1, 2, 2.0, True, 2**62]), max_size=2)),
    st.integers(0, 12),
    PADDINGS,
    FIELDS,
    st.sampled_from([None, {"scale": 1, "zero_point": 3}, {"scale": [1, 2], "axis": 1}]),
)
def test_a_request_of_a_known_kind_fares_as_the_first_of_its_kind(shape, count, paddings, fields, quantization):
    service = SimpleNamespace(check_output=lambda tensor, what: None, known=KnownRequests())

    def plan(shape, count, paddings):
        data = BytesPayload(memoryview(bytes(count)))
        tensor = {"dtype": "uint8", "shape": shape, "quantization": quantization, "data": data}
        return pad_jobs.read_pad(service, {"tensor": tensor, "paddings": paddings, **fields})[0].pipeline

    for size in {count, abs(int(np.prod(shape, dtype=object))) % 100}:
        service.known.clear()
        first = outcome(lambda size=size: plan(shape, size, paddings))
        service.known.clear()
        plan([2, 2], 4, {"torch": [0, 0], "xla": [[0, 0, 0]] * 2}.get(fields.get("dialect"), [[0, 0]] * 2))
        assert len(service.known) == 1
        assert outcome(lambda size=size: plan(shape, size, paddings)) == first


@pytest.mark.parametrize(
    "document",
    [
        {"tensor": {"data": b"abc", "shape": [3]}, "paddings": [[1, 2]]},
        {"mode": "\0", "tensor": {"data": bytes(300)}},
        {"data": b"abc", "tensor": {"data": PLACEHOLDER[:-1]}},
        {"data": b"abc", "tensor": {"data": b"defg"}},
        {"tensor": {"dtype": b"\xa4data\xc4\x01", "data": b"xy"}},
        {"tensor": {"dtype": b"ab", "data": b"xy"}},
        {"tensor": {"data": b"\xc4\x02", "dtype": "uint8"}},
    ],
)
def test_msgpack_is_read_alike_whole_and_split(document):
    def plain(value):
        if isinstance(value, BytesPayload):
            return value.view.tobytes()
        return {key: plain(each) for key, each in value.items()} if isinstance(value, dict) else value

    body = memoryview(msgpack.packb(document))
    assert plain(MSGPACK.decode(body)) == document
    envelope, data = MSGPACK.split_data(body)
    if envelope:
        assert MSGPACK.peek(envelope) == document | {"tensor": document["tensor"] | {"data": None}}
    assert data == (document["tensor"]["data"] if envelope else body)


EDGES = [
    sign * (2**bits + step)
    for bits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64)
    for step in (-1, 0, 1)
    for sign in (1, -1)
]
EDGES += [True, 0.1, -0.0, 2.0, 1e-46, 3.4028235e38, 3.4028236e38, 1e39, float("inf"), float("nan"), 2**60 + 2**36 + 1]


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=lambda dtype: dtype.name)
def test_the_compiled_reader_takes_only_what_it_stores_rightly(dtype):
    taken = [(value, read[0]) for value in EDGES if (read := _native.read_lists(([value],), dtype.numpy))]
    assert bool(taken) == (dtype.numpy.kind in "iub" or dtype.name in ("float32", "float64"))
    for value, array in taken:
        assert array.tobytes() == store_numbers([value], dtype, "tensor").tobytes(), value


@pytest.mark.parametrize("lists", [[[1], 2], [[1], [2, 3]], [1, [2]], [[], [1]], ["1"], [np.int64(1)], range(2)])
def test_the_compiled_reader_leaves_the_rest(lists):
    assert _native.read_lists(([1], lists), np.dtype("int64")) is None


@pytest.mark.parametrize(
    ("items", "dtype"),
    [
        ([[1], (2, 3)], "int64"),
        ([[1], [2.5]], "float64"),
        ([[], []], "float64"),
        ([[True], []], "bool"),
        ([[2**63]], "uint64"),
        ([1, 2], "int64"),
    ],
)
def test_lists_with_no_dtype_get_numpys(items, dtype):
    assert padserve.collate(items).dtype == dtype
