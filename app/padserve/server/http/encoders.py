"""The ways in which /v1 sends a job's outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from padserve.core.descriptor import Descriptor
from padserve.formats.codecs.base import tensor_document
from padserve.formats.codecs.media import NPY, PNG
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.npy import npy_header
from padserve.formats.payloads import Content, Part, check_list_length
from padserve.formats.pictures import encode_picture
from padserve.server.http.exchange import Exchange, Reply
from padserve.service.jobs import PadJob

_PNG_COPIES = 5
"""Pillow's pixels, and a file that may be no smaller than they are, in a buffer that grows and is then copied."""
_MOST_HEADER_BYTES = 3 << 10
"""With those that every reply has, they stay under the 4 KB that nginx takes by default."""
_PLACEMENT_HEADERS = (b"padserve-paddings", b"padserve-scale", b"padserve-region")
_OMITTED = (b"padserve-placements", b"omitted")


class DocumentEncoder:
    """Some fields and then some tensors, in the encoding that the client asks for."""

    def __init__(
        self, exchange: Exchange, fields: dict[str, Any], tensors: dict[str, Descriptor], as_list: bool
    ) -> None:
        _, self._codec, self._media_type = exchange.codecs
        self._fields, self._tensors, self._as_list = fields, tensors, as_list
        self.encoding_bytes = 0
        for tensor in tensors.values():
            if as_list:
                check_list_length(tensor.size)
            self.encoding_bytes += self._codec.encoding_bytes(tensor, as_list)

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> Reply:
        headers = [(b"content-type", self._media_type)]
        document = {"backend": backend, "device": device, **self._fields}
        for key, tensor in self._tensors.items():
            document[key] = tensor_document(tensor)
        pairs = zip(outputs, self._tensors.values(), strict=True)
        contents = [Content(output, tensor.element, self._as_list) for output, tensor in pairs]
        return Reply(self._codec.assemble(self._codec.frame(document), contents), headers)


class BinEncoder:
    """A pad's reply in msgpack with `bin` data: a short head, and then the output as it lies."""

    encoding_bytes = 0
    _device = None
    """The head is kept for when the request is repeated on the same device."""

    def __init__(self, media_type: bytes, job: PadJob) -> None:
        self._media_type, self._job = media_type, job

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> Reply:
        if device != self._device:
            steps = self._job.pipeline.steps
            paddings = steps[0].paddings if len(steps) == 1 else self._job.pipeline.paddings
            tensor = tensor_document(self._job.output)
            document = {"backend": backend, "device": device, "paddings": paddings, "tensor": tensor}
            self._device, self._head = device, MSGPACK.head(document, len(outputs[0]))
        return Reply([self._head, outputs[0]], [(b"content-type", self._media_type)])


class RawEncoder:
    """The output alone, as bare bytes or a file, with what else there is to say in headers."""

    def __init__(
        self, output: Descriptor, paddings: Sequence[Sequence[int]], media_type: bytes, **more: Sequence[float]
    ) -> None:
        self._head = npy_header(output) if media_type == NPY else b""
        self._png_shape = output.shape if media_type == PNG else None
        self.encoding_bytes = _PNG_COPIES * output.nbytes if self._png_shape else 0
        lists = {"shape": output.shape, "paddings": [amount for pair in paddings for amount in pair], **more}
        self._headers = [(b"content-type", media_type), (b"padserve-dtype", output.dtype.encode())]
        for name, numbers in lists.items():
            self._headers.append((f"padserve-{name.replace('_', '-')}".encode(), ",".join(map(str, numbers)).encode()))
        if sum(len(name) + len(value) for name, value in self._headers) > _MOST_HEADER_BYTES:
            self._headers = [pair for pair in self._headers if pair[0] not in _PLACEMENT_HEADERS] + [_OMITTED]

    def encode(self, backend: str, device: str, outputs: Sequence[memoryview]) -> Reply:
        body: Part = outputs[0]
        if self._png_shape:
            body = encode_picture(np.frombuffer(body, np.uint8).reshape(self._png_shape))
        return Reply([self._head, body], [*self._headers, (b"padserve-backend", backend.encode())])
