"""The backend `neon`, in process and served. `make test-arm64` runs this under QEMU."""

import platform

import msgpack
import numpy as np
import pytest

import padserve
from tests.support.letterboxes import noise
from tests.support.server import array_of, tensor_of

pytestmark = pytest.mark.skipif(platform.machine() != "aarch64", reason="needs AArch64; make test-arm64 emulates one")
PICTURE = noise(90, 161, 3)
FOR_A_MODEL = {"size": 64, "pad_value": 114, "layout": "chw", "dtype": "float32"}


def test_neon_is_what_runs_by_default():
    assert padserve.Graph([padserve.PadLayer(1)]).configure([9], "uint8").device == "neon"


def test_a_served_pad_and_letterbox(server):
    padded = np.pad(PICTURE, [[2, 3], [40, 1], [0, 0]], "reflect")
    for path, fields, expected in (
        ("/v1/pad", {"paddings": [[2, 3], [40, 1], [0, 0]], "mode": "reflect"}, padded),
        ("/v1/letterbox", FOR_A_MODEL, padserve.letterbox(PICTURE, **FOR_A_MODEL, backend="reference")[0]),
    ):
        reply = msgpack.unpackb(
            server.post_msgpack(path, {"tensor": tensor_of(PICTURE), **fields, "backend": "neon"}).content
        )
        assert (reply["backend"], reply["device"]) == ("cpu", "neon")
        np.testing.assert_array_equal(array_of(reply["tensor"]), expected, strict=True)
