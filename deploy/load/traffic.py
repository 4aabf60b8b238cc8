"""Requests as users send them, each with fresh data and with what NumPy says the reply must hold."""

import gzip
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
import numpy as np

MSGPACK = {"Content-Type": "application/vnd.msgpack"}
_rng = np.random.default_rng()


class Call(NamedTuple):
    path: str
    body: bytes
    headers: dict[str, str]
    read: Callable[[bytes], Any]
    """Picks out of a reply's body what must equal `expected`."""
    expected: Any
    status: int = 200

    def is_right(self, body: bytes) -> bool:
        try:
            return bool(self.read(body) == self.expected)
        except (ValueError, KeyError, TypeError):
            return False


def _noise(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(_rng.bytes(size), dtype).reshape(shape)


def _tensor(array: np.ndarray, **more: Any) -> dict[str, Any]:
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes(), **more}


def _msgpack_call(path: str, request: dict[str, Any], **expected: Any) -> Call:
    def read(body: bytes) -> dict[str, Any]:
        reply = msgpack.unpackb(body)
        return {key: reply[key] for key in expected}

    return Call(path, msgpack.packb(request), MSGPACK, read, expected)


def camera_frame() -> Call:
    """Letterboxed to 640 x 640, on the raw route."""
    height = int(_rng.choice([360, 427, 480]))
    frame, spare = _noise((height, 640, 3), "uint8"), 640 - height
    padded = np.pad(frame, [(spare // 2, spare - spare // 2), (0, 0), (0, 0)], constant_values=114)
    query = f"dtype=uint8&shape={height},640,3&fit_shape=640,640,3&fit_align=center&pad_value=114"
    return Call(f"/v1/pad/raw?{query}", frame.tobytes(), {}, bytes, padded.tobytes())


def quantized_features(backend: str = "auto") -> Call:
    """An int8 feature map, with its zero point as the border of a 3 x 3 convolution."""
    side, channels = [(56, 24), (28, 32), (14, 96)][_rng.integers(3)]
    features, paddings = _noise((1, side, side, channels), "int8"), [[0, 0], [1, 1], [1, 1], [0, 0]]
    quantization = {"scale": 0.125, "zero_point": int(_rng.integers(-128, 128))}
    padded = np.pad(features, paddings, constant_values=quantization["zero_point"])
    request = {"tensor": _tensor(features, quantization=quantization), "paddings": paddings, "backend": backend}
    return _msgpack_call("/v1/pad", request, tensor=_tensor(padded, quantization=quantization), paddings=paddings)


def ragged_tokens() -> Call:
    """Sequences of token ids, collated to a multiple of 8 with a mask."""
    items = [_rng.integers(1, 50_000, length) for length in _rng.integers(4, 257, _rng.integers(2, 33))]
    width = -(-max(map(len, items)) // 8) * 8
    batch = np.stack([np.pad(item, (0, width - len(item))) for item in items])
    request = {"tensors": [_tensor(item) for item in items], "fit": {"multiple": 8}, "mask": True}
    return _msgpack_call("/v1/collate", request, tensor=_tensor(batch), mask=_tensor(batch != 0))


def activation_batch() -> Call:
    """13 MB of float32, reflected. Its reply outlasts the socket's buffers, so a fault can fall in the middle."""
    batch, paddings = _noise((4, 64, 112, 112), "float32"), [[0, 0], [0, 0], [3, 3], [3, 3]]
    request = {"tensor": _tensor(batch), "paddings": paddings, "mode": "reflect"}
    return _msgpack_call("/v1/pad", request, tensor=_tensor(np.pad(batch, paddings, "reflect")))


def sentences() -> Call:
    """A few rows of token ids for the gateway model `tokens`, whose upstream is the benchmarks' simulated one."""
    length = min(512, 1 + int(_rng.lognormal(3.6, 0.8)))
    ids = _rng.integers(1000, 30_000, (_rng.choice([1, 1, 1, 4]), length))
    embedding = (ids + 1).sum(axis=1, keepdims=True).astype("float32").repeat(384, axis=1)
    outputs = {"embedding": _tensor(embedding), "scores": _tensor(ids.astype("float32"))}
    return _msgpack_call("/v1/infer/tokens", {"inputs": {"input_ids": _tensor(ids)}}, outputs=outputs)


def open_inference_sentence() -> Call:
    """The same model over /v2, in JSON."""
    ids = _rng.integers(1000, 30_000, _rng.integers(1, 129)).tolist()
    given = {"name": "input_ids", "datatype": "INT64", "shape": [1, len(ids)], "data": ids}
    body = json.dumps({"inputs": [given], "outputs": [{"name": "scores"}]}).encode()
    return Call("/v2/models/tokens/infer", body, {}, lambda reply: json.loads(reply)["outputs"][0]["data"], ids)


def overlong_sentence() -> Call:
    body = msgpack.packb({"inputs": {"input_ids": _tensor(np.ones((1, 513), "int64"))}})
    return Call("/v1/infer/tokens", body, MSGPACK, lambda reply: json.loads(reply)["code"], "invalid_request", 422)


def gzipped_json() -> Call:
    grid = _rng.integers(-999, 1000, _rng.integers(2, 40, 2))
    request = {"tensor": {"dtype": "int32", "data": grid.tolist()}, "paddings": 2, "mode": "edge"}
    body, headers = gzip.compress(json.dumps(request).encode()), {"Content-Encoding": "gzip"}
    padded = np.pad(grid, 2, "edge").ravel().tolist()
    return Call("/v1/pad", body, headers, lambda reply: json.loads(reply)["tensor"]["data"], padded)


def refusal() -> Call:
    frame = camera_frame()
    path, body, status, code = [
        ("/v1/pad", frame.body, 400, "malformed_body"),
        ("/v1/no-such-route", frame.body, 404, "not_found"),
        ("/v1/pad/raw?dtype=uint8&shape=1,1&paddings=1000000", b"x", 413, "too_large"),
        (frame.path, frame.body[:-1], 422, "invalid_request"),
        (frame.path.replace("pad_value=114", "pad_value=300"), frame.body, 422, "invalid_request"),
    ][_rng.integers(5)]
    return Call(path, body, {}, lambda reply: json.loads(reply)["code"], code, status)
