"""The container image pads, and stands in front of a model server over TLS and gRPC."""

import shutil

import numpy as np
import pytest
import tritonclient.grpc

import padserve
from tests.deploy.engines import Buildah, Docker, has_docker_engine
from tests.support.certificates import make_certificate
from tests.support.upstream import MockUpstream, Model
from tools.launcher import Process, free_port, wait_until

pytestmark = [pytest.mark.image, pytest.mark.timeout(1800)]
GRPC_PORT = free_port()
MODEL_FILE = """
upstream = { url = "URL", model = "double", ca_file = "certificate.pem" }
inputs.x = { axes = [1], fit = { multiple = 8 } }
outputs.y.unpad = "x"
"""


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield Docker() if has_docker_engine() else Buildah(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def container(engine, models):
    port = free_port()
    flags = ("--host", "127.0.0.1", "--port", port, "--grpc-port", GRPC_PORT, "--watch-models")
    with Process(engine.command(f"{models}:/opt/padserve/models:ro", "serve", *flags), port) as running:
        yield running


def test_it_is_not_root_and_trusts_the_public_authorities(engine):
    code = "import os, ssl; print(os.getuid(), ssl.create_default_context().cert_store_stats()['x509_ca'])"
    user, authorities = map(int, engine.python(code).split())
    assert user == 10001
    assert authorities > 100


def test_it_pads(container):
    with padserve.Client(container.url) as client:
        assert client.pad(np.array([1, 2]), [1, 0], pad_value=9).tolist() == [9, 1, 2]


def test_a_new_file_gives_a_gateway_model_over_grpc_with_its_upstream_over_tls(container, models):
    with MockUpstream(tls=make_certificate(models), double=Model(lambda x: {"y": 2 * x})) as upstream:
        (models / "twice.toml").write_text(MODEL_FILE.replace("URL", upstream.url))
        wait_until(lambda: container.http.get("/v2/models/twice/ready").status_code == 200)
        x = tritonclient.grpc.InferInput("x", [1, 3], "INT64").set_data_from_numpy(np.array([[1, 2, 3]]))
        with tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{GRPC_PORT}") as client:
            assert client.infer("twice", [x]).as_numpy("y").tolist() == [[2, 4, 6]]
        assert upstream.batches[0].inputs["x"].shape == (1, 8)
