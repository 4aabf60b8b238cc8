"""Batches as people hold them, in process and through the clients, and what a DataLoader does to its callables."""

import asyncio
import multiprocessing
import pickle
from collections import UserDict, deque, namedtuple
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import padserve

ROWS = [
    {"input_ids": [5, 6, 7], "labels": np.array([1, 2]), "weight": 0.5, "text": "a b", "words": ["a", "b"]},
    UserDict({"text": "c", "input_ids": [8], "labels": np.array([3]), "weight": 2, "words": []}),
]


@pytest.fixture(params=["in process", "sync", "async"])
def collate(request, server):
    async def awaited(*arguments, **keywords):
        async with padserve.AsyncClient(server.url) as client:
            return await client.collate(*arguments, **keywords)

    with padserve.Client(server.url) as client:
        ways = {"in process": padserve.collate, "sync": client.collate}
        yield ways.get(request.param, lambda *arguments, **keywords: asyncio.run(awaited(*arguments, **keywords)))


def plain(batch):
    return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in batch.items()}


def test_mappings(collate):
    keywords = {
        "pad_value": {"labels": -100},
        "fit": {"multiple": 4},
        "axes": 0,
        "mask": {"input_ids": "attention_mask"},
    }
    batch, paddings = collate(ROWS, **keywords, return_paddings=True)
    assert plain(batch) == {
        "input_ids": [[5, 6, 7, 0], [8, 0, 0, 0]],
        "labels": [[1, 2, -100, -100], [3, -100, -100, -100]],
        "weight": [0.5, 2],
        "text": ["a b", "c"],
        "words": [["a", "b"], []],
        "attention_mask": [[1, 1, 1, 0], [1, 0, 0, 0]],
    }
    assert batch["attention_mask"].dtype == np.int64
    assert paddings == {"input_ids": [[[0, 1]], [[0, 3]]], "labels": [[[0, 2]], [[0, 3]]], "weight": [[], []]}


def test_fit_is_told_apart_by_its_own_keys(collate):
    rows = [{"shape": [1], "x": [2]}]
    assert plain(collate(rows, fit={"shape": 2})) == {"shape": [[1, 0]], "x": [[2, 0]]}
    assert plain(collate(rows, fit={"shape": {"shape": 2}})) == {"shape": [[1, 0]], "x": [[2]]}
    assert plain(collate(rows, fit={"x": {"shape": 2}}, quantization={"scale": 1, "zero_point": 9}))["x"] == [[2, 9]]


def test_the_items_own_mask_is_kept(collate):
    rows = [{"ids": [1, 2], "seen": [0, 1]}, {"ids": [3], "seen": [1]}]
    batch = collate(rows, mask={"ids": "seen"}, pad_value=9, fit={"ids": {"shape": 3, "align": "end"}})
    assert plain(batch) == {"ids": [[9, 1, 2], [9, 9, 3]], "seen": [[0, 0, 1], [0, 0, 1]]}


@pytest.mark.parametrize(
    ("items", "keywords", "field", "words"),
    [
        ([{"a": [1]}, {"b": [1]}], {}, "tensors.1", r"item 1 .*\['b'\].*\['a'\]"),
        ([{"a": [1]}, [1]], {}, "tensors.1", "is a list"),
        ([{"a": [1, 2], "m": [1, 1]}, {"a": [1], "m": [1, 1]}], {"mask": {"a": "m"}}, "mask", "item 1's own 'm'"),
        ([{"a": [1], "m": [1]}], {"mask": {"a": "m"}, "fit": {"m": {"shape": 2}}}, "fit", "follows its fit"),
        (ROWS, {"mask": {"input_ids": "words"}}, "mask", "'words', which holds no arrays"),
        (None, {}, "tensors", "list of items, not NoneType"),
        ([((1, 2), (3, 4)), ((5, 6),)], {}, "tensors.1", "tuples=False"),
        ({"a": [[1]]}, {}, "tensors", "one mapping"),
        (ROWS, {"mask": True}, "mask", "must name its keys"),
        (ROWS, {"mask": {"text": "m"}}, "mask", "holds text"),
        (ROWS, {"mask": {"input_ids": "labels"}}, "mask", r"\[2, 2\].*\[2, 3\]"),
        (ROWS, {"out": np.empty(1)}, "out", "one for each key"),
        (ROWS, {"pad_value": {"label": 1}}, "pad_value", "names the key 'label'"),
        (ROWS, {"fit": {"multipel": 8}}, "fit.multipel", "did you mean 'multiple'"),
        (ROWS, {"dtype": {"weight": "int8"}}, "tensors.0", "for the key 'weight'"),
    ],
)
def test_refusals(collate, items, keywords, field, words):
    with pytest.raises(padserve.InvalidRequest, match=words) as caught:
        collate(items, **keywords)
    assert caught.value.field == field


def test_an_empty_list_among_items_of_a_higher_rank(collate):
    batch = collate([[[1, 2, 3, 4], [5, 6, 7, 8]], []], dtype="float32", axes=[0])
    assert (batch.shape, batch[1].any()) == ((2, 2, 4), False)
    assert collate([[], np.ones((1, 2, 3), np.int8)], axes=[0]).shape == (2, 1, 2, 3)


def test_lists_of_whole_numbers_lose_no_digit(collate):
    assert collate([[2**63 + 1, 3], [1]]).tolist() == [[2**63 + 1, 3], [1, 0]]
    assert collate([[2.0**63, 3]]).dtype == np.float64


def test_offsets_and_out(collate):
    values = np.arange(1, 7)
    for out in (np.empty((2, 3), np.int64), np.empty((2, 6), np.int64)[:, ::2], values.reshape(2, 3)):
        batch, paddings = collate(values, offsets=[1, 2, 5], out=out, return_paddings=True)
        assert batch is out
        assert (out.tolist(), paddings) == ([[2, 0, 0], [3, 4, 5]], [[[0, 2]], [[0, 0]]])
    with pytest.raises(padserve.InvalidRequest, match=r"out must be int64 of shape \(2, 3\)"):
        collate(values, offsets=[1, 2, 5], out=np.empty((2, 4), np.int64))


def test_the_calculators_in_process_equal_the_servers(server):
    with padserve.Client(server.url) as client:
        assert padserve.conv_padding([9, 8], 3, stride=2) == client.conv_padding([9, 8], 3, stride=2)
        assert padserve.padding_calculator(27, 16, access_offset=-1) == client.padding_calculator(
            27, 16, access_offset=-1
        )
        for owner in (padserve, client):
            with pytest.raises(padserve.InvalidRequest, match="padded length of 11"):
                padserve.unpad(np.ones(9), owner.conv_padding([9], 3)["paddings"])
        assert client.pad([1], [[2, 0]], return_paddings=True)[1] == [[2, 0]]


def call_on_a_row(function):
    return function(np.array([1, 2])).tolist()


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_workers_can_be_handed_graphs_clients_and_partials(server, method):
    graph = padserve.Graph([padserve.PadLayer(1, pad_value=7)])
    with padserve.Client(server.url) as client, multiprocessing.get_context(method).Pool(1) as pool:
        client.health()
        functions = [
            graph.configure([2], "int64", {"scale": 0.5}),
            partial(client.pad, paddings=1, pad_value=7),
            partial(padserve.pad, layers=graph.layers),
        ]
        assert pool.map(call_on_a_row, functions) == [[7, 1, 2, 7]] * 3


def test_every_public_function_can_be_pickled():
    for function in [*(getattr(padserve, name) for name in padserve.__all__), padserve.numpy.pad]:
        assert pickle.loads(pickle.dumps(partial(function))).func is function


PAIRS = [
    (np.full((2, 1, 2), 0.5, np.float32), np.array([[1, 2]]), 7, "a.png"),
    (np.full((2, 2, 1), 1.5, np.float32), np.array([[3], [4]]), 8, None),
]


def test_tuples(collate):
    (images, masks, labels, paths), paddings = collate(PAIRS, tuples=True, pad_value={1: 255}, return_paddings=True)
    expected = np.array([[[[0.5, 0.5], [0, 0]]] * 2, [[[1.5, 0], [1.5, 0]]] * 2], np.float32)
    np.testing.assert_array_equal(images, expected, strict=True)
    np.testing.assert_array_equal(masks, np.array([[[1, 2], [255, 255]], [[3, 255], [4, 255]]]), strict=True)
    assert (labels.tolist(), paths) == ([7, 8], ["a.png", None])
    assert paddings[1:] == ([[[0, 1], [0, 0]], [[0, 0], [0, 1]]], [[], []], None)
    batch = collate(map(list, PAIRS), tuples=True, fit={"multiple": 4}, axes={0: [1, 2], 1: [0, 1]})
    assert (type(batch), batch[0].shape, batch[1].shape) == (tuple, (2, 2, 4, 4), (2, 4, 4))


def test_a_named_tuple_keeps_its_type(collate):
    sample = namedtuple("Sample", "ids label")
    batch = collate([sample((1, 2), 0), sample((3,), 1)], tuples=True)
    assert (batch.ids.tolist(), batch.label.tolist()) == ([[1, 2], [3, 0]], [0, 1])


@pytest.mark.parametrize(
    ("mask", "rest"),
    [
        ({0: True}, [[[0, 1], [1, 0]], [[1, 1], [1, 0]]]),
        ({0: "seen"}, [[[0, 1], [1, 0]], [[1, 1], [1, 0]]]),
        ({0: 2}, [[[0, 1], [1, 0]], [[1, 1], [1, 0]]]),
        ({0: 1}, [[[0, 1], [1, 0]]]),
    ],
)
def test_a_mask_takes_a_place(collate, mask, rest):
    batch = collate([([5, 6], [0, 1]), ([7], [1])], tuples=True, mask=mask, pad_value={0: 9})
    assert [each.tolist() for each in batch] == [[[5, 6], [7, 9]], *rest]


def test_samples_within_samples(collate):
    items = [((np.ones(n, np.int8), np.ones(1)), {"ids": [5] * n, "at": Path("a")}) for n in (1, 2)]
    (first, second), target = collate(items, tuples=True, pad_value={1: {"ids": -1}}, mask={1: {"ids": "seen"}})
    assert (first.dtype, first.tolist(), second.tolist()) == (np.int8, [[1, 0], [1, 1]], [[1], [1]])
    assert plain(target) == {"ids": [[5, -1], [5, 5]], "at": [Path("a")] * 2, "seen": [[1, 0], [1, 1]]}


@pytest.mark.parametrize(
    "column",
    [
        [None, None],
        [Path("a"), Path("b")],
        [[1, 2], None],
        [[0, 1, None], [0]],
        [[], [{"bbox": [1]}]],
        [{"a": 1}, {"b": 1}],
        [date(2020, 1, 1), np.datetime64("2020")],
        [{1}, {2}],
        [np.array([None]), np.array([1])],
    ],
    ids=repr,
)
def test_what_is_no_number_and_no_array_stays_a_list(column):
    by_key = padserve.collate([{"x": [1], "it": value} for value in column], pad_value=1, dtype="int8")
    by_place = padserve.collate([([1], value) for value in column], tuples=True)
    for found in (by_key["it"], by_place[1]):
        assert type(found) is list
        assert list(map(id, found)) == list(map(id, column))


def test_whatever_numpy_reads_as_numbers_is_an_array():
    for value in (range(2), deque([0, 1]), bytearray([0, 1]), [np.int8(0), np.int8(1)], [False, True], [0j, 1 + 0j]):
        assert padserve.collate([{"x": value}])["x"].tolist() == [[0, 1]]


@pytest.mark.parametrize("second", [([8, 9], [4, 5]), ([8, 9, 0], [4, 5, 0])])
def test_a_tuple_that_holds_anything_but_numbers_is_a_sample(collate, second):
    x, y = collate([([5, 6, 7], [1, 2, 3]), second])
    assert (x.tolist(), y.tolist()) == ([[5, 6, 7], [8, 9, 0]], [[1, 2, 3], [4, 5, 0]])


def test_which_tuples_are_samples(collate):
    pairs = [(np.ones(2, np.float32), np.ones(2, np.int64))] * 3
    assert [each.dtype for each in collate(pairs)] == [np.float32, np.int64]
    assert [each.dtype for each in collate([{"pair": pair} for pair in pairs])["pair"]] == [np.float32, np.int64]
    assert collate([(1, 2), (3, None)])[1] == [2, None]
    assert collate([(1, 2), (np.int64(3),), ()]).tolist() == [[1, 2], [3, 0], [0, 0]]
    assert collate(pairs, tuples=False).shape == (3, 2, 2)
    assert collate([{"pair": pair} for pair in pairs], tuples=False)["pair"].shape == (3, 2, 2)
    assert collate([{"words": ("a", "b")}, {"words": ("c",)}])["words"] == [("a", "b"), ("c",)]
    assert collate([{"spans": [(0, 1), (1, 2)]}, {"spans": [(0, 3)]}])["spans"].shape == (2, 2, 2)


def tokens(*lengths):
    return [{"input_ids": [8] * length, "attention_mask": [1] * length, "label": 1, "text": "a"} for length in lengths]


LEFT = {"align": "end"}
MASKED = {"input_ids": "attention_mask"}


@pytest.mark.parametrize("lengths", [(3, 1), (2, 2), (1,)], ids=str)
@pytest.mark.parametrize(
    ("form", "keywords", "field", "words"),
    [
        (dict, {"pad_value": 1}, "pad_value", r"pad_value=\{'input_ids': 1\}"),
        (dict, {"real_pad_value": 0.5}, "real_pad_value", "masks and labels"),
        (dict, {"pad_value": "NaN"}, "pad_value", "masks and labels"),
        (lambda row: tuple(row.values()), {"pad_value": 1}, "pad_value", r"pad_value=\{0: 1\}"),
        (lambda row: {"in": row}, {"pad_value": {"in": 1}}, "pad_value", "for the key 'in', one pad_value"),
        (lambda row: ({"x": row["input_ids"]}, [1]), {"pad_value": 1}, "pad_value", r"places \[1, 0\]"),
        (lambda row: row | {"labels": [1]}, {"pad_value": 1, "mask": MASKED}, "pad_value", "'labels'"),
        (dict, {"fit": {"input_ids": LEFT}}, "fit", r"\{'attention_mask': \{\}\}"),
        (dict, {"fit": {"input_ids": {"align": " Centre"}, "attention_mask": None}}, "fit", "line up"),
        (dict, {"fit": {"input_ids": {"max_shape": 2, "crop": "End"}}}, "fit", "line up"),
        (lambda row: ({"x": row["input_ids"]}, [1]), {"fit": {0: {"x": LEFT}}}, "fit", "leaves out 1"),
        (
            lambda row: [np.array(row["input_ids"]), np.array(row["input_ids"], float)],
            {},
            "tensors.0",
            "float64 and int64",
        ),
        (lambda row: tuple(row["input_ids"]), {"pad_value": {0: 1}}, "pad_value", "tuples=True"),
        (lambda row: row["input_ids"], {"concat": [0]}, "concat", "no samples"),
    ],
)
def test_a_mistake_is_refused_whatever_the_lengths(collate, lengths, form, keywords, field, words):
    with pytest.raises(padserve.InvalidRequest, match=words) as caught:
        collate([form(row) for row in tokens(*lengths)], **keywords)
    assert caught.value.field == field


@pytest.mark.parametrize(
    ("keywords", "ids", "mask"),
    [
        ({"pad_value": 0.0}, [8, 0], [1, 0]),
        ({"pad_value": {"input_ids": 1}}, [8, 1], [1, 0]),
        ({"pad_value": 1, "mask": MASKED}, [8, 1], [1, 0]),
        ({"fit": LEFT}, [0, 8], [0, 1]),
        ({"fit": {"input_ids": {"max_shape": 2, "crop": True}}}, [8, 0], [1, 0]),
        ({"fit": {"input_ids": LEFT}, "mask": MASKED}, [0, 8], [0, 1]),
        ({"fit": {"input_ids": LEFT, "attention_mask": {}}}, [0, 8], [1, 0]),
        ({"fit": {"input_ids": {"shape": 3, "align": "start"}}}, [8, 0, 0], [1, 0]),
    ],
)
def test_right_calls_are_not_refused(collate, keywords, ids, mask):
    batch = collate(tokens(2, 1), **keywords)
    assert (batch["input_ids"][1].tolist(), batch["attention_mask"][1].tolist()) == (ids, mask)


def test_a_batch_whose_lists_of_text_happen_to_be_empty_is_not_refused():
    assert padserve.collate([{"ids": [1], "tags": []}, {"ids": [], "tags": []}], pad_value=9)["ids"].tolist() == [
        [1],
        [9],
    ]


@pytest.mark.parametrize(("shape", "own", "axes"), [((1, 2), (2,), [0]), ((2, 2), (2, 1), None), ((2, 1), (2,), -1)])
def test_the_items_own_mask_is_as_long_as_its_key_on_every_axis(collate, shape, own, axes):
    full = (3, 2) if axes == [0] else (2, 3)
    rows = [{"x": np.ones(full), "m": np.ones(full if axes is None else 3)}, {"x": np.ones(shape), "m": np.ones(own)}]
    with pytest.raises(padserve.InvalidRequest, match="item 1's own 'm'"):
        collate(rows, mask={"x": "m"}, axes=axes)


def test_it_follows_a_fit_whose_axes_are_in_any_order(collate):
    keywords = {"mask": {"x": "m"}, "axes": [-1, 0], "fit": {"shape": [4, 3]}}
    made = collate([{"x": np.ones((1, 5, 2))}], **keywords)["m"]
    assert collate([{"x": np.ones((1, 5, 2)), "m": [[1, 1]]}], **keywords)["m"].tolist() == made.tolist()


def test_a_value_for_the_items_own_mask_is_obeyed(collate):
    rows = [{"x": [7] * length, "ignore": [False] * length, "bias": [0.5] * length} for length in (3, 1)]
    ignore = collate(rows, pad_value={"ignore": True}, mask={"x": "ignore"})["ignore"]
    assert (ignore.tolist(), ignore.dtype) == ([[0, 0, 0], [0, 1, 1]], np.int64)
    assert collate(rows, dtype={"ignore": "bool"}, mask={"x": "ignore"})["ignore"].dtype == bool
    assert collate(rows, pad_value={"bias": -np.inf}, mask={"x": "bias"})["bias"][1].tolist() == [0.5, -np.inf, -np.inf]


@pytest.mark.parametrize("dtype", [None, "float32"])
@pytest.mark.parametrize(
    ("ragged", "words"),
    [
        ([[1, 2], [3]], r"\[0\] has length 2, but \[1\] has length 1"),
        ([[[1], [2]], [[3], 4]], r"\[0\]\[0\] has length 1, but \[1\]\[1\] is no list"),
        ([np.ones((1, 2)), np.ones((1, 3))], r"\[0\] has shape \[1, 2\], but \[1\] has shape \[1, 3\]"),
    ],
)
def test_a_ragged_list_inside_a_sample(collate, ragged, words, dtype):
    with pytest.raises(padserve.InvalidRequest, match=f"for the key 'x', tensors.1 is ragged.*{words}"):
        collate([{"x": [[1]]}, {"x": ragged}], dtype=dtype)


PATCHES = [
    {"ids": [5, 6], "pixel_values": np.ones((3, 2), np.float32), "grid": [[1, 3]], "n": 1, "text": "a"},
    {"ids": [7], "pixel_values": [], "grid": [], "n": 0, "text": "b"},
    {"ids": [8], "pixel_values": np.zeros((1, 2), np.float32), "grid": [[1, 1]], "n": 1, "text": "c"},
]


def test_concat_joins_keys_along_axis_0(collate):
    batch, paddings = collate(
        PATCHES, concat=["pixel_values", "grid"], pad_value=9, fit={"ids": LEFT}, return_paddings=True
    )
    np.testing.assert_array_equal(batch["pixel_values"], np.float32([[1, 1]] * 3 + [[0, 0]]), strict=True)
    assert (batch["ids"].tolist(), batch["grid"].tolist()) == ([[5, 6], [9, 7], [9, 8]], [[1, 3], [1, 1]])
    assert (list(batch), list(paddings)) == (list(PATCHES[0]), ["ids", "n"])
    assert collate(PATCHES, concat="grid", dtype={"grid": "int8"})["grid"].dtype == np.int8
    ids, inner = collate([(row["ids"], row) for row in PATCHES], concat={0: True, 1: ["grid"]})
    assert (ids.tolist(), inner["grid"].shape) == ([5, 6, 7, 8], (2, 2))


@pytest.mark.parametrize(
    ("items", "keywords", "words"),
    [
        (PATCHES, {"concat": ["pixels"]}, "names the key 'pixels', but the items have"),
        ([(np.ones(1), np.ones(1))], {"concat": True}, "names keys or places"),
        (PATCHES, {"concat": [["ids"]]}, "names keys or places"),
        (PATCHES, {"concat": ["n"]}, "needs an axis 0"),
        (PATCHES, {"concat": ["text"]}, "holds text"),
        (PATCHES, {"concat": {"ids": ["x"]}}, "holds no samples"),
        (PATCHES, {"concat": ["ids"], "mask": {"ids": "seen"}}, "mask cannot name it"),
        (PATCHES, {"concat": ["ids"], "pad_value": {"ids": 1}}, "pad_value cannot name it"),
        ([{"x": [[1]]}, {"x": [[1, 2]]}], {"concat": ["x"]}, r"tensor 1 has \[1, 2\]"),
        ([{"x": np.ones(1)}, {"x": np.ones(1, int)}], {"concat": ["x"]}, "must be alike"),
    ],
)
def test_refusals_of_concat(collate, items, keywords, words):
    with pytest.raises(padserve.InvalidRequest, match=words):
        collate(items, **keywords)


def test_concat_false_is_no_place(collate):
    assert collate([(np.ones(1), 0), (np.ones(2), 1)], concat=False)[0].tolist() == [[1, 0], [1, 1]]


def test_the_paddings_of_a_batch_remember_its_lengths(collate):
    batch, paddings = collate([[1, 2, 3], [4]], return_paddings=True)
    with pytest.raises(padserve.InvalidRequest, match="axes"):
        padserve.unpad(np.zeros((2, 21, 3)), pickle.loads(pickle.dumps(paddings)))
    with pytest.raises(padserve.InvalidRequest, match="axes"):
        padserve.unpad(np.zeros(21), paddings[1].copy())
    assert padserve.unpad(batch[1], paddings[1]).tolist() == [4]


@pytest.mark.parametrize(
    ("items", "keywords", "field", "words"),
    [
        ([], {}, "tensors", "empty"),
        ([(1, 2), (1,)], {}, "tensors.1", "has 1 places, but item 0 has 2"),
        ([np.ones(2)], {}, "tensors.0", "ndarray, but tuples=True takes tuples"),
        (PAIRS, {"pad_value": {4: 1}}, "pad_value", r"names the place 4.*\[0, 1, 2, 3\]"),
        (PAIRS, {"dtype": "float32"}, "tensors.0", "for the place 1"),
        (PAIRS, {"mask": True}, "mask", "must name its places"),
        (PAIRS, {"mask": {0: 5}}, "mask", "must name its places"),
        (PAIRS, {"mask": {3: True}}, "mask", "holds text"),
        (PAIRS, {"out": np.empty(1)}, "out", "one for each place"),
    ],
)
def test_refusals_of_tuples(collate, items, keywords, field, words):
    with pytest.raises(padserve.InvalidRequest, match=words) as caught:
        collate(items, tuples=True, **keywords)
    assert caught.value.field == field
