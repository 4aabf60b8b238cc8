"""The gateway in front of Triton and of MLServer, over each transport on each side, called by NVIDIA's client."""

import importlib
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

import httpx
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tools import upstreams
from tools.launcher import free_port

pytestmark = [pytest.mark.upstreams, pytest.mark.timeout(600)]
HERE = Path(__file__).parent
PATIENT = "\n[batch]\nmax_wait_ms = 200\n"
"""So that requests sent at once do meet."""
MODELS = {
    "minilm": upstreams.MINILM + PATIENT,
    "words": '[upstream]\nurl = ""\n[inputs.samples]\naxes = [1]\nlengths = "lengths"\n'
    '[outputs.reversed]\nunpad = "samples"\n' + PATIENT,
    # Here the client gives the lengths, so it can make the model see its padding.
    "careless": '[upstream]\nurl = ""\nmodel = "words"\n[inputs.samples]\naxes = [1]\n'
    '[outputs.reversed]\nunpad = "samples"\n' + PATIENT,
}
SENTENCES = [np.random.default_rng(n).integers(1000, 30_000, (1 + n % 2, n)) for n in (1, 3, 8, 9, 10, 11, 14, 40)]


@pytest.fixture(scope="module", params=["triton", "mlserver"])
def upstream(request):
    with getattr(upstreams, request.param)(HERE / request.param) as server:
        yield server


@pytest.fixture(scope="module", params=["url", "grpc_url"], ids=["rest-upstream", "grpc-upstream"])
def gateway(upstream, request):
    grpc_port = free_port()
    with upstreams.gateway(getattr(upstream, request.param), "--grpc-port", grpc_port, **MODELS) as server:
        server.grpc_port = grpc_port
        yield server


@pytest.fixture(params=["http", "grpc"])
def door(request):
    return request.param


def connect(door, server):
    library = importlib.import_module(f"tritonclient.{door}")
    return library, library.InferenceServerClient(f"127.0.0.1:{server.port if door == 'http' else server.grpc_port}")


def program(door, server, model, wanted, **tensors):
    """A stock client's program, in which only the address differs between the upstream and the gateway."""
    library, client = connect(door, server)
    inputs = [library.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in tensors.items()]
    for given, x in zip(inputs, tensors.values(), strict=True):
        given.set_data_from_numpy(x)
    with client:
        result = client.infer(model, inputs, outputs=[library.InferRequestedOutput(name) for name in wanted])
    return {name: result.as_numpy(name) for name in wanted}


def at_once(gateway, call, items):
    """The futures of the calls, which are made again until they are proven and some have shared a batch."""

    def rows_beyond_the_first():
        return gateway.metric("padserve_gateway_batch_rows_sum") - gateway.metric("padserve_gateway_batch_rows_count")

    for _ in range(20):
        before = rows_beyond_the_first()
        with ThreadPoolExecutor(len(items)) as threads:
            futures = [threads.submit(call, item) for item in items]
        if rows_beyond_the_first() - before > sum(len(item) - 1 for item in items):
            return futures
    raise AssertionError(gateway.log)


def test_sentences_sent_at_once_get_what_the_upstream_gives_each_alone(upstream, gateway, door):
    def embed(ids, door=door, server=gateway):
        wanted = ["embedding", "last_hidden_state"]
        return program(door, server, "minilm", wanted, input_ids=ids, attention_mask=np.ones_like(ids))

    for ids, future in zip(SENTENCES, at_once(gateway, embed, SENTENCES), strict=True):
        # Over gRPC, since MLServer's REST has no binary tensors.
        for name, alone in embed(ids, "grpc", upstream).items():
            np.testing.assert_allclose(future.result()[name], alone, atol=1e-4, strict=True)


def test_strings_pass_and_a_refused_request_fails_alone(gateway, door):
    labels = [b"one", b"", "größe".encode(), b"bad", b"a much longer label", b"six"]
    clips = [np.arange(1, n + 2, dtype=np.float32)[None] for n in range(len(labels))]

    def ask(clip):
        label = np.array([[labels[clip.size - 1]]], object)
        return program(door, gateway, "words", ["shout", "reversed"], label=label, samples=clip)

    for label, clip, future in zip(labels, clips, at_once(gateway, ask, clips), strict=True):
        if label == b"bad":
            with pytest.raises(InferenceServerException, match="a bad label") as refusal:
                future.result()
            assert refusal.value.status() == {"http": "422", "grpc": "StatusCode.INVALID_ARGUMENT"}[door]
        else:
            assert future.result()["shout"].tolist() == [[label.upper()]]
            np.testing.assert_array_equal(future.result()["reversed"], clip[:, ::-1], strict=True)


def test_the_metadata_is_the_upstreams_with_the_made_input(gateway, door):
    _, client = connect(door, gateway)
    with client:
        assert client.is_model_ready("words")
        metadata = client.get_model_metadata("words", **({"as_json": True} if door == "grpc" else {}))
    inputs = [(given["name"], given["datatype"], list(map(int, given["shape"]))) for given in metadata["inputs"]]
    assert inputs == [("label", "BYTES", [-1, 1]), ("samples", "FP32", [-1, -1]), ("lengths", "INT32", [-1, 1])]


def verify(gateway, model, samples, folder):
    paths = [folder / f"{index}.npz" for index in range(len(samples))]
    for path, sample in zip(paths, samples, strict=True):
        np.savez(path, **sample)
    command = [sys.executable, "-m", "padserve", "verify", model, *paths, "--url", gateway.url]
    return subprocess.run(command, capture_output=True, text=True)


def test_verify_passes_minilm(gateway, tmp_path):
    done = verify(gateway, "minilm", [{"input_ids": ids} for ids in SENTENCES], tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "last_hidden_state" in done.stdout


def test_verify_fails_a_model_that_sees_its_padding(gateway, tmp_path):
    """A length of 0 makes the model reverse the whole padded row."""
    fixed = {"label": np.array([[b"a"]]), "lengths": np.zeros((1, 1), np.int32)}
    samples = [{**fixed, "samples": np.ones((1, n), np.float32)} for n in range(20, 28)]
    done = verify(gateway, "careless", samples, tmp_path)
    assert done.returncode == 1
    assert "reversed" in done.stdout, done.stderr


def test_the_demo_runs():
    """It stays up until it is interrupted, and the request that it suggests works."""
    command = [sys.executable, upstreams.EXAMPLE / "demo.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as demo:
        try:
            shown = "".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            assert "The embeddings are those" in shown, shown
            url, body = re.search(r"curl (\S+) -d '(.*)'", shown).groups()
            reply = httpx.post(url, content=body, trust_env=False)
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0, shown
    assert ("rows a second in a batch" in shown, reply.json()["outputs"][0]["shape"]) == (True, [1, 384])
