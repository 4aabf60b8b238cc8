"""Requests as users send them, each with fresh data and with what NumPy says the reply must hold."""

import gzip
import io
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
import numpy as np
from PIL import Image

MSGPACK = {"Content-Type": "application/vnd.msgpack"}
_TOLERANCE = 0.05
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
    """Padded to 640 x 640, on the raw route."""
    height = int(_rng.choice([360, 427, 480]))
    frame, spare = _noise((height, 640, 3), "uint8"), 640 - height
    padded = np.pad(frame, [(spare // 2, spare - spare // 2), (0, 0), (0, 0)], constant_values=114)
    query = f"dtype=uint8&shape={height},640,3&fit_shape=640,640,3&fit_align=center&pad_value=114"
    return Call(f"/v1/pad/raw?{query}", frame.tobytes(), {}, bytes, padded.tobytes())


def detector_frame() -> Call:
    """A 720p frame, letterboxed to 640 x 640. Each level must be within 1 of the mean of its four pixels."""
    frame = _noise((720, 1280, 3), "uint8")
    halved = sum(frame[y::2, x::2].astype("float32") for y in (0, 1) for x in (0, 1)) / 4
    exact = np.pad(halved, [(140, 140), (0, 0), (0, 0)], constant_values=114).transpose(2, 0, 1)

    def is_close(body: bytes) -> bool:
        return bool(np.abs(np.frombuffer(body, "uint8").reshape(exact.shape) - exact).max() < 1)

    path = "/v1/letterbox?shape=720,1280,3&size=640&pad_value=114&layout=chw"
    return Call(path, frame.tobytes(), {"Content-Type": "application/octet-stream"}, is_close, True)


def classifier_photo() -> Call:
    """A PNG file, scaled to a short side of 256 and cut to 224 x 224, which must give Pillow's bytes."""
    width = int(_rng.choice([320, 400, 480]))
    photo, file = Image.fromarray(_noise((320, width, 3), "uint8")), io.BytesIO()
    photo.save(file, "PNG", compress_level=0)
    scaled = np.asarray(photo.resize((width * 256 // 320, 256), Image.Resampling.BICUBIC))
    left = (scaled.shape[1] - 224) // 2
    path = "/v1/letterbox?size=224&short_side=256&interpolation=cubic"
    return Call(
        path, file.getvalue(), {"Content-Type": "image/png"}, bytes, scaled[16:240, left : left + 224].tobytes()
    )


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


class Repeated:
    """A request for a gateway model whose answers are not known. Each must agree with the first that it got."""

    def __init__(self, model: str, body: bytes) -> None:
        self._first: dict[str, np.ndarray] | None = None
        self.call = Call(f"/v1/infer/{model}", body, {"Content-Type": "application/json"}, self._agrees, True)

    def _agrees(self, body: bytes) -> bool:
        outputs = {name: _values(tensor) for name, tensor in json.loads(body)["outputs"].items()}
        first = self._first = self._first or outputs
        return outputs.keys() == first.keys() and all(_is_near(first[name], outputs[name]) for name in first)


def _values(tensor: dict[str, Any]) -> np.ndarray:
    is_float = "float" in tensor["dtype"] and isinstance(tensor["data"], list)
    return np.array(tensor["data"], float if is_float else object)


def _is_near(first: np.ndarray, other: np.ndarray) -> bool:
    """Floats may differ by as much as the gateway's audit allows for bfloat16."""
    if first.dtype == object or first.shape != other.shape:
        return np.array_equal(first, other)
    floor = min(1.0, np.abs(first[np.isfinite(first)]).max(initial=0))
    return np.allclose(other, first, rtol=_TOLERANCE, atol=_TOLERANCE * floor, equal_nan=True)


def token_requests(count: int) -> list[bytes]:
    """Bodies for a model that takes `input_ids`. The ids are below 100, so that any vocabulary has them."""
    rows = (_rng.integers(1, 100, (1, length)).tolist() for length in _rng.integers(4, 129, count))
    return [json.dumps({"inputs": {"input_ids": {"dtype": "int64", "data": row}}}).encode() for row in rows]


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
