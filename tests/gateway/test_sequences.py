"""A sequence stays with one replica by every door, and no step is sent twice."""

from collections import Counter

import grpc
import numpy as np
import pytest

import padserve
from tests.support.grpc_calls import GrpcServer, outputs_of, refusal_of, request_of
from tests.support.grpc_upstream import GrpcUpstream
from tests.support.upstream import AnswerError, MockUpstream, Model, pack

X = {"x": np.array([[1]])}


def counting():
    """Gives the number of steps that this replica has seen of the request's sequence."""
    steps = Counter()

    def model(inputs, request, context):
        steps[key := str(request.parameters["sequence_id"])] += 1
        return {"steps": np.array([[steps[key]]])}

    return model


def step_of(model, sequence_id):
    kind = "string_param" if isinstance(sequence_id, str) else "int64_param"
    return request_of(model, X, parameters={"sequence_id": {kind: sequence_id}})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "filed.toml").write_text('upstream.model = "m"')
    return folder


def test_every_door_comes_to_one_grpc_replica(folder):
    with (
        GrpcUpstream(counting()) as first,
        GrpcUpstream(counting()) as second,
        GrpcServer("--models", folder, "--upstream", first.url, "--upstream", second.url) as server,
        padserve.Client(server.url) as client,
    ):
        ids = [1, 2, 3, 4, 5, "a", "b", "c", "d"]
        for count, model in enumerate(["filed", "m"], 1):
            assert {outputs_of(server.stub.ModelInfer(step_of(model, each)))["steps"].item() for each in ids} == {count}
        for count, model in enumerate(["filed", "m"], 3):
            replies = server.stub.ModelStreamInfer(iter([step_of(model, each) for each in ids]), timeout=20)
            assert [outputs_of(reply.infer_response)["steps"].item() for reply in replies] == [count] * 2 * len(ids)
        assert {client.infer("filed", X, parameters={"sequence_id": each})["steps"].item() for each in ids} == {5}
        assert min(len(first.requests), len(second.requests)) > 0

        first.model = second.model = lambda inputs, request, context: context.abort(grpc.StatusCode.UNAVAILABLE, "full")
        before = len(first.requests) + len(second.requests)
        refusal_of(server.stub.ModelInfer, step_of("m", 1))
        assert len(first.requests) + len(second.requests) == before + 1


def test_every_door_comes_to_one_rest_replica_and_a_lost_step_is_final(folder):
    with (
        MockUpstream(m=Model(lambda x: {"by": x * 0})) as first,
        MockUpstream(m=Model(lambda x: {"by": x})) as second,
        GrpcServer("--models", folder, "--upstream", first.url, "--upstream", second.url) as server,
    ):

        def over_rest(model, sequence_id, binary):
            body, headers = pack(X, "inputs", binary, parameters={"sequence_id": sequence_id})
            reply = server.http.post(f"/v2/models/{model}/infer", content=body, headers=headers)
            return int.from_bytes(reply.content[-8:], "little") if reply.is_success else reply.status_code

        homes = {
            each: outputs_of(server.stub.ModelInfer(step_of("filed", each)))["by"].item()
            for each in [1, 4, -7, -8, 'é"']
        }
        assert set(homes.values()) == {0, 1}
        for model, binary in (("filed", True), ("m", True), ("m", False)):
            assert {each: over_rest(model, each, binary) for each in homes} == homes

        def hang_up(x):
            raise AnswerError

        for mock in (first, second):
            mock.models["m"].run, mock.batches = hang_up, []
        assert (over_rest("m", 1, True), refusal_of(server.stub.ModelInfer, step_of("filed", 1))[0]) == (502, "ABORTED")
        assert len(first.batches) + len(second.batches) == 2


@pytest.mark.parametrize(("parameters", "tries"), [({"sequence_id": 7}, 1), ({}, 2)])
def test_the_client_does_not_repeat_a_step_that_may_have_arrived(parameters, tries):
    with MockUpstream() as mock, padserve.Client(mock.url, retries=1) as client:
        mock.other = lambda handler: setattr(handler, "close_connection", bool(handler.read_body()))
        with pytest.raises(padserve.Unreachable):
            client.infer("m", X, parameters=parameters)
        assert len(mock.paths) == tries
