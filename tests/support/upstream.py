"""An Open Inference server over REST, in a thread of the test, written without padserve's code."""

import json
import re
import socket
import ssl
import struct
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import ml_dtypes
import numpy as np

HEADER_LENGTH = "Inference-Header-Content-Length"
DTYPES = {
    "BOOL": "?",
    "BF16": ml_dtypes.bfloat16,
    "UINT8": "u1",
    "INT32": "i4",
    "INT64": "i8",
    "FP16": "f2",
    "FP32": "f4",
    "FP64": "f8",
    "BYTES": "O",
}
DATATYPES = {np.dtype(code): name for name, code in DTYPES.items()}


def pack(arrays, key, binary=True, tensor_parameters=None, **fields):
    """A body and its headers. `key` is `inputs` or `outputs`."""
    tensors, tail = [], []
    for name, array in arrays.items():
        tensors.append({"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape})
        if binary:
            strings = array.dtype == object
            tail.append(b"".join(struct.pack("<I", len(s)) + s for s in array.flat) if strings else array.tobytes())
            tensors[-1]["parameters"] = {"binary_data_size": len(tail[-1])}
        else:
            tensors[-1]["data"] = array.ravel().tolist()
        if tensor_parameters:
            tensors[-1].setdefault("parameters", {}).update(tensor_parameters)
    text = json.dumps({key: tensors, **fields}, default=bytes.decode).encode()
    return b"".join([text, *tail]), {HEADER_LENGTH: str(len(text))} if binary else {}


def unpack(body, headers, key):
    """The arrays, and the document."""
    at = int(headers.get(HEADER_LENGTH, len(body)))
    document, arrays = json.loads(body[:at]), {}
    for tensor in document[key]:
        dtype = np.dtype(DTYPES[tensor["datatype"]])
        if "data" in tensor:
            flat = [text.encode() for text in tensor["data"]] if dtype.hasobject else tensor["data"]
        else:
            end = at + tensor["parameters"]["binary_data_size"]
            flat, at = _strings(body[at:end]) if dtype.hasobject else np.frombuffer(body[at:end], dtype), end
        arrays[tensor["name"]] = np.array(flat, dtype).reshape(tensor["shape"])
    return arrays, document


def _strings(data):
    strings = []
    while data:
        end = 4 + int.from_bytes(data[:4], "little")
        strings.append(data[4:end])
        data = data[end:]
    return strings


class AnswerError(Exception):
    """A model raises this, with a status, a body and perhaps headers, to have them sent. With none, it hangs up."""


@dataclass
class Model:
    run: object
    """Takes the inputs as keywords, and gives the outputs by name."""
    inputs: dict = field(default_factory=dict)
    """Each one's datatype and shape, for the metadata."""
    outputs: dict = field(default_factory=dict)
    is_ready: bool = True
    config: dict | None = None
    versions: dict = field(default_factory=dict)
    """Each one's `run`, in place of the model's own. The last is the default."""
    reply_fields: dict = field(default_factory=dict)
    output_parameters: dict = field(default_factory=dict)


class Batch(NamedTuple):
    inputs: dict
    document: dict
    headers: dict


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(OSError, ValueError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self):
        upstream, (name, version, route) = self.server.upstream, self.route()
        if self.path == "/v2":
            return self.answer(200, {"extensions": ["binary_tensor_data"] if upstream.lists_binary else []})
        if self.path == "/v2/health/ready":
            return self.answer(200, {})
        if name == "stats" or route == "stats" or name is None:
            return upstream.other(self)
        if not (model := upstream.models.get(name)) or (version and version not in model.versions):
            return self.answer(404, {"error": f"unknown model {name}"})
        if route == "config":
            return self.answer(404 if model.config is None else 200, model.config or {})
        if route:
            return self.answer(200 if model.is_ready else 400, {})
        inputs, outputs = (
            [{"name": name, "datatype": datatype, "shape": shape} for name, (datatype, shape) in tensors.items()]
            for tensors in (model.inputs, model.outputs)
        )
        about = {"name": name, "platform": "mock", "versions": list(model.versions)}
        self.answer(200, {**about, "inputs": inputs, "outputs": outputs})

    def do_POST(self):
        upstream, (name, version, route) = self.server.upstream, self.route()
        if route != "infer" or name not in upstream.models:
            return upstream.other(self)
        body, model = self.read_body(), upstream.models[name]
        if version and model.versions and version not in model.versions:
            return self.answer(404, {"error": f"unknown model {name}"})
        if HEADER_LENGTH in self.headers and not upstream.binary:
            upstream.refused_binary += 1
            return self.answer(422, {"detail": "the body is not JSON"})
        inputs, document = unpack(body, self.headers, "inputs")
        upstream.batches.append(Batch(inputs, document, self.headers))
        about = {"model_name": name, **model.reply_fields}
        if model.versions:
            about["model_version"] = version or list(model.versions)[-1]
        try:
            outputs = model.versions.get(about.get("model_version"), model.run)(**inputs)
        except AnswerError as answer:
            self.close_connection = not answer.args
            return answer.args and self.answer(*answer.args)
        wanted = [output["name"] for output in document.get("outputs", [])] or outputs
        arrays = {key: outputs[key] for key in wanted}
        binary = upstream.binary and ("outputs" in document or not upstream.needs_named_outputs)
        self.answer(200, *pack(arrays, "outputs", binary, model.output_parameters, **about))

    def read_body(self):
        if "content-length" in self.headers or self.command == "GET":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = iter(lambda: self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2], b"")
        return b"".join(chunks)

    def route(self):
        """The model's name, its version, and what follows them."""
        self.server.upstream.paths.append(self.path)
        found = re.fullmatch(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(?:/(.+))?", self.path)
        return found.groups() if found else (None, None, None)

    def answer(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class MockUpstream:
    def __init__(self, binary=True, tls=None, **models):
        """`tls` is a certificate's file and its key's."""
        self.binary, self.tls, self.models, self.batches, self.port = binary, tls, models, [], 0
        self.lists_binary, self.refused_binary, self.paths = binary, 0, deque(maxlen=1000)
        self.needs_named_outputs = False
        """As OpenVINO Model Server does, to send them as binary."""
        self.other = lambda handler: handler.answer(404, {"error": "no such route"}, {"Connection": "close"})
        """Answers what is no model's own, given the handler."""
        self.start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler, bind_and_activate=False)
        self._server.upstream, self._server.connections, self._server.request_queue_size = self, set(), 128
        self._server.server_bind()
        self._server.server_activate()
        self.port = self._server.server_port
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self.tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    @property
    def connections(self):
        return self._server.connections

    def stop_listening(self):
        self._server.shutdown()
        self._server.server_close()

    def stop(self):
        """As a crash does: requests under way lose their connections."""
        self.stop_listening()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
