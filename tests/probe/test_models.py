"""`padserve probe` finds the true file of each kind of model, and the true cause where there is none."""

import re
import tomllib

import numpy as np
import pytest

from padserve.gateway.rule import Rule
from padserve.gateway.tables import Formula
from padserve.probe.formulas import find_formula
from tests.probe.models import LEFT, LIMITED, REFUSED, TRUE, ragged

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


@pytest.mark.parametrize("name", TRUE)
def test_the_file_is_the_true_one(probe, mock, name):
    file = file_of(probe(name))
    assert {key: file.get(key, {}) for key in TRUE[name]} == TRUE[name]
    assert (file.get("batch"), file["audit"]) == (BATCH.get(name), {"on_drift": "isolate"})
    assert file["upstream"] == {"url": mock.url, "model": name}
    assert len(mock.batches) < 170


@pytest.mark.parametrize(("cause", "name"), [(cause, name) for cause, names in REFUSED.items() for name in names])
def test_a_refusal_names_its_cause_and_writes_nothing(probe, tmp_path, cause, name):
    (out := tmp_path / "model.toml").write_text("mine")
    result = probe(name, "--out", out)
    assert (result.exit_code, result.stdout, out.read_text(), list(tmp_path.iterdir())) == (1, "", "mine", [out])
    assert [each for each in REFUSED if each in result.stderr] == [cause]
    assert float(re.search(r"difference (?:is|of) (\S+)", result.stderr.splitlines()[-1])[1]) > 0.02
    assert ("ragged twice" in result.stderr) == (name == "attention_map")


def test_a_wider_tolerance_passes_more_and_goes_to_the_audit(probe):
    file = file_of(probe("quantized", "--tolerance", 0.5))
    assert (file["inputs"], file["audit"]["tolerance"]) == ({"ids": ragged(mask="mask")}, 0.5)


@pytest.mark.parametrize("name", ["framed", "indifferent"])
def test_it_asks_for_samples_where_made_up_inputs_will_not_do(probe, name):
    result = probe(name)
    assert (result.exit_code, result.stdout, "give samples" in result.stderr) == (1, "", True)


@pytest.mark.parametrize("sent", ["abc", "b"])
def test_one_sample_gives_other_lengths_and_shows_the_made_inputs(probe, tmp_path, sent):
    sample = {"a": np.arange(6)[None], "b": np.array([[101, 70, 2003, 9, 812, 102]], "i4"), "c": np.ones((1, 6))}
    file = file_of(probe("framed", *saved(tmp_path, {name: sample[name] for name in sent})))
    assert file["inputs"] == {"b": ragged(fit=LEFT | LIMITED, mask="c", positions="a")}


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
