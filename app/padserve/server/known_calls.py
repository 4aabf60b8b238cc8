"""What the Open Inference doors have made of a request's head, so that the next one like it need not be validated."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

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
    spans: dict[str, slice] = field(default_factory=dict)
    """With a form, where each binary tensor lies. They count from the body's end, since the `id` moves the start."""
    first_marks: list[slice] = field(default_factory=list)
    """And where the first byte of each row lies, in those that mark content. If none is 0, no row is empty."""
    frame_key: Hashable = None
    frame: Frame = field(init=False)
    """That of the last reply, which the next is likely to fit."""

    def keep_form(self, form: Form | None) -> None:
        """For a REST request, whose tensors follow each other up to the body's end."""
        self.form, self.spans, self.first_marks = form, {}, []
        if form is None:
            return
        sizes = {name: math.prod(shape) * dtype.itemsize for name, shape, dtype, _ in self.layout.places}
        start = -sum(sizes.values())
        for name, size in sizes.items():
            stop = start + size or None
            self.spans[name] = slice(start, stop) if size else slice(0)
            if name in form.agreement.content_markers:
                self.first_marks.append(slice(start, stop, size // form.rows))
            start += size

    def may_have_empty_row(self, body: bytes) -> bool:
        for marks in self.first_marks:  # noqa: SIM110 - `any` would take three times as long.
            if 0 in body[marks]:
                return True
        return False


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
