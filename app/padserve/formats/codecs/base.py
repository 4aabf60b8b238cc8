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
        """The document, with a `Payload` for each tensor's `data`."""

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


def tensor_document(tensor: Descriptor) -> dict[str, Any]:
    if tensor.quantization is None:
        return {"dtype": tensor.dtype, "shape": tensor.shape, "data": PLACEHOLDER}
    return {**tensor.to_json(), "data": PLACEHOLDER}
