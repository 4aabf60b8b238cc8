"""`padserve verify` fails every wrong file from one sample, and passes the right ones."""

import numpy as np
import pytest
from click.testing import CliRunner

from padserve.cli import main
from tests.gateway.models import file, sentence
from tests.gateway.wrong_files import MODELS, RIGHT, WRONG, sample_for
from tests.support.upstream import AnswerError, MockUpstream, Model, pack
from tools.upstreams import gateway as start_gateway

IDS = "[inputs.ids]\naxes = 1\n"


def static(ids):
    if ids.shape[1] not in (8, 16):
        raise AnswerError(400, {"error": "unexpected shape"})
    return {"total": ids.sum(1)}


def even(ids):
    if ids.shape[1] % 6:
        raise AnswerError(400, {"error": "unexpected shape"})
    return {"width": np.full(len(ids), ids.shape[1] / 8)}


def count_rows(ids):
    outputs = {"y": np.ones(len(ids))}
    raise AnswerError(200, *pack(outputs, "outputs", parameters={"rows": len(ids)}))


OTHERS = {
    "width": Model(lambda ids: {"width": np.full(len(ids), ids.shape[1] / 8)}),
    "noisy": Model(lambda ids: {"logits": np.full(len(ids), 72 + 5e-5 * ids.shape[1])}),
    "static": Model(static),
    "even": Model(even),
    "mixing": Model(lambda x: {"y": x / x.max()}),
    "banned": Model(lambda ids: {"logits": np.tile([-1e9, ids.shape[1]], (len(ids), 1))}),
    "detector": Model(lambda ids: {"box": np.tile([10.1, 20, 630, 470, 0.9 - ids.shape[1] / 50], (len(ids), 1))}),
    "half": Model(lambda ids: {"y": np.full(len(ids), 1 + ids.shape[1] / 1000, "f2")}),
    "coarse": Model(lambda ids: {"y": np.full(len(ids), 1 + ids.shape[1] / 64, "f4") - 6 / 64}),
    "counted": Model(count_rows),
    "summary": Model(lambda ids: {"y": np.ones((1, 2))}),
}
FILES = {
    **{name: file(model, rule, wait=10_000) for name, (model, rule) in (RIGHT | WRONG).items()},
    "width": file("width", IDS),
    "single": file("width", IDS, "max_size = 1"),
    "capped": file("width", IDS + "fit = { max_shape = 7 }"),
    "noisy": file("noisy", IDS),
    "buckets": file("static", IDS + "fit = { buckets = [8, 16] }"),
    "one shape": file("static", IDS + "fit = { shape = 8 }"),
    "even": file("even", IDS),
    "mixing": file("mixing"),
    **{name: file(name, IDS) for name in ("banned", "detector", "half", "coarse", "counted", "summary")},
    "uncounted": file("counted", IDS, 'ignore_parameters = ["rows"]'),
}


@pytest.fixture(scope="module")
def pair():
    with MockUpstream(**MODELS, **OTHERS) as mock, start_gateway(mock.url, **FILES) as server:
        yield mock, server
        assert "Traceback" not in server.log


@pytest.fixture
def verify(pair, tmp_path):
    def run(name, *samples, flags=()):
        pair[0].batches.clear()
        paths = [str(tmp_path / f"{index}.npz") for index in range(len(samples))]
        for path, sample in zip(paths, samples, strict=True):
            np.savez(path, **sample)
        return CliRunner().invoke(main, ["verify", name, *paths, "--url", pair[1].url, *flags])

    return run


@pytest.mark.parametrize("name", WRONG)
@pytest.mark.parametrize("length", [8, 13])
def test_a_wrong_file_fails_from_one_sample(verify, name, length):
    result = verify(name, sample_for(WRONG[name][0], length))
    assert (result.exit_code, "padding changes the answers" in result.output) == (1, True), result.output


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.parametrize("length", [8, 13])
def test_a_right_file_passes(verify, name, length):
    result = verify(name, sample_for(RIGHT[name][0], length))
    assert result.exit_code == 0, result.output


def test_a_pass_lists_each_output(verify):
    lines = verify("masked", sample_for("encoder", 5)).output.splitlines()
    assert [line.split() for line in lines[2:]] == [["mean", "0"], ["tokens", "0"]]


def test_what_trim_cuts_off_is_not_held_against_it(verify):
    sample = {"ids": sentence(20, rows=2), "mask": (np.arange(20) < [[3], [11]]).astype("i8")}
    assert verify("trimmed", sample).exit_code == 0


@pytest.mark.parametrize("name", ["width", "single"])
def test_the_sample_goes_as_it_is_and_then_half_as_long_again(verify, pair, name):
    result = verify(name, {"ids": sentence(6)})
    assert [batch.inputs["ids"].shape[1] for batch in pair[0].batches][:2] == [6, 9]
    assert (result.exit_code, result.output.splitlines()[2].split()[:3]) == (1, ["width", "0.375", "0.5"])
    assert "0.npz, 6 long, in a batch of 9" in result.output


@pytest.mark.parametrize(
    ("name", "flags", "code"),
    [
        ("width", ["--tolerance", "0.4"], 0),
        ("width", ["--tolerance", "0.3"], 1),
        ("width", ["--relative", "0.51"], 0),
        ("width", ["--relative", "0.4"], 1),
        ("width", ["--relative", "0.4", "--tolerance", "1"], 1),
        ("noisy", [], 0),
        ("banned", [], 1),
        ("detector", [], 1),
        ("half", [], 0),
        ("half", ["--relative", "1e-4"], 1),
        ("coarse", [], 0),
        ("coarse", ["--relative", "0.02"], 1),
        ("summary", [], 1),
        ("uncounted", [], 0),
        ("noisy", ["--tolerance", "1e-4"], 1),
    ],
)
def test_the_bounds(verify, name, flags, code):
    assert verify(name, {"ids": sentence(6)}, flags=flags).exit_code == code


def test_a_parameter_that_follows_the_rows_is_named_with_its_remedy(verify):
    result = verify("counted", {"ids": sentence(6)})
    assert (result.exit_code, "parameters.rows" in result.output, "ignore_parameters" in result.output) == (1, 1, 1)


def test_another_shape_passes_no_bound(verify):
    result = verify("no unpad", sample_for("encoder", 6), flags=["--tolerance", "inf"])
    assert (result.exit_code, "float32 [1, 6] alone, and float32 [1, 9] in a batch" in result.output) == (1, True)


def test_a_model_that_refuses_the_bare_shape(verify):
    result = verify("buckets", {"ids": sentence(5)})
    assert (result.exit_code, "the first answer has fit's padding, to ids 8" in result.output) == (0, True)


def test_agreement_in_labels_alone_is_said_to_prove_little(verify):
    assert "no output is a float" in verify("buckets", {"ids": sentence(8)}).output
    assert "no output is a float" not in verify("noisy", {"ids": sentence(8)}).output


def test_a_model_that_takes_only_some_lengths_is_still_compared(verify):
    assert "in a batch of 12" in verify("even", {"ids": sentence(6)}).output


@pytest.mark.parametrize(("name", "length"), [("one shape", 5), ("capped", 7)])
def test_no_difference_is_printed_for_a_comparison_that_was_not_made(verify, name, length):
    result = verify(name, {"ids": sentence(length)})
    assert (result.exit_code, "was not compared" in result.output, "largest" in result.output) == (1, True, False)


def test_a_model_that_mixes_its_rows_fails(verify):
    assert "beside another row" in verify("mixing", {"x": np.ones((1, 3))}).output


def test_a_bad_sample_is_named(pair, verify, tmp_path):
    assert "0.npz: the input ids is required" in verify("masked", {"tokens": sentence(3)}).output
    (tmp_path / "bad.npz").write_text("1 2 3")
    assert "bad.npz is not a .npz file" in CliRunner().invoke(main, ["verify", "m", str(tmp_path / "bad.npz")]).output
