import json
import random
import sys
from importlib import import_module

import pytest

from padserve.core.layer import Layer
from padserve.errors import InvalidRequest, MalformedBody, PadError
from padserve.models.inspection import inspect_model
from tests.models import tflite_cases
from tests.support.needs import need_module


@pytest.fixture(params=["tflite", "onnx"])
def files(request):
    need_module(request.param)
    return [data for data, _ in import_module(f"tests.models.{request.param}_cases").GOOD.values()]


@pytest.mark.parametrize("data", [b"", b"\0" * 64, b"\x89PNG\r\n\x1a\n", b'{"a": 1}', b"PK\x03\x04", b"\0\0\0\0TFL3"])
def test_other_files_are_malformed(data):
    with pytest.raises(MalformedBody):
        inspect_model(data)


def test_without_the_extra_onnx_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InvalidRequest, match=r'padserve\[onnx\].*pip install "\.\[onnx\]"'):
        inspect_model(b"\x08\x07\x3a\x00")
    assert inspect_model(tflite_cases.GOOD["pad"][0])["format"] == "tflite"


@pytest.mark.parametrize("cut", [0, 30])
def test_no_view_of_the_body_is_kept(files, cut):
    for data in files:
        body = bytearray(data[: len(data) - cut])
        try:
            kept = inspect_model(memoryview(body))
        except PadError as error:
            kept = error
        body.clear()  # Raises BufferError while any view is alive.
        assert isinstance(kept, MalformedBody if cut else dict)


def test_a_cut_file_is_malformed_unless_all_that_counts_is_left(files):
    """Alignment may be cut from TFLite, and whole entries from the end of ONNX's list of opsets."""
    for data in files[:2]:
        whole, readable = inspect_model(data), 0
        for length in range(len(data)):
            try:
                assert inspect_model(data[:length]) == whole
                readable += 1
            except MalformedBody:
                pass
        assert readable <= 3


def _mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data))
        patch = rng.choice([rng.randbytes(1), bytes([rng.randrange(8)]), b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4)])
        data[at : at + len(patch)] = patch
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def test_a_mutated_file_gives_a_result_or_a_4xx(files):
    rng, statuses = random.Random(3), set()
    for _ in range(1000):
        try:
            reply = inspect_model(_mutated(rng.choice(files), rng))
        except PadError as error:
            statuses.add(error.status)
            continue
        statuses.add(200)
        json.dumps(reply)
        for operator in reply["operators"]:
            if "paddings" not in operator["runtime_inputs"]:
                Layer.parse(operator["layer"])
    assert {200, 400, 422} <= statuses <= {200, 400, 413, 422}
