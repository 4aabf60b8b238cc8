"""What the Open Inference doors have made of a request's head, so that the next one like it need not be validated."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from padserve.core.dtypes import Array
from padserve.formats.heads import LONGEST_HEAD, PARSED_BYTES_PER_BYTE, Layout
from padserve.formats.open_inference import InferCall
from padserve.formats.schemas.requests import Tensor
from padserve.gateway.model import Form
from padserve.service.service import Service


@dataclass(slots=True)
class KnownCall:
    call: InferCall
    layout: Layout
    form: Form | None = None
    """What a gateway model knows of such requests."""


def keep_call(
    service: Service,
    key: Hashable,
    call: InferCall,
    tensors: Mapping[str, Tensor],
    inputs: Mapping[str, Array],
    head_size: int,
) -> KnownCall | None:
    """`key` holds the model, the head without its id, the headers that count, and the length of the binary data."""
    text_bytes = min(head_size, LONGEST_HEAD) + sum(map(len, [*call.headers, *call.headers.values()]))
    if text_bytes > 2 * LONGEST_HEAD or (layout := Layout.of(tensors, inputs, head_size)) is None:
        return None
    call.is_kept, known = True, KnownCall(call, layout)
    service.known.remember(key, known, PARSED_BYTES_PER_BYTE * text_bytes)
    return known
