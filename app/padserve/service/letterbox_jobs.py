"""From a picture, as pixels or as a file, to its letterbox's job."""

import base64
import binascii
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from padserve.backends.names import BackendName
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DTYPES, Array
from padserve.core.frames import (
    ONE_RGB_PIXEL,
    YUV,
    Picture,
    check_chroma_rows,
    check_takes_files,
    describe_shape,
    is_stack,
)
from padserve.core.letterbox import LetterboxFields
from padserve.core.placement import Placement, draw_masks
from padserve.core.regions import Region
from padserve.errors import InvalidRequest
from padserve.formats.codecs.json_data import Base64Payload
from padserve.formats.payloads import ArrayPayload, Payload
from padserve.formats.pictures import PictureFile, recognise
from padserve.formats.schemas.requests import ANY_TENSOR, LetterboxRequest
from padserve.models.kinds import LetterboxModel
from padserve.service.execution import run_job
from padserve.service.jobs import PLACEMENT_BYTES, LetterboxJob
from padserve.service.pool import Lane
from padserve.service.ticket import Ticket

_SHORT_DECODING_BYTES = 32 << 20
_DECODED_BYTES_PER_REGION = 256
"""Planning a region takes about as long as decoding this much."""


class Letterboxed(NamedTuple):
    output: Array
    placements: list[Placement]
    mask: Array | None


@dataclass
class Letterboxer:
    """A letterbox as one request asks for it."""

    ticket: Ticket
    letterbox: LetterboxFields
    backend: BackendName
    least_canvas: Sequence[int] = (1, 1)
    regions: Sequence[Region] | None = None
    returns_mask: bool = False

    def __post_init__(self) -> None:
        self.letterbox.check_scale()

    def describe(self, dtype: Any, shape: Sequence[int], field: str) -> Picture:
        picture = Picture.of(dtype, shape, field, self.letterbox.format, self.letterbox.visible)
        self.letterbox.check_background(picture, field)
        return picture

    async def plan(self, picture: Picture) -> LetterboxJob:
        if self.regions is None:
            [boxed] = self.letterbox.apply([picture], self.least_canvas)
        else:
            await self.ticket.hold(PLACEMENT_BYTES * len(self.regions))
            apply = partial(self.letterbox.apply_to_regions, picture, self.regions, self.least_canvas)
            boxed = await self.ticket.compute(_DECODED_BYTES_PER_REGION * len(self.regions), apply)
        self.ticket.service.check_output(boxed.output)
        batch_axis = () if self.regions is None else (len(self.regions),)
        mask = Descriptor("bool", (*batch_axis, *boxed.plan.canvas)) if self.returns_mask else None
        return LetterboxJob(picture, boxed, self.backend, mask)

    async def decode(self, data: bytes | memoryview, field: str) -> tuple[LetterboxJob, Array]:
        """A file's job and its pixels, which the ticket then holds. Its header says how much memory to claim."""
        ticket = self.ticket
        check_takes_files(self.letterbox.format, field)
        if not self.letterbox.multiple:  # The canvas is known, so what it would refuse costs no decoding.
            output = self.letterbox.apply([ONE_RGB_PIXEL])[0].output
            batch_axis = () if self.regions is None else (len(self.regions),)
            ticket.service.check_output(output.reshaped((*batch_axis, *output.shape)))
        await ticket.reserve(len(data))
        file = await ticket.offload(
            "short-codec", partial(PictureFile, data, self.letterbox, field, self.regions is None)
        )
        await ticket.hold(file.decoding_bytes)
        lane: Lane = "short-codec" if file.decoding_bytes <= _SHORT_DECODING_BYTES else "long-codec"
        pixels, picture = await ticket.offload(lane, file.decode)
        ticket.drop(file.decoding_bytes - pixels.nbytes)
        return await self.plan(picture), pixels

    async def run(self, given: Array | bytes, field: str) -> Letterboxed:
        """Letterbox one picture, given as pixels or as a file. The ticket holds the result."""
        if isinstance(given, bytes):
            file = await self.ticket.compute(len(given) // 8, partial(_without_base64, given))
            job, pixels = await self.decode(file, field)
        else:
            job, pixels = await self.plan(self.describe(given.dtype, given.shape, field)), given
        output, *mask = await run_job(self.ticket, job, [pixels])
        if pixels is not given:
            self.ticket.drop(pixels.nbytes)
        return Letterboxed(
            np.ndarray(job.output.shape, job.output.element.numpy, output),
            job.placements,
            np.ndarray(job.mask.shape, bool, mask[0]) if job.mask else None,
        )

    async def run_rows(self, rows: Array, field: str) -> tuple[Array, list[Placement]]:
        """Letterbox each row of an array of files, or of pixels with a batch axis, and stack the results."""
        is_files, format = rows.dtype.hasobject, self.letterbox.format
        if rows.shape[1:] not in ((), (1,)) if is_files else not is_stack(format, rows):
            forms = "BYTES of shape [rows] or [rows, 1], or UINT8 of shape [rows, height, width, channels]"
            if format != "packed":
                forms = f"UINT8 rows of {describe_shape(format)}, for format {format}"
            raise InvalidRequest(f"{field} must be {forms}, not of shape {list(rows.shape)}", field)
        results = [await self.run(row, field) for row in (rows.flat if is_files else rows)]
        outputs, placements = [each.output for each in results], [each.placements[0] for each in results]
        if len(outputs) == 1:
            return outputs[0][None], placements
        await self.ticket.hold(nbytes := len(outputs) * outputs[0].nbytes)
        batch = await self.ticket.copy(nbytes, partial(np.stack, outputs))
        self.ticket.drop(nbytes)
        return batch, placements

    async def masks(self, placements: Sequence[Placement], dtype: str) -> Array:
        """A mask for each placement that `run_rows` gave. The ticket holds them."""
        masks = Descriptor(dtype, (len(placements), *placements[0].canvas))
        await self.ticket.hold(masks.nbytes)
        return await self.ticket.copy(
            masks.nbytes, lambda: draw_masks(placements, np.empty(masks.shape, masks.element.numpy))
        )


async def plan_letterbox(ticket: Ticket, request: LetterboxRequest) -> tuple[LetterboxJob, Payload]:
    letterbox: LetterboxFields = request
    backend, fixed = request.backend or "auto", ANY_TENSOR
    if request.model is not None:
        model = ticket.service.model(request.model, LetterboxModel)
        letterbox, backend, fixed = model.letterbox, request.backend or model.letterbox.backend, model.input
        if request.named_format not in (None, letterbox.format):
            raise InvalidRequest(f"the model takes format {letterbox.format}, not {request.format}", "format")
    returns_mask = (request if "return_mask" in request.model_fields_set else letterbox).return_mask
    letterboxer = Letterboxer(ticket, letterbox, backend, request.min_size or (1, 1), request.regions, returns_mask)
    if (tensor := request.tensor) is not None:

        def resolve() -> Descriptor:
            if tensor.data is not None and letterbox.format in YUV and tensor.dtype in (None, "uint8"):
                tensor.data.field = "tensor.data"
                check_chroma_rows(letterbox.format, tensor.shape, tensor.data.count(DTYPES["uint8"]))
            return tensor.resolve("tensor", fixed)

        resolved = resolve() if tensor.data is None or tensor.data.is_in_place else await ticket.decode(resolve)
        return await letterboxer.plan(letterboxer.describe(resolved.dtype, resolved.shape, "tensor")), tensor.data
    if request.image.is_in_place:
        file = request.image.view
    else:
        file = await ticket.decode(partial(_file_of, request.image), len(ticket.body))
        await ticket.hold(len(file))
    job, pixels = await letterboxer.decode(file, "image")
    return job, ArrayPayload(pixels)


def _file_of(text: Base64Payload) -> memoryview:
    try:
        return text.as_file()
    except InvalidRequest:
        raise InvalidRequest("image is text, but not base64", "image") from None


def _without_base64(string: bytes) -> bytes:
    """Open Inference's JSON cannot hold a file as it is, so clients send base64 there."""
    if not recognise(string):
        with suppress(binascii.Error):
            return base64.b64decode(string)
    return string
