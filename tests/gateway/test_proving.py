"""Under default settings, no client gets an answer from a batch that has not been checked against the upstream."""

import itertools
import random

import numpy as np
import pytest

from tests.gateway.traffic import (
    MASKED,
    TRIMMED,
    UNMASKED,
    Clients,
    checked,
    gauge,
    ignores_mask,
    mixes_rows,
    ragged,
    row,
    sound,
    status_of,
    windowed,
)
from tests.support.server import wait_until
from tests.support.upstream import AnswerError, MockUpstream, Model, pack
from tools.upstreams import gateway as start_gateway


def huge_logit(ids, mask=None):
    return {"y": np.hstack([np.full((len(ids), 1), -1e9, "f4"), np.log(ignores_mask(ids)["y"])])}


def detector(ids, mask=None):
    """A box in pixels, and beside it a score that falls with padding."""
    return {"y": np.hstack([np.full((len(ids), 4), 1900, "f4"), (ids > 0).mean(1, keepdims=True, dtype="f4")])}


def generate(ids, mask=None):
    """Every row is as long as the batch's longest answer."""
    lengths = 1 + ids[:, :1] % 4
    return {"y": (np.arange(lengths.max()) < lengths).astype("i8")}


def one_for_all(ids, mask=None):
    return {"y": sound(ids, mask)["y"].sum(keepdims=True)}


def with_parameters(parameters_of):
    def run(ids, mask=None):
        raise AnswerError(200, *pack(sound(ids, mask), "outputs", parameters=parameters_of(ids)))

    return Model(run)


def unasked(ids, mask=None):
    """It gives all its outputs, whichever a request names."""
    raise AnswerError(200, *pack(two_outputs(ids, mask) | {"total": ids.sum(keepdims=True)}, "outputs"))


def no_batches(ids, mask=None):
    if len(ids) > 1:
        raise AnswerError(400, {"error": f"only one row, not {ids[0, 0]}"})
    return sound(ids, mask)


def nan_for_empty(ids, mask=None):
    return {"y": np.where(mask.any(1, keepdims=True), sound(ids, mask)["y"], np.float32(ids.shape[1]))}


def two_outputs(ids, mask=None):
    return sound(ids, mask) | {"leaky": ignores_mask(ids)["y"]}


def first_tokens(ids, mask=None):
    return {"y": ids[:, :24].astype("f4")}


def last_token(ids, mask):
    return {"y": np.array([[own[kept > 0][-1]] for own, kept in zip(ids, mask, strict=True)], "f4")}


def joins(limit):
    """It puts a question before the text, and keeps the first tokens. So a padded question pushes a long text out."""

    def run(ids, question, mask=None, question_mask=None):
        masks = [np.ones_like(x) if own is None else own for x, own in ((question, question_mask), (ids, mask))]
        return last_token(np.hstack([question, ids])[:, :limit], np.hstack(masks)[:, :limit])

    return run


def flattens(ids, mask=None):
    """The same fault with two axes of one input."""
    return last_token(*[x.reshape(len(x), -1)[:, :150] for x in (ids, np.ones_like(ids) if mask is None else mask)])


def attends(ids, question, mask, question_mask):
    """Over a question that is all masked, as a softmax would, it takes in the padding."""
    weights = np.where(question_mask.any(1, keepdims=True), question_mask, 1)
    return {"y": sound(ids, mask)["y"] * (1 + (weights * (question == 0)).any(1, keepdims=True)).astype("f4")}


def told_its_size(ids, size):
    rows, columns = np.indices(ids.shape[1:])
    mask = (rows < size[:, :1, None]) & (columns < size[:, 1:, None])
    return sound(ids.reshape(len(ids), -1), mask.reshape(len(ids), -1))


def adds_types(ids, types, mask=None):
    if ids.shape != types.shape:
        raise AnswerError(400, {"error": "the lengths differ"})
    return sound(ids + types, mask)


def samples(ids, mask=None):
    return {"y": sound(ids, mask)["y"] * next(_calls)}


def mixes_few_rows(ids, mask=None):
    if len(ids) > 16:
        raise AnswerError(400, {"error": "too many rows"})
    return mixes_rows(ids, mask)


def looks_back(ids, mask=None):
    """A row depends on the earlier ones alone, so the first is always as it would be by itself."""
    return {"y": sound(ids, mask)["y"].cumsum(axis=0)}


def as_wide_as_its_last_row(ids, mask=None):
    return {"y": np.ones((len(ids), 1 + (ids[-1, 0] < 0)), "f4")}


def sees_an_outlier(ids, mask=None):
    """As dynamic quantization does, though it spares most requests."""
    return {"y": sound(ids, mask)["y"] * np.float32(1 + (len(ids) > 1 and (ids[:, 0] < 0).any()))}


_SPLIT_RUNS = (sound, mixes_rows, samples, mixes_few_rows, looks_back, as_wide_as_its_last_row, sees_an_outlier)
SPLIT = {f"split_{run.__name__}": Model(run) for run in _SPLIT_RUNS}
HARMED = {run.__name__: run for run in (huge_logit, detector, generate, mixes_rows, one_for_all, no_batches)}
SEEDS = range(10)
RUNS = {"sound": sound, "ignores_mask": ignores_mask, "mixes_rows": mixes_rows, "windowed": windowed(24)}
RULES = {"masked": MASKED, "unmasked": UNMASKED, "trimmed": TRIMMED}
WITH_A_QUESTION = MASKED + '[inputs.question]\naxes = 1\nmask = "question_mask"\n'
DRAWN = [("sound", "masked"), ("sound", "trimmed"), *random.Random(0).sample([*itertools.product(RUNS, RULES)], 8)]
_calls = itertools.count()
MODELS = {
    **{name: Model(run) for name, run in HARMED.items()},
    **{
        name: Model(sound)
        for name in ("sound", "lone", "forgetful", "growing", "trims", "away", "tenants", "nonce", "giants")
    },
    **{name: Model(None, versions={"1": sound}) for name in ("upgraded", *(f"drawn{seed}" for seed in SEEDS))},
    **SPLIT,
    "audited": Model(sound),
    "picky": Model(
        lambda ids, mask: sound(ids, mask) if ids.min() >= 0 else {"z": ids}, outputs={"y": ("FP32", [-1, 1])}
    ),
    "windowed": Model(windowed(24)),
    "joins": Model(joins(100)),
    "joins_twins": Model(joins(100)),
    "joins_echoes": Model(joins(100)),
    "joins_all": Model(joins(None)),
    "joins_trimmed": Model(joins(40)),
    "attends": Model(attends),
    "told_its_size": Model(told_its_size),
    "flattens": Model(flattens),
    "adds_types": Model(adds_types),
    "deaf": Model(ignores_mask),
    "deafer": Model(ignores_mask),
    "bucketed": Model(windowed(24)),
    "cut_off": Model(first_tokens),
    "empty": Model(nan_for_empty),
    "outputs": Model(two_outputs),
    "unasked": Model(unasked),
    "firsts": with_parameters(lambda ids: {"firsts": str(ids[:, 0].tolist())}),
    "flags": with_parameters(lambda ids: {"flagged": 666} if (ids == 666_666).any() else {}),
    "timed": with_parameters(lambda ids: {"took": next(_calls), "unit": "ms"}),
}
FILES = {name: checked(name) for name in MODELS} | {
    "forgetful": checked("forgetful", UNMASKED),
    "trims": checked("trims", TRIMMED),
    "joins": checked("joins", WITH_A_QUESTION),
    "joins_echoes": checked("joins_echoes", WITH_A_QUESTION),
    "joins_twins": checked("joins_twins", WITH_A_QUESTION),
    "joins_all": checked("joins_all", WITH_A_QUESTION),
    "joins_trimmed": checked("joins_trimmed", WITH_A_QUESTION + "trim = true\n"),
    "attends": checked("attends", WITH_A_QUESTION),
    "told_its_size": checked("told_its_size", "[inputs.ids]\naxes = [1, 2]\n"),
    "flattens": checked("flattens", MASKED.replace("axes = 1", "axes = [1, 2]")),
    "adds_types": checked("adds_types", MASKED + "[inputs.types]\naxes = 1\n"),
    "deaf": checked("deaf", TRIMMED),
    "bucketed": checked("bucketed", MASKED + "fit = { buckets = [16, 64] }\n"),
    "deafer": checked("deafer", TRIMMED),
    "cut_off": checked("cut_off", MASKED + '[outputs.y]\nunpad = "ids"\n'),
    "audited": checked("audited", audit="every = 1"),
    "timed": checked("timed", batch='ignore_parameters = ["took"]'),
    "split_trimmed": checked("split_mixes_rows", TRIMMED),
    "giants": checked("giants", batch="max_elements = 400"),
    "ignored": checked("nonce", batch='ignore_headers = ["X-Nonce"]'),
    **{f"drawn{seed}": checked(f"drawn{seed}", RULES[DRAWN[seed][1]]) for seed in SEEDS},
}


@pytest.fixture(scope="module")
def pair():
    with MockUpstream(**MODELS) as mock, start_gateway(mock.url, **FILES) as server:
        yield mock, server
        assert "Traceback" not in server.log
        wait_until(lambda: server.metric("padserve_inflight_bytes") == 0)
        assert server.metric("padserve_gateway_requests_in_progress") == 0


@pytest.fixture
def upstream(pair):
    wait_until(lambda: pair[1].metric("padserve_inflight_bytes") == 0)
    pair[0].batches.clear()
    return pair[0]


@pytest.fixture(scope="module")
def clients(pair):
    yield (clients := Clients(pair[1]))
    clients.close()


def shapes(upstream):
    return [batch.inputs["ids"].shape for batch in upstream.batches]


def prove(gateway, clients, name, run=sound, **options):
    for seed in range(20):
        clients.expect(name, run, ragged(24, seed=seed, **options))
        if status_of(gateway, name)["batching"] == "proven":
            return
    raise AssertionError(status_of(gateway, name))


def is_batched(upstream, clients, name, run=sound, **options):
    """No trial has as many rows."""
    upstream.batches.clear()
    clients.expect(name, run, ragged(64, seed=99, **options))
    return max(rows for rows, _ in shapes(upstream)) > 3


def test_a_sound_model_is_batched_within_a_hundred_calls(gateway, upstream, clients):
    assert (gauge(gateway, "sound", "proven_length"), status_of(gateway, "sound")["batching"]) == (0, "proving")
    clients.expect("sound", sound, ragged(160))
    assert next(index for index, (rows, _) in enumerate(shapes(upstream)) if rows > 3) in range(16, 100)
    assert (gauge(gateway, "sound", "proven_length"), gauge(gateway, "sound", "drift")) == (40, 0)
    assert status_of(gateway, "sound")["why_alone"] is None


def test_a_lone_client_causes_no_trial(gateway, upstream, clients):
    for inputs in ragged(12):
        clients.expect("lone", sound, [inputs])
    assert (len(upstream.batches), gauge(gateway, "lone", "unbatched_requests_total")) == (12, 0)


@pytest.mark.parametrize("name", [*HARMED, "forgetful"])
def test_a_model_that_a_batch_harms_is_never_batched(gateway, clients, name):
    run = HARMED.get(name, sound)
    clients.expect(name, run, ragged(64))
    status = status_of(gateway, name)
    assert status["proven_length"] == 0
    if name != "generate":  # It passes a trial now and then by luck, so its failures may pass for a limit on length.
        assert (status["batching"], gauge(gateway, name, "drift")) == ("drift", 1)
    assert f"{name}.toml" in status["why_alone"]
    assert status["why_alone"] in gateway.log
    assert gauge(gateway, name, "unbatched_requests_total") > 0
    assert "only one row" not in gateway.log


def test_a_window_limits_the_batches_and_is_no_drift(gateway, upstream, clients):
    clients.expect("windowed", windowed(24), ragged(200, longest=48))
    assert is_batched(upstream, clients, "windowed", windowed(24), longest=16)
    assert 16 <= gauge(gateway, "windowed", "proven_length") <= 24
    assert "drift: padding changes the answers under windowed.toml" not in gateway.log


def questioned(count, seed=0, longest=60):
    questions = ragged(count, longest=longest, seed=seed + 100)
    return [x | {"question": y["ids"]} for x, y in zip(ragged(count, 3, longest, seed), questions, strict=True)]


def test_padding_one_input_pushes_no_other_past_a_limit(clients):
    """Each input has been tried at its greatest length, but never both in one request."""
    for seed in range(3):
        clients.expect("joins", joins(100), questioned(24, seed, longest=20))
    short, long = row(5)["ids"], row(58)["ids"]
    for first, second in (short, long), (long, short):
        clients.expect("joins", joins(100), [{"question": first, "ids": second}, *questioned(7, longest=20)] * 3)
    clients.expect("joins", joins(100), questioned(160))


def test_nor_when_the_token_that_is_pushed_out_equals_the_one_before(clients):
    def with_a_long_end(request):
        request["ids"][:, 1:] = request["ids"][:, -1:]
        return request

    for seed in range(3):
        clients.expect("joins_echoes", joins(100), questioned(24, seed, longest=20))
    short, long = row(5)["ids"], row(58)["ids"]
    for first, second in (short, long), (long, short):
        company = [with_a_long_end({"question": row(4, seed)["ids"], "ids": row(4, seed)["ids"]}) for seed in range(7)]
        clients.expect("joins_echoes", joins(100), [{"question": first, "ids": second}, *company] * 3)
    pair = [{"question": short, "ids": long}, {"question": long, "ids": short}]
    clients.expect("joins_echoes", joins(100), pair * 12)


def test_nor_does_trimming_one_let_more_of_the_other_in(clients):
    """Both are padded by their clients, so all requests have the same shapes."""

    def request(question_length, text_length):
        question = row(question_length, width=16)
        return row(text_length, width=32) | {"question": question["ids"], "question_mask": question["mask"]}

    for longest in (20, 28):
        clients.expect("joins_trimmed", joins(40), [request(4 + n % 3, longest - n % 8) for n in range(64)])


def test_inputs_with_a_mask_each_are_tried_apart_though_they_were_as_long_as_each_other(clients):
    clients.expect("joins_twins", joins(100), [x | {"question": x["ids"]} for x in ragged(96, longest=50)])
    twins = [x | {"question": x["ids"]} for x in [row(60), *ragged(7, longest=30)]]
    for requests in twins * 3, questioned(96):
        clients.expect("joins_twins", joins(100), requests)


def grid(height, width):
    return {"ids": row(height * width)["ids"].reshape(1, height, width)}


def test_nor_does_padding_one_axis(clients):
    small = [grid(height, width) for height in (2, 3) for width in (2, 3, 4, 5)]
    for requests in small * 8, [grid(15, 2), *small] * 3, [grid(2, 15), *small] * 3, [grid(2, 15), grid(15, 2)] * 16:
        clients.expect("flattens", flattens, requests)


def test_a_request_with_one_empty_input_goes_alone_and_ends_no_batching(gateway, upstream, clients):
    def alone(ids, question):
        return attends(ids, question, np.ones_like(ids), np.ones_like(question))

    requests = questioned(200, longest=12)
    for request in requests[::10]:
        request["question"] = request["question"][:, :0]
    clients.expect("attends", alone, requests)
    assert (gauge(gateway, "attends", "drift"), max(shapes(upstream))[0] > 3) == (0, True)
    assert gateway.metric('padserve_gateway_audits_total{model="attends",result="failed"}') == 0


def test_a_trial_cuts_no_row_whose_size_is_in_another_input(gateway, clients):
    sizes = np.random.default_rng(0).integers(3, 20, (120, 1, 2))
    clients.expect("told_its_size", told_its_size, [grid(*size[0]) | {"size": size} for size in sizes])
    assert status_of(gateway, "told_its_size")["batching"] == "proven"
    assert gateway.metric('padserve_gateway_audits_total{model="told_its_size",result="failed"}') == 0


def test_a_sound_model_of_two_inputs_is_batched(upstream, clients):
    clients.expect("joins_all", joins(None), questioned(160))
    assert max(rows for rows, _ in shapes(upstream)) > 3


def test_inputs_that_are_always_as_long_as_each_other_are_tried_so(upstream, clients):
    clients.expect("adds_types", adds_types, [x | {"types": x["ids"] % 2} for x in ragged(160)])
    assert max(rows for rows, _ in shapes(upstream)) > 3
    assert all(batch.inputs["ids"].shape == batch.inputs["types"].shape for batch in upstream.batches)


def test_new_lengths_take_a_few_trials_in_all(gateway, clients):
    def comparisons():
        return gateway.metric('padserve_gateway_audits_total{model="growing",result="passed"}')

    prove(gateway, clients, "growing")
    before = comparisons()
    clients.expect("growing", sound, ragged(160, 41, 400))
    assert gauge(gateway, "growing", "proven_length") > 380
    assert comparisons() - before <= 8 + 16, "eight of them are audits"


def test_requests_too_long_to_share_a_batch_hold_up_no_proof(gateway, clients):
    clients.expect("giants", sound, [row(300) if index % 3 == 0 else x for index, x in enumerate(ragged(96))])
    assert 0 < gauge(gateway, "giants", "proven_length") <= 40


@pytest.mark.parametrize(("name", "width"), [("split_mixes_rows", 0), ("split_trimmed", 64)])
def test_a_large_request_goes_whole_to_a_model_that_mixes_rows(clients, name, width):
    for rows in (17, 40, 100):
        clients.expect(name, mixes_rows, [row(50, width=width, rows=rows)])


def ending_below_zero(rows):
    ids = row(5, rows=rows)["ids"]
    ids[-1, 0] = -1
    return {"ids": ids}


@pytest.mark.parametrize("run", [looks_back, as_wide_as_its_last_row])
def test_so_it_does_where_only_later_rows_or_parts_show_it(clients, run):
    clients.expect(f"split_{run.__name__}", run, [ending_below_zero(40)])


def test_after_a_drift_more_parts_are_checked(gateway, clients):
    name = "split_sees_an_outlier"
    clients.expect(name, sees_an_outlier, [{"ids": -x["ids"]} for x in ragged(64)])
    assert status_of(gateway, name)["batching"] == "drift"
    clients.expect(name, sees_an_outlier, [ending_below_zero(40)])


def test_one_replicas_proof_vouches_for_no_other():
    with (
        MockUpstream(m=Model(sound)) as first,
        MockUpstream(m=Model(mixes_rows)) as second,
        start_gateway([first.url, second.url], m=checked("m")) as server,
    ):
        clients, requests = Clients(server), [row(length, rows=100) for length in range(20, 30)]
        clients.expect("m", sound, ragged(300))
        answers = [clients.ask("m", request)[0]["y"] for request in requests]
        clients.close()
    for request, answer in zip(requests, answers, strict=True):
        assert any(np.allclose(answer, run(**request)["y"]) for run in (sound, mixes_rows))


@pytest.mark.parametrize("name", ["split_sound", "split_samples"])
def test_it_stays_split_where_that_changes_nothing(upstream, clients, name):
    assert clients.ask(name, row(5, rows=40))[0]["y"].shape == (40, 1)
    assert max(shapes(upstream)) == (16, 5)


def test_it_is_answered_in_parts_by_an_upstream_that_refuses_it_whole(clients):
    ids = row(5, rows=32)["ids"]
    expected = np.vstack([mixes_rows(half)["y"] for half in np.split(ids, 2)])
    np.testing.assert_allclose(clients.ask("split_mixes_few_rows", {"ids": ids})[0]["y"], expected, rtol=1e-5)


def test_another_version_is_proven_anew(gateway, upstream, clients):
    prove(gateway, clients, "upgraded")
    upstream.models["upgraded"].versions = {"2": ignores_mask}
    clients.expect("upgraded", ignores_mask, ragged(48))
    assert gauge(gateway, "upgraded", "drift") == 1
    upstream.models["upgraded"].versions = {"3": sound}
    prove(gateway, clients, "upgraded")
    assert gauge(gateway, "upgraded", "drift") == 0


def test_an_upstream_that_was_not_ready_is_proven_anew(gateway, upstream, clients):
    prove(gateway, clients, "away")
    upstream.models["away"].is_ready = False
    wait_until(lambda: gateway.http.get("/v2/models/away/ready").status_code == 503)
    upstream.models["away"] = Model(ignores_mask)
    clients.expect("away", ignores_mask, ragged(32))


def test_a_failed_audit_ends_the_batching(gateway, upstream, clients):
    prove(gateway, clients, "audited")
    upstream.models["audited"].run = ignores_mask
    clients.map(lambda inputs: clients.ask("audited", inputs), ragged(32))
    wait_until(lambda: gauge(gateway, "audited", "proven_length") == 0)
    clients.expect("audited", ignores_mask, ragged(32))
    assert gauge(gateway, "audited", "drift") == 1


def test_trim_is_proven_by_a_lone_client(gateway, upstream, clients):
    for _ in range(9):
        clients.expect("trims", sound, [row(5, width=64)])
        wait_until(lambda: gateway.metric("padserve_inflight_bytes") == 0)
    assert shapes(upstream)[:17] == [(1, 64), (1, 5)] * 8 + [(1, 5)]


def test_trim_is_never_used_for_a_model_that_ignores_its_mask(gateway, clients):
    for inputs in ragged(12, width=64) + ragged(4, width=64, rows=3):
        clients.expect("deaf", ignores_mask, [inputs])
    assert gauge(gateway, "deaf", "drift") == 1


def test_rows_with_an_empty_mask_go_alone_and_end_no_batching(gateway, upstream, clients):
    prove(gateway, clients, "empty", width=40)
    empty = {"ids": np.ones((1, 4), "i8"), "mask": np.zeros((1, 4), "i8")}
    clients.expect(
        "empty", nan_for_empty, [x for pair in zip(ragged(16, width=40), [empty] * 16, strict=True) for x in pair]
    )
    assert all(len(batch.inputs["mask"]) == 1 or batch.inputs["mask"].any(1).all() for batch in upstream.batches)
    assert (gauge(gateway, "empty", "drift"), gauge(gateway, "empty", "proven_length")) == (0, 40)


def test_a_request_whose_reply_is_unusable_undoes_no_proof(gateway, clients):
    prove(gateway, clients, "picky")
    assert clients.post("picky", {"ids": np.array([[-1]])}).status_code == 502
    assert status_of(gateway, "picky")["batching"] == "proven"


def test_a_proof_of_one_output_is_none_of_another_and_a_drift_is_its_kinds_alone(gateway, upstream, clients):
    for seed in range(4):
        clients.expect("outputs", sound, ragged(24, seed=seed), outputs=[{"name": "y"}])
    clients.expect("outputs", two_outputs, ragged(32))
    upstream.batches.clear()
    clients.expect("outputs", sound, ragged(64), outputs=[{"name": "y"}])
    assert (gauge(gateway, "outputs", "drift"), max(shapes(upstream))[0] > 3) == (1, True)


def test_outputs_that_nobody_asked_for_end_no_batching(gateway, upstream, clients):
    clients.expect("unasked", sound, ragged(160), outputs=[{"name": "y"}])
    assert (gauge(gateway, "unasked", "drift"), max(shapes(upstream))[0] > 3) == (0, True)


def test_parameters_that_depend_on_the_rows_reach_no_other_client(gateway, clients):
    requests = ragged(48)
    for inputs, (_, reply) in zip(requests, clients.map(lambda x: clients.ask("firsts", x), requests), strict=True):
        assert reply["parameters"] == {"firsts": str(inputs["ids"][:, 0].tolist())}
    assert "'firsts' differs; if no client needs it, add it to batch.ignore_parameters" in gateway.log


def test_nor_does_one_that_no_trial_showed(gateway, clients):
    prove(gateway, clients, "flags")
    requests = ragged(8, 10, 12)
    requests[3]["ids"][0, 0] = 666_666
    replies = clients.map(lambda inputs: clients.ask("flags", inputs)[1], requests)
    assert ["parameters" in reply for reply in replies] == [index == 3 for index in range(8)]


def test_an_ignored_parameter_is_not_compared_nor_given_to_a_batchs_clients(gateway, clients):
    assert clients.ask("timed", row(5))[1]["parameters"].keys() == {"took", "unit"}
    prove(gateway, clients, "timed")
    replies = clients.map(lambda inputs: clients.ask("timed", inputs)[1], ragged(32))
    assert {"unit": "ms"} in [reply["parameters"] for reply in replies]


def test_headers_are_sent_on_and_keep_requests_apart(upstream, clients):
    def ask(index):
        scale = 1 + index % 2
        headers = {"X-Scale": str(scale), "cookie": "a=b", "x-request-id": f"r{index}"}
        return clients.ask("tenants", {"ids": np.full((1, 3 + index % 3), scale)}, headers=headers)

    clients.map(ask, range(160))
    assert max(shapes(upstream))[0] > 1
    for batch in upstream.batches:
        assert set(batch.inputs["ids"][:, 0].tolist()) == {int(batch.headers["x-scale"])}
        assert "cookie" not in batch.headers


def test_a_header_that_keeps_all_requests_apart_is_named_once(gateway, upstream, clients):
    def ask_all(name):
        upstream.batches.clear()
        clients.map(lambda n: clients.ask(name, row(3 + n % 5), headers={"x-nonce": str(n)}), range(96))
        return max(shapes(upstream))[0]

    assert ask_all("nonce") == 1
    assert any(ask_all("ignored") > 3 for _ in range(10)), "on a busy machine the proof takes more than one wave"
    assert not any("x-nonce" in batch.headers for batch in upstream.batches)
    assert gateway.log.count("requests differ in the header 'x-nonce'") == 1
    assert "ignore_headers" in status_of(gateway, "nonce")["why_alone"]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_reply_differs_from_the_direct_one(gateway, upstream, clients, seed):
    """Each draw is a model, a file and traffic. Then the model is swapped for another, while requests are under way."""
    rng, name, (first, rule) = random.Random(seed), f"drawn{seed}", DRAWN[seed]
    versions = {"1": RUNS[first], "2": RUNS[rng.choice([*RUNS])]}
    model, longest = upstream.models[name], rng.choice([20, 48])
    model.versions = {"1": versions["1"]}

    def ask(job):
        index, inputs = job
        if index == 110:
            model.versions = {"2": versions["2"]}
        outputs, reply = clients.ask(name, inputs)
        np.testing.assert_allclose(outputs["y"], versions[reply["model_version"]](**inputs)["y"], rtol=0.02)

    width = longest + 4 if rule == "trimmed" else 0
    requests = [row(rng.randint(2, longest), rng.getrandbits(32), width, rng.choice([1, 1, 1, 3])) for _ in range(150)]
    clients.map(ask, list(enumerate(requests))[:100])
    if first in ("sound", "windowed") and rule != "unmasked" and (first == "sound" or longest + 4 <= 24):
        assert status_of(gateway, name)["batching"] == "proven"
    clients.map(ask, list(enumerate(requests))[100:])


def test_padding_a_trimmed_row_back_to_its_width_proves_nothing_of_trimming(pair, upstream, clients):
    for length in [63, *range(4, 16)]:
        clients.expect("deafer", ignores_mask, [row(length, width=64)])
    assert status_of(pair[1], "deafer")["proven_length"] == 0


def test_an_output_that_is_cut_off_at_a_limit_is_not_batched_just_past_it(pair, upstream, clients):
    prove(pair[1], clients, "cut_off", first_tokens, shortest=3, longest=24)
    for lengths in [(3, 26)] * 3 + [(20, 26)] * 3:  # Cut in proportion, 3 of 26 still keeps 3 of 24, but 20 keeps 19.
        clients.expect("cut_off", first_tokens, list(map(row, lengths)))
    status = status_of(pair[1], "cut_off")
    assert (status["batching"], status["proven_length"] <= 24) == ("proven", True)


def test_a_bucket_within_the_window_is_proven_though_the_next_is_past_it(pair, upstream, clients):
    for _ in range(3):
        clients.map(lambda length: clients.ask("bucketed", row(length)), [5, 9, 60])
    wait_until(lambda: pair[1].metric("padserve_inflight_bytes") == 0)
    assert pair[1].metric('padserve_gateway_audits_total{model="bucketed",result="failed"}') <= 2
    prove(pair[1], clients, "bucketed", shortest=3, longest=16)
    assert status_of(pair[1], "bucketed")["proven_length"] == 16
