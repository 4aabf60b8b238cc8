"""From a picture, as pixels or as a file, to its letterbox's job."""

import base64
import binascii
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from padserve.backends.names import BackendName
from padserve.core.descriptor import TensorSpec
from padserve.core.dtypes import Array
from padserve.core.letterbox import ONE_RGB_PIXEL, LetterboxFields, Picture
from padserve.core.placement import Placement
from padserve.errors import InvalidRequest
from padserve.formats.codecs.json_data import Base64Payload
from padserve.formats.payloads import ArrayPayload, Payload
from padserve.formats.pictures import PictureFile, recognise
from padserve.formats.schemas.requests import ANY_TENSOR, LetterboxRequest, Tensor
from padserve.models.kinds import LetterboxModel
from padserve.service.execution import run_job
from padserve.service.jobs import LetterboxJob
from padserve.service.pool import Lane
from padserve.service.ticket import Ticket

_SHORT_DECODING_BYTES = 32 << 20


@dataclass
class Boxing:
    """A letterbox as one request asks for it."""

    ticket: Ticket
    letterbox: LetterboxFields
    backend: BackendName
    fixed: TensorSpec = ANY_TENSOR
    least_canvas: Sequence[int] = (1, 1)
    held_bytes: int = 0
    """What the request keeps meanwhile, apart from its body."""

    async def of_tensor(self, tensor: Tensor, field: str) -> tuple[LetterboxJob, Payload]:
        resolve = partial(tensor.resolve, field, self.fixed)
        pixels = resolve() if tensor.data is None or tensor.data.is_in_place else await self.ticket.decode(resolve)
        return self._job(Picture.of(pixels.dtype, pixels.shape, field)), tensor.data

    async def of_file(self, data: bytes | memoryview, field: str) -> tuple[LetterboxJob, Payload]:
        if not self.letterbox.multiple:  # The canvas is known, so what it would refuse costs no decoding.
            self._job(ONE_RGB_PIXEL)
        held = len(self.ticket.body) + self.held_bytes
        pixels, picture = await _decode(self.ticket, data, self.letterbox, field, held)
        return self._job(picture), ArrayPayload(pixels)

    async def of_rows(self, rows: Array, field: str) -> tuple[Array, list[Placement]]:
        """Runs a gateway's input: files, or pixels with a batch axis. The result is counted in `held_bytes`."""
        is_files = rows.dtype.hasobject
        if rows.shape[1:] not in ((), (1,)) if is_files else rows.ndim != 4:
            raise InvalidRequest(
                f"{field} must be BYTES of shape [rows] or [rows, 1], or UINT8 of shape [rows, height, width, "
                f"channels], not of shape {list(rows.shape)}",
                field,
            )
        results, placements = [], []
        for row in rows.flat if is_files else rows:
            if is_files:
                job, payload = await self.of_file(
                    await self.ticket.compute(len(row) // 8, partial(picture_bytes, row)), field
                )
                row, loaded = payload.load(job.inputs[0]), payload.held_bytes
            else:
                job, loaded = self._job(Picture.of(row.dtype, row.shape, field)), 0
            [output] = await run_job(self.ticket, job, [row], self.held_bytes + loaded)
            results.append(np.ndarray((1, *job.output.shape), job.output.element.numpy, output))
            placements.append(job.placement)
            self.held_bytes += len(output)
        if len(results) == 1:
            return results[0], placements
        held, nbytes = len(self.ticket.body) + self.held_bytes, len(results) * results[0].nbytes
        await self.ticket.reserve(held + nbytes, held)
        self.ticket.service.buffers.make_room(nbytes)
        return await self.ticket.compute(nbytes // 64, partial(np.concatenate, results)), placements

    def _job(self, picture: Picture) -> LetterboxJob:
        [boxed] = self.letterbox.apply([picture], self.least_canvas)
        self.ticket.service.check_output(boxed.output)
        return LetterboxJob(picture, boxed, self.backend)


async def plan_letterbox(ticket: Ticket, request: LetterboxRequest) -> tuple[LetterboxJob, Payload]:
    boxing = Boxing(ticket, request, request.backend or "auto", least_canvas=request.min_size or (1, 1))
    if request.model is not None:
        model = ticket.service.model(request.model, LetterboxModel)
        boxing.letterbox, boxing.backend = model.letterbox, request.backend or model.letterbox.backend
        boxing.fixed = model.input
    if request.tensor is not None:
        return await boxing.of_tensor(request.tensor, "tensor")
    file = request.image.view if request.image.is_in_place else await ticket.decode(partial(_file_of, request.image))
    return await boxing.of_file(file, "image")


def _file_of(text: Base64Payload) -> memoryview:
    try:
        return text.as_file()
    except InvalidRequest:
        raise InvalidRequest("image is text, but not base64", "image") from None


def picture_bytes(string: bytes) -> bytes:
    """Open Inference's JSON cannot hold a file as it is, so clients send base64 there."""
    if not recognise(string):
        with suppress(binascii.Error):
            return base64.b64decode(string)
    return string


async def _decode(
    ticket: Ticket, data: bytes | memoryview, letterbox: LetterboxFields, field: str, held_bytes: int
) -> tuple[Array, Picture]:
    """On a worker, once its header has said how much memory to claim besides the `held_bytes`."""
    if held_bytes + len(data) > ticket.claim.size:
        await ticket.reserve(held_bytes + len(data), held_bytes)
    file = await ticket.offload("short-codec", partial(PictureFile, data, letterbox, field))
    await ticket.reserve(held_bytes + file.decoding_bytes, held_bytes + len(data))
    ticket.service.buffers.make_room(file.decoding_bytes)
    lane: Lane = "short-codec" if file.decoding_bytes <= _SHORT_DECODING_BYTES else "long-codec"
    return await ticket.offload(lane, file.decode)
