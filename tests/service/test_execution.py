"""The service on its own, behind a door made of a few lines."""

import asyncio

import pytest

from padserve import Graph, Overloaded, PadLayer
from padserve.formats.payloads import BytesPayload
from padserve.server import Settings
from padserve.service.execution import answer
from padserve.service.jobs import Decoded, PadJob
from padserve.service.service import Service
from padserve.service.ticket import Ticket


class Door:
    """A request is one byte for the border's value, then the tensor."""

    encoding_bytes = 0

    def __init__(self):
        self.service = Service(Settings(), ["door"], list)
        self.decodings = 0

    def decode(self, body):
        self.decodings += 1
        pipeline = Graph([PadLayer(1, pad_value=body[0])]).plan([len(body) - 1], "uint8")
        return Decoded(PadJob(pipeline, "auto"), self, [BytesPayload(body[1:])])

    def encode(self, backend, device, outputs):
        return bytes(outputs[0])

    async def ask(self, body, context=()):
        ticket = Ticket(self.service)
        try:
            ticket.admit_work()
            ticket.take_body(memoryview(body))
            context = (*context, body[:1])
            return await answer(
                ticket, context, ticket.body[1:], lambda: ticket.decode(lambda: self.decode(ticket.body))
            )
        finally:
            ticket.close("door", 200, 0, "", "")


def test_a_repeat_skips_decoding_and_anything_else_does_not():
    async def scenario():
        door = Door()
        assert [await door.ask(b".%d" % digit) for digit in range(5)] == [b".%d." % digit for digit in range(5)]
        assert door.decodings == 2
        assert (await door.ask(b"-1"), await door.ask(b".1", (b"other",)), await door.ask(b".12")) == (
            b"-1-",
            b".1.",
            b".12.",
        )
        assert door.decodings == 5

    asyncio.run(scenario())


def test_any_door_is_counted_and_drained():
    async def scenario():
        door = Door()
        await door.ask(b"." * 5_000_000)
        samples = {(s.name, *s.labels.values()): s.value for f in door.service.metrics.collect() for s in f.samples}
        assert samples["padserve_requests_total", "door", "200"] == samples["padserve_pads_total", "cpu"] == 1
        assert (door.service.budget.held, door.service.in_progress) == (0, 0)
        door.service.is_draining = True
        with pytest.raises(Overloaded, match="draining"):
            await door.ask(b".1")

    asyncio.run(scenario())
