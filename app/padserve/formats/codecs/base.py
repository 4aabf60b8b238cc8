"""What msgpack and JSON both offer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from padserve.core.descriptor import Descriptor
from padserve.formats.payloads import PLACEHOLDER, Content, Part, Strings


class Codec(ABC):
    media_type: bytes

    def __init__(self) -> None:
        self._placeholder = self.encode(PLACEHOLDER)

    @abstractmethod
    def decode(self, body: memoryview) -> Any:
        """The document, with a `Payload` for each tensor's `data` and for `image`.

        The rest of a body is its envelope. Only that becomes Python objects here, and its size is limited.
        """

    def split_data(self, body: memoryview) -> tuple[bytes, memoryview]:
        """The envelope and the data where one tensor lies in the body as bytes. Else b"" and the whole body."""
        return b"", body

    @abstractmethod
    def encode(self, document: Any) -> bytes:
        """A document that holds no tensor data."""

    @abstractmethod
    def encode_content(self, content: Content) -> list[Part]: ...

    @abstractmethod
    def encode_strings(self, strings: Strings) -> bytes: ...

    @abstractmethod
    def encoding_bytes(self, tensor: Descriptor, as_list: bool) -> int:
        """The most memory that `encode_content` takes. 0 where it passes the bytes on as they lie."""

    def decoding_bytes(self, body_bytes: int) -> int:
        """The most memory that validating a decoded body takes for its tensors' data."""
        return 0

    def frame(self, document: Any) -> list[bytes]:
        """The encoded document, cut at each `PLACEHOLDER`."""
        return self.split(self.encode(document))

    def split(self, encoded: bytes) -> list[bytes]:
        return encoded.split(self._placeholder)

    def assemble(self, frame: Sequence[bytes], contents: Sequence[Content | Strings]) -> list[Part]:
        parts: list[Part] = [frame[0]]
        for content, after in zip(contents, frame[1:], strict=True):
            parts += [self.encode_strings(content)] if isinstance(content, Strings) else self.encode_content(content)
            if after:
                parts.append(after)
        return parts


def envelope_parts(body: memoryview, cuts: Sequence[tuple[slice, bytes]]) -> list[Part]:
    """The body, with each span replaced by the mark beside it. Nothing is copied yet."""
    parts: list[Part] = []
    position = 0
    for span, mark in cuts:
        parts += body[position : span.start], mark
        position = span.stop
    return [*parts, body[position:]]


def tensor_document(tensor: Descriptor) -> dict[str, Any]:
    if tensor.quantization is None:
        return {"dtype": tensor.dtype, "shape": tensor.shape, "data": PLACEHOLDER}
    return {**tensor.to_json(), "data": PLACEHOLDER}
