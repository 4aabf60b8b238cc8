import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import padserve
from padserve.server.http.routes import ENDPOINTS
from tests.support.server import Server


@pytest.mark.parametrize(
    "endpoint",
    [e for e in ENDPOINTS if e.reply and "{" not in e.path and (e.example or e.method == "GET")],
    ids=lambda e: e.path,
)
def test_examples_run_and_replies_match_their_schema(server, endpoint):
    operation = server.http.get("/openapi.json").json()["paths"][endpoint.path][endpoint.method.lower()]
    example = operation["requestBody"]["content"]["application/json"]["example"] if endpoint.example else None
    reply = server.http.request(endpoint.method, endpoint.path, json=example)
    assert reply.status_code == 200
    endpoint.reply.parse(reply.json())


def test_a_letterbox_is_described_for_a_client_with_no_library(server):
    document = server.http.get("/openapi.json").json()
    operation, schemas = document["paths"]["/v1/letterbox"]["post"], document["components"]["schemas"]
    assert {"shape", "regions", "mean"} <= {each["name"] for each in operation["parameters"] if "description" in each}
    for schema, field in (("Tensor", "shape"), ("LetterboxRequest", "regions"), ("LetterboxRequest", "mean")):
        assert schemas[schema]["properties"][field]["description"]

    path = "/v1/letterbox?shape=30,50,1&size=16,20&resize=cover&regions=5,8,45,21"
    headers = server.http.post(path, content=bytes(1500)).headers
    (x0, y0, _, _), (top, _, left, _), (scale_y, scale_x) = (
        map(float, headers[f"padserve-{name}"].split(",")) for name in ("region", "paddings", "scale")
    )
    assert "(x - left) / scale[1] + region[0]" in operation["description"]
    _, [placed] = padserve.letterbox(np.zeros((30, 50), "u1"), [16, 20], resize="cover", regions=[[5, 8, 45, 21]])
    assert placed.points([[7, 3]])[0] == pytest.approx([x0 + (7 - left) / scale_x, y0 + (3 - top) / scale_y])


def test_schemathesis_finds_no_server_error(tmp_path):
    with Server("--max-output-bytes", "1MiB", "--max-body-bytes", "1MiB") as server:
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
            "--checks",
            checks,
        ]
        options = [
            "--seed",
            "1",
            "--max-examples",
            "20",
            "--phases",
            "examples,fuzzing",
            "--suppress-health-check",
            "all",
        ]
        run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert run.returncode == 0, run.stdout[-4000:]
        assert server.metric('padserve_requests_total{route="/v1/pad"') >= 20
