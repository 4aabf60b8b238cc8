"""`padserve probe` and its server: transports, keys, odd names and faults."""

import re
import signal
import subprocess
import sys
import threading
import time
import tomllib
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from click.testing import CliRunner

from padserve.cli import main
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
    table = {"default_url": server.url, "model": "m", "api_key_env": "THE_KEY", "ca_file": str(certificate)}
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
        if ids.shape[1] > 60 and faults:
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


def probe_all(url, folder):
    return CliRunner().invoke(main, ["probe", url, "--all", "--out", str(folder)], catch_exceptions=False)


def with_index(server, path, index):
    def answer(handler):
        handler.read_body()
        handler.answer(*((200, index) if handler.path == path else (404, {"error": "no such route"})))

    server.other = answer
    return server


def test_all_writes_the_files_that_it_can_and_has_a_line_for_each_model(tmp_path):
    names = ["last_word", "batch_norm", "one_row", "unloaded", "../outside", "two\nlines", "last_word"]
    index = [{"name": name, "version": "1"} for name in names]
    with with_index(MockUpstream(**MODELS, **{"../outside": MODELS["fixed"]}), "/v2/repository/index", index) as server:
        result = probe_all(server.url, tmp_path / "models")
    causes = ["wrote .*gain", "other rows", "only one row", "that is ready", "cannot be a file's", "cannot be a file's"]
    assert result.exit_code == 0
    for name, cause, line in zip(names[:-1], causes, result.stdout.splitlines(), strict=True):
        assert re.match(f"{re.escape(' '.join(name.split()))}: .*{cause}", line), line
    [file] = tmp_path.rglob("*.toml")
    assert (file.name, tomllib.loads(file.read_text())["inputs"]) == ("last_word.toml", TRUE["last_word"]["inputs"])


def test_all_fails_if_it_writes_nothing(mock, tmp_path):
    with with_index(MockUpstream(**MODELS), "/v2/models", {"models": ["batch_norm"]}) as server:
        result = probe_all(server.url, tmp_path)
    assert (result.exit_code, result.stdout.startswith("batch_norm: no file"), [*tmp_path.iterdir()]) == (1, True, [])
    assert fails_with(probe_all(mock.url, tmp_path), "gives no index")


def test_all_over_grpc(tmp_path):
    with GrpcUpstream(inputs=[("x", "FP32", [-1, 3])]) as server:
        assert probe_all(server.url, tmp_path).exit_code == 0
    assert tomllib.loads((tmp_path / "listed.toml").read_text())["upstream"]["default_url"] == server.url


@pytest.mark.parametrize("arguments", [[], ["--all"], ["m", "--all", "--out", "."], ["m", "--out", "."]])
def test_it_takes_a_model_or_all_with_a_folder(mock, arguments):
    assert CliRunner().invoke(main, ["probe", mock.url, *arguments]).exit_code == 2


@pytest.mark.parametrize(("is_by_row", "least", "most"), [(False, 15.9, 16.1), (True, 0.9, 1.1)])
def test_the_gain_is_rows_a_second_in_a_batch_over_alone(probe, mock, monkeypatch, is_by_row, least, most):
    seconds = []

    def run(x):
        seconds.append(len(x) if is_by_row else 1)
        return {"y": np.tanh(x)}

    monkeypatch.setattr(subject, "time", SimpleNamespace(perf_counter=lambda: sum(seconds), monotonic=time.monotonic))
    mock.models["timed"] = served(run, x=("FP32", [-1, 3]))
    result = probe("timed")
    assert least < float(re.search(r"gain (\S+)x", result.stderr)[1]) < most
    assert "gain" in result.stdout


@pytest.fixture
def hanging():
    """A server, and an event that is set once a request hangs in it."""
    has_begun, may_end = threading.Event(), threading.Event()

    def run(ids):
        has_begun.set()
        may_end.wait(60)
        raise AnswerError

    with MockUpstream(m=served(run, ids=IDS)) as server:
        yield server, has_begun
        may_end.set()


def test_a_server_that_hangs_ends_it(probe, hanging, monkeypatch):
    monkeypatch.setattr(subject, "_MOST_SECONDS_A_REQUEST", 1)
    result = probe("m", url=hanging[0].url)
    assert (fails_with(result, "within 1 s"), len(hanging[0].batches)) == (True, 1)


def test_a_slow_server_ends_it(probe, monkeypatch):
    monkeypatch.setattr(subject, "_MOST_SECONDS", 0)
    assert fails_with(probe("pad_id"), "no rule was found within 0 s")


def test_ctrl_c_gives_no_traceback(hanging):
    # A job in the background ignores SIGINT. `preexec_fn` would fork this process, which can hang with gRPC loaded.
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    program = f"{restore}; import runpy; runpy.run_module('padserve', run_name='__main__')"
    command = [sys.executable, "-c", program, "probe", hanging[0].url, "m"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert hanging[1].wait(60)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=20)[1]
    assert (process.returncode, said.split("\n", 1)[1].split()) == (1, ["Aborted!"])


def test_a_reply_without_end_ends_it(probe, monkeypatch):
    monkeypatch.setattr(subject, "_MOST_BYTES", 8 << 20)
    replies = []

    def answer(handler):
        replies.append(handler.read_body())
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        while True:
            handler.wfile.write(b" " * 65_536)

    with MockUpstream(m=served(pad_id, ids=IDS)) as server:
        monkeypatch.setattr("tests.support.upstream._Handler.do_POST", answer)
        assert (fails_with(probe("m", url=server.url), "past probe's limit of 8 MiB"), len(replies)) == (True, 1)
