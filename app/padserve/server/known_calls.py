"""What the Open Inference doors have made of a request's head, so that the next one like it need not be validated."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from struct import Struct

from padserve.core.dtypes import Array
from padserve.formats.heads import LONGEST_HEAD, PARSED_BYTES_PER_BYTE, Layout
from padserve.formats.infer_bodies import Frame
from padserve.formats.open_inference import InferCall
from padserve.formats.schemas.requests import Tensor
from padserve.gateway.entry import Form
from padserve.service.service import Service


@dataclass(slots=True)
class KnownCall:
    call: InferCall
    layout: Layout
    form: Form | None = None
    """For a gateway model, if such a request is one entry of its queue."""
    splitter: Struct = field(init=False)
    """With a form, it cuts the binary tensors out of a body, as bytes."""
    order: Mapping[str, int] = field(init=False)
    """With a form, each input's place in `layout.tensors`."""
    frame_key: Hashable = None
    frame: Frame = field(init=False)
    """That of the last reply, which the next is likely to fit."""

    def keep_form(self, service: Service, form: Form | None) -> None:
        """For a REST request, whose binary tensors follow each other."""
        had_form, self.form = self.form is not None, form
        if form and not had_form:
            sizes = [math.prod(shape) * dtype.itemsize for _, shape, dtype, _ in self.layout.places]
            self.splitter = Struct("".join(f"{size}s" for size in sizes))
            names = tuple(name for name, _, _ in self.layout.tensors)
            order, key = {name: place for place, name in enumerate(names)}, (KnownCall, names)
            # Requests of all lengths share one, so that a batch finds it in the processor's cache.
            self.order = service.known.get(key) or service.known.remember(key, order)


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
