"""Fuzzes a request parser: any input must give a 4xx refusal, or the result that a library gives.

    prlimit --data=2000000000 python -m fuzz.bodies TARGET CORPUS_FOLDER -max_total_time=600

Run it from the project's root. TARGET is msgpack, json, query, npy, inference or compression.
Further flags go to libFuzzer.
"""

import base64
import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import atheris
import msgpack
import numpy as np

from fuzz.coverage import instrumented

with instrumented("padserve"):
    from padserve.backends.cpu import CpuBackend
    from padserve.backends.reference import ReferenceBackend
    from padserve.core.cache import BoundedCache
    from padserve.core.memory import as_bytes
    from padserve.core.pipeline import plan_layers
    from padserve.errors import PadError
    from padserve.formats import compression
    from padserve.formats.codecs import json_data
    from padserve.formats.codecs.base import Codec
    from padserve.formats.codecs.json import JSON
    from padserve.formats.codecs.msgpack import MSGPACK
    from padserve.formats.heads import Layout, json_length, read_head
    from padserve.formats.npy import NpyPayload
    from padserve.formats.open_inference import split_body
    from padserve.formats.payloads import BytesPayload
    from padserve.formats.query import parse_flat, read_query, to_document
    from padserve.formats.schemas.requests import PadRequest

_MOST_BYTES = 1 << 16
_layouts: BoundedCache[tuple[bytes, int], Layout | None] = BoundedCache(4096)
json_data.PIECE_BYTES = 48  # so that short inputs are cut into pieces too


def carry_out(request: PadRequest) -> np.ndarray:
    """Pads on two backends, and returns the input as it was read."""
    tensor = request.tensor.resolve("tensor")
    source = request.tensor.data.load(tensor)
    if request.model is None:
        pipeline = plan_layers(request.layers or [request], tensor)
        JSON.encode(pipeline.to_json()), MSGPACK.encode(pipeline.to_json())
        if all(step.output.nbytes <= _MOST_BYTES for step in pipeline.steps):
            outputs = np.empty((2, pipeline.output.nbytes), np.uint8)
            CpuBackend().prepare(pipeline.plans)(source, outputs[0])
            ReferenceBackend().prepare([step.plan for step in pipeline.steps])(source, outputs[1])
            assert np.array_equal(*outputs)
    return as_bytes(source).view(tensor.element.numpy)


def fuzz_codec(codec: Codec, library: Callable[[bytes], Any], body: bytes) -> None:
    envelope, split = codec.split_data(memoryview(body))
    read = carry_out(PadRequest.parse(codec.decode(memoryview(body))))
    assert not envelope or split == read.tobytes()
    try:
        data = library(body)["tensor"]["data"]
    except ValueError:
        assert body.count(b"data") > 1  # Data that a later key replaces is never parsed.
        return
    if isinstance(data, list):
        assert read.size == np.array(data, object).size
    else:
        expected = data if isinstance(data, bytes) else base64.b64decode(data + "==", b"-_")
        assert read.tobytes() == expected


def fuzz_query(query: bytes) -> None:
    fields = read_query(parse_qsl(query.decode("latin-1"), keep_blank_values=True))
    carry_out(parse_flat(to_document(fields, BytesPayload(memoryview(bytes(range(24)))))))


def fuzz_npy(file: bytes) -> None:
    carry_out(parse_flat(to_document({"paddings": 1}, NpyPayload(memoryview(file)))))


def fuzz_inference(data: bytes) -> None:
    """What is read by the layout of an earlier request with the same head must be what a full reading gives."""
    length, _, body = data.partition(b"\n")
    key, _, head_size, lists = read_head(body, json_length(length or None)) or (b"", None, 0, [])
    layout = _layouts.get((key, len(body) - head_size))
    by_layout = layout and layout.arrays(body, head_size, lists)
    try:
        request, offset = split_body(memoryview(body), length or None)
        request.call(["output"], {})
        tensors = request.tensors(memoryview(body)[offset:], offset, ["data", "pads"])
        arrays = {name: tensor.array(name) for name, tensor in tensors.items()}
    except PadError:
        assert not by_layout
        raise
    for name, array in (by_layout or {}).items():
        assert (array.shape, array.tobytes()) == (arrays[name].shape, arrays[name].tobytes())
    if key:
        _layouts.remember((key, len(body) - offset), Layout.of(tensors, arrays, offset))


def fuzz_compression(data: bytes) -> None:
    encoding, body = ("gzip", "deflate", "zstd")[sum(data[:1]) % 3], memoryview(data[1:])
    out = bytearray(compression.expanded_size(body, encoding, 1 << 20))
    compression.expand_into(body, encoding, memoryview(out))
    assert encoding != "gzip" or out == gzip.decompress(body)


def _saved(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def _requests(data: Any) -> list[dict[str, Any]]:
    quantized = {"dtype": "qasymm8", "shape": [2, -1], "data": data, "quantization": {"scale": 0.5, "zero_point": 3}}
    layers = [{"paddings": [1, -1], "dialect": "torch", "mode": "reflect"}, {"fit": {"multiple": [4, 8], "crop": True}}]
    return [
        {"tensor": quantized, "layers": layers},
        {"tensor": quantized, "paddings": [[1, 2]], "axes": [0], "channel_values": [1, 2, 3]},
        {"tensor": {"dtype": "bf16", "data": [[1.5, "NaN", -7]] * 9}, "paddings": 2, "real_pad_value": 1e9},
    ]


_INFER = b'{"inputs":[{"name":"data","datatype":"INT8","shape":[2],"parameters":{"binary_data_size":2}},' + (
    b'{"name":"pads","datatype":"INT64","shape":[2],"data":[1,1]}],"outputs":[{"name":"output"}]}'
)
_LISTED = b'\n{"id":"a","inputs":[{"name":"data","datatype":"FP32","shape":[1,2],"data":[[1.5,2]]},' + (
    b'{"name":"pads","datatype":"UINT8","shape":[2],"data":[1,200]}]}'
)
_PACKERS = (gzip.compress, zlib.compress, compression.zstd.compress)
TARGETS: dict[str, tuple[Callable[[bytes], None], list[bytes]]] = {
    "msgpack": (partial(fuzz_codec, MSGPACK, msgpack.unpackb), [*map(msgpack.packb, _requests(b"abcdef"))]),
    "json": (
        partial(fuzz_codec, JSON, partial(json.loads, strict=False)),
        [json.dumps(request).encode() for request in _requests("YWJjZGVm")],
    ),
    "query": (
        fuzz_query,
        [
            b"dtype=int16&shape=3,-1&paddings=1,0,-1,2&dialect=onnx&mode=wrap&scale=0.5&real_pad_value=1e3",
            b"dtype=fp32&shape=2x3&fit_shape=null,2&fit_crop=true&fit_multiple=2&axes=0,1&pad_value=-inf",
        ],
    ),
    "npy": (fuzz_npy, [_saved(np.ones((2, 3), ">i2", "F")), _saved(np.zeros((0, 2), bool))]),
    "inference": (fuzz_inference, [b"%d\n%bab" % (len(_INFER), _INFER), _LISTED]),
    "compression": (fuzz_compression, [bytes([index]) + pack(b"ab" * 99) for index, pack in enumerate(_PACKERS)]),
}


def main() -> None:
    target, seeds = TARGETS[sys.argv[1]]
    corpus = Path(sys.argv[2])
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        target(seed)
        (corpus / f"seed{index}").write_bytes(seed)

    def run(data: bytes) -> None:
        try:
            target(data)
        except PadError as error:
            if error.status >= 500:
                raise
            json.dumps(error.to_json())

    atheris.Setup([sys.argv[0], f"-artifact_prefix={corpus}/", *sys.argv[2:]], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
