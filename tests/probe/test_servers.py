"""`padserve probe` and its server: transports, keys, odd names and faults."""

import tomllib

import grpc
import numpy as np
import pytest

from padserve.probe import subject
from tests.probe.models import IDS, MODELS, TRUE, pad_id, pooled, served
from tests.support.certificates import make_certificate
from tests.support.grpc_upstream import GrpcUpstream
from tests.support.server import free_port
from tests.support.upstream import AnswerError, MockUpstream, Model

KEY = "a-secret-key"


def fails_with(result, words):
    return (result.exit_code, result.stdout, words in result.stderr) == (1, "", True)


def test_grpc(probe):
    def model(inputs, request, context):
        if inputs["ids"].min() < 0 or inputs["ids"].max() > 50:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "no such word")
        with np.errstate(all="ignore"):
            return pad_id(**inputs)

    with GrpcUpstream(model, [("ids", *IDS)]) as server:
        assert tomllib.loads(probe("m", url=server.url).stdout)["inputs"] == TRUE["pad_id"]["inputs"]


def test_tls_json_and_a_key_that_stays_out_of_the_file(probe, tmp_path, monkeypatch):
    monkeypatch.setenv("THE_KEY", KEY)
    certificate, key = make_certificate(tmp_path)
    out = tmp_path / "models" / "any.toml"
    with MockUpstream(False, (certificate, key), m=MODELS["last_word"]) as server:
        result = probe("m", "--api-key-env", "THE_KEY", "--ca-file", certificate, "--out", out, url=server.url)
    assert (result.exit_code, result.stdout, KEY in result.stderr + out.read_text()) == (0, "", False)
    assert {batch.headers["authorization"] for batch in server.batches} == {f"Bearer {KEY}"}
    table = {"url": server.url, "model": "m", "api_key_env": "THE_KEY", "ca_file": str(certificate)}
    assert tomllib.loads(out.read_text())["upstream"] == table


def test_any_name_makes_valid_toml(probe, mock):
    ids, mask, output = 'a."b"\\\n#', "größe 😀\x7f", "y:0"
    mock.models["odd"] = served(lambda ids, mask: {output: np.sin(ids) * mask}, **{ids: IDS, mask: ("BOOL", [-1, -1])})
    file = tomllib.loads(probe("odd").stdout)
    assert (file["inputs"], file["outputs"]) == ({ids: {"axes": [1], "mask": mask}}, {output: {"unpad": ids}})


def test_what_cannot_be_probed_gets_a_clear_error(probe, mock):
    mock.models["bare"] = Model(pad_id)
    assert fails_with(probe("nobody"), "gives no model 'nobody'")
    assert fails_with(probe("bare"), "has no metadata")
    assert fails_with(probe("m", url=f"http://127.0.0.1:{free_port()}"), "cannot be reached")
    assert fails_with(probe("m", url=f"grpc://127.0.0.1:{free_port()}"), "cannot be reached")
    assert fails_with(probe("m", url="127.0.0.1:8000"), "must begin with http://")
    assert fails_with(probe("pad_id", "--api-key-env", "NOT_SET_ANYWHERE"), "is not set")


def test_samples_stand_in_for_metadata(probe, mock, tmp_path):
    mock.models["bare"] = Model(served(pad_id, ids=IDS).run)
    np.savez(tmp_path / "sample.npz", ids=np.array([[7, 300, 12, 9, 2]]))
    assert tomllib.loads(probe("bare", tmp_path / "sample.npz").stdout)["inputs"] == TRUE["pad_id"]["inputs"]


@pytest.mark.parametrize("fault", [(503, {"error": "full"}), ()], ids=["full", "hangs up"])
def test_a_passing_fault_is_no_limit(probe, mock, monkeypatch, fault):
    monkeypatch.setattr(subject, "_PAUSES_WHILE_FULL", [0])
    faults = [fault]

    def run(ids, mask):
        if ids.shape[1] > 300 and faults:
            raise AnswerError(*faults.pop())
        return pooled(ids, mask)

    mock.models["flaky"] = served(run, ids=IDS, mask=IDS)
    assert tomllib.loads(probe("flaky").stdout)["inputs"] == {"ids": {"axes": [1], "mask": "mask"}}


def test_a_server_that_goes_away_ends_it(probe, mock):
    def run(ids):
        if len(mock.batches) > 10:
            mock.models["dying"].is_ready = False
            raise AnswerError
        return pad_id(ids)

    mock.models["dying"] = served(run, ids=IDS)
    assert fails_with(probe("dying"), "stopped being ready")


def test_the_number_of_requests_is_bounded(probe, mock, monkeypatch):
    monkeypatch.setattr(subject, "MOST_REQUESTS", 30)
    assert (fails_with(probe("pad_id"), "within 30 requests"), len(mock.batches)) == (True, 30)
