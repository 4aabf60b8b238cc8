"""However a model fails one request, that request fails alone, and no other client reads its error."""

import grpc
import numpy as np
import pytest

import padserve
from tests.gateway.models import at_once, file
from tests.support.grpc_upstream import GrpcUpstream
from tests.support.upstream import AnswerError, MockUpstream, Model
from tools.upstreams import gateway as start_gateway

FAULTS = [
    (404, "NOT_FOUND", "no entry for secret"),
    (501, "UNIMPLEMENTED", "secret is unsupported"),
    (409, "ALREADY_EXISTS", "secret exists"),
    (400, "INVALID_ARGUMENT", "secret is not ready"),
    (503, "UNAVAILABLE", "no room for secret"),
]


def over_rest(x):
    if x.min() < 0:
        status, _, text = FAULTS[~x.min()]
        raise AnswerError(status, {"error": text})
    return {"y": x}


def over_grpc(inputs, request, context):
    if inputs["x"].min() < 0:
        _, code, text = FAULTS[~inputs["x"].min()]
        context.abort(grpc.StatusCode[code], text)
    return {"y": inputs["x"]}


@pytest.fixture(scope="module", params=["rest", "grpc"])
def client(request):
    upstream = MockUpstream(m=Model(over_rest)) if request.param == "rest" else GrpcUpstream(over_grpc)
    with (
        upstream,
        start_gateway(upstream.url, m=file("m", batch="max_size = 3", wait=2000)) as server,
        padserve.Client(server.url, retries=0) as client,
    ):
        yield client


@pytest.mark.parametrize("index", range(4))
def test_it_fails_alone(client, index):
    first, bad, last = at_once(lambda x: client.infer("m", {"x": np.array([x])}), [1, ~index, 3])
    assert (first["y"].item(), last["y"].item(), FAULTS[index][2] in bad.message) == (1, 3, True)


def test_an_error_for_a_whole_batch_does_not_quote_the_server(client):
    errors = at_once(lambda x: client.infer("m", {"x": np.array([x])}), [1, ~4, 3])
    assert {(error.code, "secret" in error.message) for error in errors} == {("overloaded", False)}
