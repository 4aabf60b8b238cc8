"""`padserve probe` finds the true file of each kind of model, and the true cause where there is none."""

import re
import tomllib

import numpy as np
import pytest

from padserve.gateway.rule import Rule
from padserve.gateway.tables import Formula
from padserve.probe.outputs import find_formula
from tests.probe.models import IDS, LEFT, PLACES, REFUSED, SAMPLES, TRUE, WAVE, encode, pooled, ragged, served
from tests.support.upstream import AnswerError, pack

BATCH = {"static_rows": {"sizes": [4]}, "unstated_rows": {"max_size": 8}}


def file_of(result):
    assert result.exit_code == 0, result.output
    Rule.parse(file := tomllib.loads(result.stdout))
    return file


def saved(folder, *samples):
    paths = [folder / f"{place}.npz" for place in range(len(samples))]
    for path, sample in zip(paths, samples, strict=True):
        np.savez(path, **sample)
    return paths


def assert_safe(mock, samples=()):
    """A number for each row may be a length, and any other integer an id."""
    given = [array for sample in samples for array in sample.values()]
    sent = [array for batch in mock.batches for array in batch.inputs.values()]
    assert max(max(array.shape) for array in sent) <= max([512, *(max(array.shape) for array in given)])
    ids = [array for array in sent if array.dtype.kind == "i" and array.size > len(array)]
    largest = max((array.max() for array in given if array.dtype.kind == "i"), default=99)
    assert all(array.min() >= 0 and array.max() <= largest for array in ids)


@pytest.mark.parametrize("name", TRUE)
def test_the_file_is_the_true_one(probe, mock, tmp_path, name):
    file = file_of(probe(name, *saved(tmp_path, *SAMPLES.get(name, ()))))
    assert {key: file.get(key, {}) for key in TRUE[name]} == TRUE[name]
    assert (file.get("batch"), file["audit"]) == (BATCH.get(name), {"on_drift": "isolate"})
    assert file["upstream"] == {"default_url": mock.url, "model": name}
    assert len(mock.batches) < 170
    assert_safe(mock, SAMPLES.get(name, ()))


@pytest.mark.parametrize(("cause", "name"), [(cause, name) for cause, names in REFUSED.items() for name in names])
def test_a_refusal_names_its_cause_and_writes_nothing(probe, tmp_path, cause, name):
    (out := tmp_path / "model.toml").write_text("mine")
    samples = saved(tmp_path, *SAMPLES.get(name, ()))
    result = probe(name, *samples, "--out", out)
    assert (result.exit_code, result.stdout, out.read_text()) == (1, "", "mine")
    assert set(tmp_path.iterdir()) == {out, *samples}
    assert [each for each in REFUSED if each in result.stderr] == [cause]
    assert float(re.search(r"difference (?:is|of) (\S+)", result.stderr.splitlines()[-1])[1]) > 0.02
    assert ("ragged twice" in result.stderr) == (name == "attention_map")


def test_a_wider_tolerance_passes_more_and_goes_to_the_audit(probe):
    file = file_of(probe("quantized", "--tolerance", 0.5))
    assert (file["inputs"], file["audit"]["tolerance"]) == ({"ids": ragged(mask="mask")}, 0.5)


@pytest.mark.parametrize("name", ["framed", "indifferent", "speech", "long_speech"])
def test_it_asks_for_samples_where_made_up_inputs_will_not_do(probe, name):
    result = probe(name)
    assert (result.exit_code, result.stdout, "give samples" in result.stderr) == (1, "", True)


@pytest.mark.parametrize("sent", ["abc", "b"])
def test_one_sample_gives_other_lengths_and_shows_the_made_inputs(probe, tmp_path, sent):
    sample = {"a": np.arange(6)[None], "b": np.array([[101, 70, 2003, 9, 812, 102]], "i4"), "c": np.ones((1, 6))}
    file = file_of(probe("framed", *saved(tmp_path, {name: sample[name] for name in sent})))
    if "a" in sent:
        assert file["inputs"] == {"b": ragged(fit=LEFT, mask="c", positions="a")}
    else:
        assert file["inputs"] == {"b": ragged(fit=LEFT, mask="c"), "a": {"like": "b"}}


@pytest.mark.parametrize(
    ("name", "positions", "is_made"),
    [
        ("from_two", None, False),
        ("from_two", [2, 3, 4, 5, 0, 0], False),
        ("from_two", [1, 2, 3, 4, 0, 0], False),
        ("from_two", [0, 1, 2, 3, 0, 0], True),
        ("from_two_by_default", None, False),
        ("from_two_by_default", [0, 1, 2, 3, 0, 0], False),
    ],
)
def test_positions_are_made_only_where_they_are_shown_to_start_at_0(probe, tmp_path, name, positions, is_made):
    sample = {"ids": [[70, 9, 812, 33, 0, 0]], "mask": [[1, 1, 1, 1, 0, 0]], "position_ids": [positions]}
    inputs = file_of(probe(name, *saved(tmp_path, *[sample] * bool(positions))))["inputs"]
    made = {"ids": ragged(mask="mask", positions="position_ids")}
    assert inputs == (made if is_made else {"ids": ragged(mask="mask"), "position_ids": {"like": "ids"}})


def test_an_input_with_no_ragged_axis_keeps_the_values_of_its_samples(probe, mock, tmp_path):
    settings = {"scales": [[0, 1.25, 0]], "speed": [1.0], "speaker": [2]}
    sample = {"ids": [[1, 20, 59, 0, 24, 31, 2]], "count": [7], **settings}
    assert file_of(probe("voice", *saved(tmp_path, sample)))["inputs"] == {"ids": ragged(lengths="count")}
    sent = [(name, array) for batch in mock.batches for name, array in batch.inputs.items() if name in settings]
    assert all((array == settings[name]).all() for name, array in sent)
    assert_safe(mock, [{"ids": np.array(sample["ids"])}])


def test_one_sample_is_enough_for_a_model_with_no_ragged_axis(probe, tmp_path):
    assert "inputs" not in file_of(probe("fixed", *saved(tmp_path, {"x": np.ones((1, 6)), "text": [["a"]]})))


def test_generated_text_is_refused_with_samples_and_without(probe, tmp_path):
    result = probe("generate")
    assert (result.exit_code, "as generated text does" in result.stderr) == (1, True), result.stderr
    result = probe("generate", *saved(tmp_path, {"ids": [[7, 2500, 31, 9]]}, {"ids": [[5, 80, 41]]}))
    assert (result.exit_code, "as with generated text" in result.stderr) == (1, True), result.stderr


def test_an_output_that_was_shorter_even_once_is_not_taken_for_fixed(probe, mock):
    def run(ids):
        return {"sequences": np.repeat(ids.sum(1, keepdims=True), 2 if (ids == 1).all() else 8, axis=1)}

    mock.models["ends_on_1"] = served(run, ids=IDS)
    result = probe("ends_on_1")
    assert (result.exit_code, "as generated text does" in result.stderr) == (1, True), result.stderr


def test_a_stride_that_short_lengths_do_not_show_needs_samples(probe, mock):
    mock.models["hops"] = served(lambda wave: {"y": wave[:, ::320]}, wave=WAVE)
    result = probe("hops")
    assert (result.exit_code, "do not show how y grows" in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize("shape", [(1, 8), (5,), ()])
def test_an_output_that_is_not_one_to_a_row_is_the_cause(probe, mock, shape):
    mock.models["summary"] = served(lambda ids: {"y": np.full(shape, ids.sum() / 7)}, ids=IDS)
    result = probe("summary")
    assert (result.exit_code, "is not one to a row" in result.stderr, "samples" in result.stderr) == (1, True, False)


def test_a_parameter_that_follows_the_rows_must_be_ignored(probe, mock):
    def run(ids, mask):
        raise AnswerError(200, *pack(pooled(ids, mask), "outputs", parameters={"tokens": int(mask.sum()), "by": "me"}))

    mock.models["billed"] = served(run, ids=IDS, mask=IDS)
    result = probe("billed")
    assert (result.exit_code, "'tokens'" in result.stderr, "ignore_parameters" in result.stderr) == (1, True, True)
    assert file_of(probe("billed", "--ignore-parameter", "tokens"))["batch"] == {"ignore_parameters": ["tokens"]}


def test_named_token_types_and_positions_stay_within_their_tables(probe, mock):
    def run(ids, mask, types, positions):
        return {"y": encode(ids, mask, types)[:, 0] + PLACES[positions[:, 0]]}

    mock.models["bert"] = served(run, input_ids=IDS, attention_mask=IDS, token_type_ids=IDS, position_ids=IDS)
    assert file_of(probe("bert"))["inputs"]["token_type_ids"] == {"like": "input_ids"}
    assert max(np.max(batch.inputs.get("token_type_ids", 0)) for batch in mock.batches) <= 1


def test_a_sample_that_cannot_be_stretched_sets_no_limit(probe, tmp_path):
    file = file_of(probe("rising", *saved(tmp_path, {"times": np.arange(1.0, 31)[None] ** 2})))
    assert file["inputs"] == {"times": ragged()}


def test_samples_of_a_signal(probe, tmp_path):
    waves = [np.random.default_rng(n).standard_normal((2, n)) for n in (500, 731)]
    samples = [{"a": wave, "b": np.ones(2), "c": np.ones(2)} for wave in waves]
    assert file_of(probe("with_fractions", *saved(tmp_path, *samples)))["inputs"] == TRUE["with_fractions"]["inputs"]


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        ({"tokens": np.ones((1, 3))}, "0.npz: the model has no input 'tokens', but only ids"),
        ({"ids": np.ones(3)}, "0.npz: ids has the shape [3], and the model takes [-1, -1]"),
        ({}, "0.npz: axis 0 of all inputs"),
        ({"ids": np.array([["a"]])}, "the model takes INT64"),
        ({"ids": np.full((1, 3), 50_000)}, "the model refuses the samples"),
    ],
)
def test_a_bad_sample_is_named(probe, tmp_path, sample, words):
    result = probe("pad_id", *saved(tmp_path, sample))
    assert (result.exit_code, words in result.stderr) == (1, True), result.stderr


def test_trim_is_written_once_it_is_proven(probe):
    assert file_of(probe("last_logits", "--trim"))["inputs"]["input_ids"]["trim"] is True
    table = file_of(probe("short_refused", "--trim"))["inputs"]["ids"]
    assert table == ragged(fit={"min_shape": 5}, mask="mask", trim=True)


def test_trim_is_refused_where_a_clients_padding_counts(probe):
    result = probe("half_masked", "--trim")
    assert (result.exit_code, result.stdout, "with trim" in result.stderr) == (1, "", True), result.stderr


def test_with_no_mask_there_is_no_trim(probe):
    result = probe("pad_id", "--trim")
    assert (file_of(result)["inputs"], "has no trim" in result.stderr) == (TRUE["pad_id"]["inputs"], True)


@pytest.mark.parametrize(
    "formula", [(1, -80, 320), (1, 3, 4), (2, 1, 1), (160, -247, 441), (3, -4, 2), (256, 0, 1), (1, 0, 4096)]
)
def test_a_formula_is_found_exactly(formula):
    true = Formula(*formula)
    points = {length: true.of(length) for length in (1, 1535, 1536, 3500, 24_576)}
    assert find_formula(points, range(1, 24_577), true.of) == true


@pytest.mark.parametrize("size", [lambda n: n + n % 2, lambda n: min(n, 512), lambda n: n * n])
def test_no_formula_is_found_where_there_is_none(size):
    assert find_formula({n: size(n) for n in (1, 23, 24, 55, 1536)}, range(1, 1537), size) is None
