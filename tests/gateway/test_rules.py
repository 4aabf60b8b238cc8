"""What a file can say of its inputs and outputs: each client gets what the model gives its request alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padserve import InvalidRequest, UpstreamFailed
from padserve.backends.cpu import CpuBackend
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import Batch
from padserve.gateway.request import RequestPlanner, Sample
from padserve.repository.files import parse_toml
from tests.gateway.models import assert_same, at_once, echo, file, sentence
from tests.gateway.wrong_files import encoder
from tests.support.upstream import MockUpstream, Model
from tools.upstreams import gateway as start_gateway

IDS = '[inputs.ids]\naxes = 1\nmask = "mask"\n'
CUT = '[outputs.ids_out]\nunpad = "ids"\n'
TYPES = '[inputs.types]\nlike = "ids"\npad_value = 9\n'
NUMBERS = 'lengths = "n"\nfractions = "f"\n'
LEFT = 'fit = { align = "end" }\n'
X = "[inputs.x]\naxes = {axes}\n{fit}\n[outputs.y]\nunpad = 'x'\n{formula}"
FILES = {
    "positions": file("echo", IDS + LEFT + 'positions = "at"'),
    "unmasked positions": file("echo", "[inputs.ids]\naxes = 1\n" + LEFT + 'positions = "at"'),
    "fractions": file("echo", IDS + NUMBERS),
    "like": file("echo", IDS + LEFT + TYPES + '[outputs.ids_out]\nunpad = "types"'),
    "trim": file("echo", IDS + NUMBERS + 'positions = "at"\ntrim = true\nfit = { max_shape = 8 }\n' + TYPES + CUT),
    "trim left": file("echo", IDS + LEFT + "trim = true\n" + CUT),
    "trim frames": file("pool", IDS + "trim = true\n[outputs.y]\nunpad = 'ids'\nstride = 2"),
    "trim doubled": file("double", IDS + "trim = true\n[outputs.y]\nunpad = 'ids'"),
    "trim halved": file("pool", IDS + "trim = true\n[outputs.y]\nunpad = 'ids'"),
    "encoder": file("encoder", IDS + 'trim = true\n[outputs.tokens]\nunpad = "ids"', "max_size = 3", wait=1),
    "speech": file("speech", X.format(axes=1, fit="", formula="stride = 320\noffset = -80")),
    "backwards": file("backwards", X.format(axes=1, fit=LEFT, formula="stride = 4\noffset = 3")),
    "picture": file("picture", X.format(axes=[1, 2], fit="", formula="factor = [3, 1]\nstride = [1, 2]")),
    "wrong": file("speech", X.format(axes=1, fit="", formula="stride = 320")),
    "short": file("speech", X.format(axes=1, fit="", formula="stride = 640")),
}
MODELS = {
    "echo": Model(echo),
    "encoder": Model(encoder),
    "pool": Model(lambda ids, mask: {"y": ids[:, 1::2]}),
    "double": Model(lambda ids, mask: {"y": ids.repeat(2, 1)}),
    "speech": Model(lambda x: {"y": x[:, 399::320]}),
    "backwards": Model(lambda x: {"y": x[:, ::-4][:, ::-1]}),
    "picture": Model(lambda x: {"y": x.repeat(3, 1)[:, :, 1::2]}),
}


@pytest.fixture(scope="module")
def pair():
    with MockUpstream(**MODELS) as mock, start_gateway(mock.url, **FILES) as server:
        yield mock, server
        assert "Traceback" not in server.log


@pytest.fixture
def upstream(pair):
    pair[0].batches.clear()
    return pair[0]


def ask_all(client, model, *requests):
    return at_once(lambda inputs: client.infer(model, inputs), requests)


def sent(upstream, name):
    """Of the one batch, whose rows are in order of length."""
    [batch] = upstream.batches
    return batch.inputs[name].tolist()


def test_positions_count_the_content_and_a_clients_own_stay(client, upstream):
    holes, own = {"ids": sentence(3), "mask": [[1, 0, 1]]}, {"ids": sentence(4), "at": [[7, 8, 9, 5]]}
    ask_all(client, "positions", {"ids": sentence(2)}, holes, own, {"ids": sentence(5)})
    assert sent(upstream, "at") == [[0, 0, 0, 0, 1], [0, 0, 0, 0, 1], [0, 7, 8, 9, 5], [0, 1, 2, 3, 4]]


def test_positions_need_no_mask(client, upstream):
    ask_all(client, "unmasked positions", {"ids": sentence(2)}, {"ids": sentence(3)})
    assert sent(upstream, "at") == [[0, 0, 1], [0, 1, 2]]


def test_fractions_are_made_and_a_clients_own_are_scaled(client, upstream):
    own = {"ids": sentence(6), "f": np.float32([0.5])}
    ask_all(client, "fractions", {"ids": sentence(4)}, own, {"ids": sentence(8)})
    assert (sent(upstream, "f"), upstream.batches[0].inputs["f"].dtype) == ([0.5, 0.375, 1], np.float32)


def test_like_is_placed_as_its_leader_with_its_own_value(client, upstream):
    first, _ = ask_all(client, "like", {"ids": [[5]], "types": [[1]]}, {"ids": [[6, 7]], "types": [[2, 3]]})
    assert (sent(upstream, "types"), first["ids_out"].tolist()) == ([[9, 1], [2, 3]], [[5]])
    assert client.infer("like", {"ids": [[5]]})["ids_out"].tolist() == [[5]]


@pytest.mark.parametrize(
    ("model", "inputs", "cause"),
    [
        ("like", {"ids": sentence(2), "types": sentence(3)}, r"types is like ids, so its lengths must be \[2\]"),
        ("trim", {"ids": sentence(3), "types": sentence(2), "mask": [[1, 1, 0]]}, "types is like ids"),
        ("trim", {"ids": sentence(3), "mask": [[1, 0]]}, "the mask mask must be"),
        ("positions", {"ids": sentence(2), "at": sentence(3)}, "the positions at must be"),
        ("fractions", {"ids": sentence(2), "f": [1]}, "floating-point"),
    ],
)
def test_a_request_that_does_not_fit(client, model, inputs, cause):
    with pytest.raises(InvalidRequest, match=cause):
        client.infer(model, inputs)


def test_trim_cuts_what_the_client_added_and_gives_its_length_back(client, upstream):
    ids, masks = sentence(12, rows=3), np.zeros((3, 12), "i8")
    masks[1, [0, 2]] = masks[2, :4] = 1
    own = {"n": np.array([0, 2, 4]), "f": np.float32([0, 0.25, 1 / 3])}
    outputs = client.infer("trim", {"ids": ids, "types": ids + 1, "mask": masks, **own}, outputs=["ids_out"])
    assert sent(upstream, "mask") == [[0, 0, 0, 0], [1, 0, 1, 0], [1, 1, 1, 1]]
    assert sent(upstream, "types")[0] == [ids[0, 0] + 1, 9, 9, 9]
    assert (sent(upstream, "n"), sent(upstream, "f")) == ([0, 2, 4], [0, 0.75, 1])
    assert_same(outputs, {"ids_out": ids * (np.arange(12) < [[1], [3], [4]])})


def test_made_inputs_follow_the_trimmed_length(client, upstream):
    ask_all(client, "trim", {"ids": sentence(6), "mask": [[1, 1, 0, 0, 0, 0]]}, {"ids": sentence(4)})
    assert (sent(upstream, "n"), sent(upstream, "f"), sent(upstream, "at")[0]) == ([2, 4], [0.5, 1], [0, 1, 0, 0])


def test_trim_cuts_only_the_side_that_the_gateway_pads(client, upstream):
    outputs = client.infer("trim left", {"ids": [[1, 2, 3, 4, 5]], "mask": [[0, 0, 1, 1, 0]]}, outputs="ids_out")
    assert (sent(upstream, "ids"), outputs["ids_out"].tolist()) == ([[3, 4, 5]], [[0, 0, 3, 4, 5]])


@pytest.mark.parametrize(
    ("model", "expected"), [("trim frames", [2, 0, 0]), ("trim doubled", [1, 1, 2, 2, 3, 3] + [0] * 8)]
)
def test_a_trimmed_output_is_as_long_as_the_clients_length_makes_it(client, model, expected):
    assert client.infer(model, {"ids": [[1, 2, 3, 4, 5, 6, 7]], "mask": [[1, 1, 1, 0, 0, 0, 0]]})["y"].tolist() == [
        expected
    ]


def test_a_trimmed_output_in_proportion_rounds_up_as_unpad_does(client):
    answer = client.infer("trim halved", {"ids": [[1, 2, 3, 4, 5, 6, 7]], "mask": [[1, 1, 1, 1, 0, 0, 0]]})
    assert answer["y"].tolist() == [[2, 4, 0, 0]]


def test_an_output_that_the_file_does_not_cut_cannot_be_joined(client):
    with pytest.raises(UpstreamFailed, match="does not say how to cut"):
        client.infer("trim left", {"ids": sentence(300, rows=9), "mask": np.tri(9, 300, 0, "i8")[:, ::-1]})


def test_any_trimmed_request_gets_the_models_own_answer(client):
    @settings(max_examples=25)
    @given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(0, 9))
    def check(lengths, more):
        ids = sentence(max(lengths) + more, rows=len(lengths))
        mask = (np.arange(ids.shape[1]) < np.c_[lengths]).astype("i8")
        expected = encoder(ids, mask)
        assert_same(
            client.infer("encoder", {"ids": ids, "mask": mask}), expected | {"tokens": expected["tokens"] * (mask > 0)}
        )

    check()


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        ("speech", [(16_000,), (48_000,), (399,), (400,)]),
        ("backwards", [(8,), (9,), (1,), (14,)]),
        ("picture", [(2, 7), (3, 4), (5, 1)]),
    ],
)
def test_a_formula_gives_each_what_it_gets_alone(client, upstream, model, shapes):
    xs = [np.random.default_rng(0).random((1, *shape)) for shape in shapes]
    for x, outputs in zip(xs, ask_all(client, model, *({"x": x} for x in xs)), strict=True):
        assert_same(outputs, MODELS[model].run(x))
    assert len(upstream.batches) < len(xs)


@pytest.mark.parametrize(("model", "frames"), [("wrong", 50), ("short", 25)])
def test_a_formula_that_is_not_true_of_the_batch_names_the_file_and_the_key(client, model, frames):
    with pytest.raises(
        UpstreamFailed, match=rf"{model}\.toml: by outputs\.y\.stride, a length of 16000 gives {frames}"
    ):
        client.infer(model, {"x": np.ones((1, 16_000))})


def test_a_batch_is_joined_rightly_after_a_client_has_left_it():
    agreement = Agreement(parse_toml("m", file("echo", IDS + NUMBERS + 'positions = "at"').encode()))
    own = {"ids": sentence(2), "f": np.float32([0.5]), "at": np.array([[7, 8]])}
    requests = [RequestPlanner(agreement, 1 << 20).request(Sample(inputs)) for inputs in (own, {"ids": sentence(4)})]
    batch = Batch(agreement, requests)
    requests[0].inputs = {}
    joined = batch.join(CpuBackend(), [memoryview(bytearray(size)) for size in batch.input_bytes.values()])
    assert (joined["f"].tolist(), joined["at"].tolist()) == ([0.25, 1], [[7, 8, 0, 0], [0, 1, 2, 3]])
