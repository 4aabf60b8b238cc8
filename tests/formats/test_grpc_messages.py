"""padserve's own reading of protobuf, against the library's."""

import random

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from padserve.errors import PadError
from padserve.formats.grpc import wire
from padserve.formats.grpc.envelope import open_envelope, read_request
from padserve.service.ticket import NO_BODY
from tests.support.grpc_calls import read_tensors, request_of

ARRAYS = {
    "ids": np.array([[-1, 300, 2**40]]),
    "flags": np.array([True, False]),
    "small": np.array([-128, 127], np.int8),
    "real": np.array([0.5, -2], np.float32),
    "words": np.array([b"", b"two\0"], object),
}


def read(message):
    envelope = open_envelope("InferRequest", memoryview(message))
    request = read_request(envelope)
    request = request.model_copy(update={"inputs": envelope.fill(request.inputs, "inputs")})
    return {name: tensor.array(name) for name, tensor in request.tensors(NO_BODY, 0, None).items()}


@pytest.mark.parametrize("typed", [False, True], ids=["raw", "typed"])
def test_a_damaged_message_is_refused_or_read_as_the_library_reads_it(typed):
    chance, whole, taken = random.Random(0), request_of("model", ARRAYS, typed).SerializeToString(), 0
    for _ in range(3000):
        message = bytearray(whole)
        at = chance.randrange(len(message))
        message[at : at + chance.choice([0, 1, 1, 1, 500])] = chance.randbytes(chance.choice([0, 1, 1, 1]))
        try:
            found, request = read(message), service_pb2.ModelInferRequest.FromString(bytes(message))
        except (PadError, DecodeError):
            continue
        taken += 1
        for tensor in request.inputs:
            tensor.datatype = tensor.datatype.strip().upper()
        np.testing.assert_equal(found, read_tensors(request.inputs, request.raw_input_contents))
    assert taken > 100


@pytest.mark.parametrize(
    ("datatype", "contents", "expected"),
    [
        ("INT32", b"\x10\x01\x12\x02\x02\x03\x10\xac\x02", [1, 2, 3, 300]),
        ("FP32", b"\x35\0\0\x80\x3f\x32\x04\0\0\0\x40", [1, 2]),
    ],
)
def test_a_list_may_come_unpacked_and_in_several_runs(datatype, contents, expected):
    tensor = service_pb2.ModelInferRequest.InferInputTensor(name="x", datatype=datatype, shape=[len(expected)])
    message = b"".join(wire.sized_field(5, [tensor.SerializeToString(), *wire.sized_field(5, [contents])]))
    assert read(message)["x"].tolist() == expected
