"""One tritonclient program gives the same results at a real server's URL and at padserve's."""

import importlib
import queue
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import np_to_triton_dtype

from tools import upstreams
from tools.launcher import Server, free_port

pytestmark = [pytest.mark.upstreams, pytest.mark.timeout(600)]
HERE = Path(__file__).parent / "whole"
SCALE = '[batch]\nmax_size = 32\n[inputs.ids]\naxes = 1\nmask = "mask"\n[outputs.scaled]\nunpad = "ids"'
SERVERS = {
    "triton": lambda: upstreams.triton(HERE / "triton", with_example=False),
    "mlserver": lambda: upstreams.mlserver(HERE / "mlserver", imports=HERE, ready_model="unfiled"),
    "kserve": lambda: upstreams.kserve(HERE / "kserve_models.py"),
}


def in_front_of(upstream, folder, first):
    """`first` is the protocol in which batches go upstream."""
    (folder / "scale.toml").write_text(SCALE)
    (folder / "classes.toml").write_text("[upstream]")
    urls, port = [upstream.url, upstream.grpc_url][:: 1 if first == "http" else -1], free_port()
    server = Server("--models", folder, "--grpc-port", port, *(part for url in urls for part in ("--upstream", url)))
    server.grpc_port = port
    return server


@pytest.fixture(scope="module", params=SERVERS)
def upstream(request):
    with SERVERS[request.param]() as server:
        server.kind = request.param
        yield server


@pytest.fixture(scope="module", params=["http", "grpc"], ids=["rest-upstream", "grpc-upstream"])
def gateway(upstream, request, tmp_path_factory):
    with in_front_of(upstream, tmp_path_factory.mktemp("models"), request.param) as server:
        yield server
        assert "Traceback" not in server.log


def program(door, server, kind):
    """Only Triton has class_count and statistics, KServe has no versions, and MLServer's REST no binary tensors."""
    library, is_rest = importlib.import_module(f"tritonclient.{door}"), door == "http"
    address, results = f"127.0.0.1:{server.port if is_rest else server.grpc_port}", {}
    encoding = {"binary_data": kind != "mlserver"} if is_rest else {}

    def infer(model, tensors, names, version="", **options):
        inputs = [library.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in tensors.items()]
        for given, x in zip(inputs, tensors.values(), strict=True):
            given.set_data_from_numpy(x, **encoding)
        outputs = [library.InferRequestedOutput(name, **encoding, **options) for name in names]
        with library.InferenceServerClient(address) as client:
            result = client.infer(
                model,
                inputs,
                version,
                outputs,
                "mine",
                headers={"content-type": "application/json"} if is_rest and kind == "mlserver" else None,
            )
        return [result.as_numpy(name).tolist() for name in names]

    def scale(rows, length, version=""):
        ids = np.random.default_rng(length).integers(1, 1000, (rows, length))
        return infer("scale", {"ids": ids, "mask": np.ones_like(ids)}, ["scaled", "total"], version)

    x = np.arange(8, dtype="f4" if kind == "mlserver" else "f2").reshape(2, 4)
    with ThreadPoolExecutor(8) as threads:
        results["ragged"] = list(threads.map(lambda length: scale(1, length), range(5, 13)))
    results["100 rows"] = scale(100, 7)
    results |= {model: infer(model, {"x": x}, ["scores"]) for model in ("classes", "unfiled")}
    if kind != "kserve":
        results["versions"] = [scale(1, 3, version) for version in ("1", "2")]
        assert results["versions"][0] != results["versions"][1]
    if kind == "triton":
        results["class_count"] = [infer(model, {"x": x}, ["scores"], class_count=2) for model in ("classes", "unfiled")]
        with library.InferenceServerClient(address) as client:
            form = {} if is_rest else {"as_json": True}
            results["statistics"] = [each["name"] for each in client.get_inference_statistics(**form)["model_stats"]]
            results["index"] = client.get_model_repository_index(**form)
            results["metadata"] = [client.get_model_metadata(name, **form) for name in ("classes", "unfiled")]
            results["listed versions"] = client.get_model_metadata("scale", **form)["versions"]
            config = client.get_model_config("scale", **form)
            results["labels"] = config.get("config", config)["parameters"]
    return results


@pytest.mark.parametrize("door", ["http", "grpc"])
def test_the_program_cannot_tell_padserve_from_the_server(upstream, gateway, door):
    assert program(door, gateway, upstream.kind) == program(door, upstream, upstream.kind)
    assert not gateway.metric("padserve_gateway_splits_total")


def test_each_servers_own_routes(upstream, gateway):
    """KServe lists its models, MLServer streams, and Triton has statistics."""
    request = {"id": "a", "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}
    if upstream.kind == "kserve":
        ours, theirs = (server.http.get("/v2/models") for server in (gateway, upstream))
    elif upstream.kind == "mlserver":
        ours, theirs = (each.http.post("/v2/models/unfiled/infer_stream", json=request) for each in (gateway, upstream))
    else:
        ours, theirs = (server.http.get("/v2/models/unfiled/stats") for server in (gateway, upstream))
    assert (ours.status_code, ours.content) == (200, theirs.content)


def test_a_stream_and_a_stop(tmp_path):
    from tritonclient.grpc import InferenceServerClient, InferInput

    with SERVERS["triton"]() as upstream, in_front_of(upstream, tmp_path, "http") as gateway:
        replies, x = queue.Queue(), InferInput("x", [1, 4], "FP16").set_data_from_numpy(np.ones((1, 4), "f2"))
        with InferenceServerClient(f"127.0.0.1:{gateway.grpc_port}") as client:
            client.start_stream(lambda result, error: replies.put(error or result.as_numpy("scores").tolist()))
            for model in ("classes", "unfiled"):
                client.async_stream_infer(model, [x])
                assert replies.get(timeout=20) == [[4, 1, -1]]
        upstream.process.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + 20  # Its own limit is 30 s.
        while upstream.process.poll() is None:
            assert time.monotonic() < deadline
            for model in ("classes", "unfiled"):
                request = {"inputs": [{"name": "x", "datatype": "FP16", "shape": [1, 4], "data": [1] * 4}]}
                gateway.http.post(f"/v2/models/{model}/infer", json=request)
