"""From a picture, as pixels or as a file, to its letterbox's job."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from padserve.backends.names import BackendName
from padserve.core.descriptor import TensorSpec
from padserve.core.dtypes import Array
from padserve.core.letterbox import ONE_RGB_PIXEL, LetterboxFields, Picture
from padserve.errors import InvalidRequest
from padserve.formats.codecs.json_data import Base64Payload
from padserve.formats.payloads import ArrayPayload, Payload
from padserve.formats.pictures import PictureFile
from padserve.formats.schemas.requests import ANY_TENSOR, LetterboxRequest, Tensor
from padserve.models.kinds import LetterboxModel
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

    async def of_tensor(self, tensor: Tensor, field: str) -> tuple[LetterboxJob, Payload]:
        resolve = partial(tensor.resolve, field, self.fixed)
        pixels = resolve() if tensor.data is None or tensor.data.is_in_place else await self.ticket.decode(resolve)
        return self._job(Picture.of(pixels.dtype, pixels.shape, field)), tensor.data

    async def of_file(self, data: bytes | memoryview, field: str) -> tuple[LetterboxJob, Payload]:
        if not self.letterbox.multiple:  # The canvas is known, so what it would refuse costs no decoding.
            self._job(ONE_RGB_PIXEL)
        pixels, picture = await decode_picture(self.ticket, data, self.letterbox, field, len(self.ticket.body))
        return self._job(picture), ArrayPayload(pixels)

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


async def decode_picture(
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
