"""What the Open Inference doors have made of a message's head. Ragged traffic has only as many heads as lengths."""

from collections.abc import Hashable, Mapping

from padserve.core.cache import BoundedCache
from padserve.core.dtypes import Array
from padserve.formats.heads import PARSED_BYTES_PER_BYTE, Layout
from padserve.formats.open_inference import InferCall
from padserve.formats.schemas.requests import Tensor


class KnownCalls(BoundedCache[Hashable, tuple[InferCall, Layout]]):
    """A key holds the model, the head without its id, and the length of the rest."""

    def __init__(self) -> None:
        super().__init__(4096)

    def keep(
        self, key: Hashable, call: InferCall, tensors: Mapping[str, Tensor], inputs: Mapping[str, Array], head_size: int
    ) -> None:
        if layout := Layout.of(tensors, inputs, head_size):
            call.is_kept = True
            self.remember(key, (call, layout), PARSED_BYTES_PER_BYTE * head_size)
