"""What the Open Inference doors have made of a request's head, so that the next one like it need not be validated."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from padserve.core.dtypes import Array
from padserve.formats.heads import LONGEST_HEAD, PARSED_BYTES_PER_BYTE, Layout
from padserve.formats.infer_bodies import Frame
from padserve.formats.open_inference import InferCall
from padserve.formats.schemas.requests import Tensor
from padserve.gateway.entry import Form
from padserve.service.service import Service


@dataclass
class KnownCall:
    call: InferCall
    layout: Layout
    form: Form | None = None
    """For a gateway model, if such a request is one entry of its queue."""
    frame_key: Hashable = None
    frame: Frame = field(init=False)
    """That of the last reply, which the next is likely to fit."""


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
