"""Starting and stopping a server with its gRPC door, and who may come in."""

import json
import socket
import subprocess
import sys
import threading

import grpc
import numpy as np
import psutil
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from tests.support.certificates import make_certificate
from tests.support.grpc_calls import (
    INFER,
    OPTIONS,
    GrpcServer,
    held_back,
    inputs_of,
    outputs_of,
    pad_request,
    refusal_of,
)
from tests.support.server import Server, free_port, wait_until

SMALL = pad_request(np.array([5]))
WITHOUT_GRPC = "import sys; sys.modules['grpc'] = None; from padserve.cli import main; main()"


def failure_to_start(*flags, command=("-m", "padserve")):
    arguments = [sys.executable, *command, "serve", "--port", free_port(), *flags]
    run = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=60, check=False)
    assert (run.returncode, "Traceback" in run.stderr) == (1, False), run.stderr
    return run.stderr


def test_the_key():
    with GrpcServer("--api-key", "secret") as server, server.client() as client:
        assert (client.is_server_live(), client.is_server_ready()) == (True, True)
        asks = [
            client.get_server_metadata,
            lambda headers: client.is_model_ready("pad", headers=headers),
            lambda headers: client.get_model_metadata("pad", headers=headers),
            lambda headers: client.get_model_config("pad", headers=headers),
            lambda headers: client.infer("pad", inputs_of(data=np.ones(1), pads=np.array([1, 1])), headers=headers),
        ]
        for ask in asks:
            assert ask({"authorization": "Bearer secret"})
            for headers in (None, {"authorization": "Bearer wrong"}, {"authorization": "secret"}):
                with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                    ask(headers)
        assert "secret" not in server.log


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_drains(workers):
    with GrpcServer("--workers", workers) as server:
        release = threading.Event()
        under_way = held_back(server.channel, SMALL, release)
        wait_until(lambda: server.metric("padserve_requests_in_progress") == 1)
        server.process.terminate()
        wait_until(lambda: not server.stub.ServerReady(triton.service_pb2.ServerReadyRequest()).ready)
        assert refusal_of(server.stub.ModelInfer, SMALL) == ("UNAVAILABLE", "the server is draining")
        release.set()
        assert outputs_of(under_way.result())["output"].tolist() == [0, 5, 0]
        assert server.process.wait(30) == 0
        assert "Traceback" not in server.log


def test_a_drain_sends_a_client_that_retries_to_another_server():
    policy = {"maxAttempts": 3, "initialBackoff": "0.01s", "maxBackoff": "0.01s", "backoffMultiplier": 1}
    config = {"methodConfig": [{"name": [{}], "retryPolicy": policy | {"retryableStatusCodes": ["UNAVAILABLE"]}}]}
    with GrpcServer() as first, GrpcServer() as second:
        target, options = f"ipv4:{first.target},{second.target}", [("grpc.service_config", json.dumps(config))]
        with grpc.insecure_channel(target, [*OPTIONS, *options]) as channel:
            under_way = held_back(channel, SMALL, release := threading.Event())
            wait_until(lambda: first.metric("padserve_requests_in_progress"))
            first.process.terminate()
            wait_until(lambda: first.readiness() == 503)
            channel.unary_unary(INFER)(SMALL.SerializeToString(), timeout=20)
            assert (first.metric("padserve_errors_total"), second.metric("padserve_pads_total")) == (1, 1)
            release.set()
            assert outputs_of(under_way.result())["output"].tolist() == [0, 5, 0]


def test_workers_share_the_port_and_the_count():
    with GrpcServer("--workers", 2, "--access-log") as server:
        wait_until(lambda: server.log.count("startup complete") == 2)
        for _ in range(40):
            with server.connect() as channel:
                channel.unary_unary(INFER)(SMALL.SerializeToString())
        wait_until(lambda: server.metric(f'padserve_requests_total{{route="{INFER}",status="200"}}') == 40)
        assert len({line.split('"pid"')[1].split(",")[0] for line in server.log.splitlines() if INFER in line}) == 2
        assert "already in use" in failure_to_start("--workers", 2, "--grpc-port", server.grpc_port)


def test_it_listens_on_the_host_alone():
    options = {"port": (port := free_port()), "client": {"base_url": f"http://127.0.0.2:{port}"}}
    with Server("--host", "127.0.0.2", "--grpc-port", grpc_port := free_port(), **options) as server:
        sockets = psutil.Process(server.process.pid).net_connections()
        bound = {(each.laddr.ip.removeprefix("::ffff:"), each.laddr.port) for each in sockets if not each.raddr}
        assert bound == {("127.0.0.2", port), ("127.0.0.2", grpc_port)}


def test_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"--grpc-port {port} cannot be opened on 127.0.0.1: address already" in failure_to_start(
            "--grpc-port", port
        )
    assert "each needs its own" in failure_to_start("--port", port, "--grpc-port", port)


def test_without_the_extra(tmp_path):
    (tmp_path / "far.toml").write_text(f'[upstream]\nurl = "grpc://127.0.0.1:{free_port()}"')
    assert "padserve[grpc]" in failure_to_start("--grpc-port", free_port(), command=["-c", WITHOUT_GRPC])
    message = failure_to_start("--models", tmp_path, command=["-c", WITHOUT_GRPC])
    assert ("padserve[grpc]" in message, "far.toml" in message) == (True, True)


def test_grpc_is_loaded_only_when_asked_for(server):
    assert server.http.get("/v2/models/pad").status_code == 200
    assert [each.path for each in psutil.Process(server.process.pid).memory_maps() if "cygrpc" in each.path] == []


def test_tls(tmp_path):
    (cert, key), port = make_certificate(tmp_path), free_port()
    client = {"base_url": f"https://127.0.0.1:{port}", "verify": False}
    with (
        GrpcServer("--tls-cert", cert, "--tls-key", key, port=port, client=client) as server,
        grpc.secure_channel(server.target, grpc.ssl_channel_credentials(cert.read_bytes()), OPTIONS) as channel,
    ):
        reply = triton.service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(SMALL)
        assert outputs_of(reply)["output"].tolist() == [0, 5, 0]
        assert refusal_of(server.stub.ModelInfer, SMALL)[0] == "UNAVAILABLE"
