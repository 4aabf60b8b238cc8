"""A small /v1/pad in msgpack, of a kind that has been validated before, is answered as soon as it is read.

Nothing in it can wait, and its memory is gone before any other request runs, so it needs no task and no ticket.
"""

import time
from functools import partial

from padserve.formats.codecs.media import negotiate
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import BytesPayload
from padserve.repository.served import Repository
from padserve.server.http.connection import RequestHead, Socket, Take
from padserve.server.http.encoders import BinEncoder
from padserve.server.http.replying import server_timing
from padserve.service.jobs import PadJob
from padserve.service.pad_jobs import plan_known_pad
from padserve.service.service import Service
from padserve.service.ticket import LIGHT_BYTES, read_request_id

_HEAD = b"content-type: %b\r\nx-request-id: %b\r\ncontent-length: %d\r\nserver-timing: %b\r\n\r\n"


def take_pads(repository: Repository, head: RequestHead) -> Take | None:
    codec, reply_codec, media_type = negotiate(head.by_name.get(b"content-type", b""), head.by_name.get(b"accept", b""))
    if repository.service.has_plain_replies and codec is MSGPACK and reply_codec is MSGPACK:
        return partial(
            _pad_at_once, repository.service, media_type, head.route.label, head.by_name.get(b"x-request-id")
        )
    return None


def _pad_at_once(
    service: Service, media_type: bytes, route: str, request_id: bytes | None, socket: Socket, body: bytes
) -> bool:
    opened = time.perf_counter()
    try:
        envelope, data = MSGPACK.split_data(memoryview(body))
        if not (planned := envelope and _plan(service, media_type, envelope, data)):
            return False
        (job, encoder), cpu = planned, service.registry.cpu
        is_light = job.moved_bytes <= LIGHT_BYTES and service.budget.is_ample(len(data) + job.moved_bytes)
        if not is_light or service.registry.host_choice(job.backend, job.moved_bytes) is not cpu:
            return False
        output, began = memoryview(bytearray(job.output_sizes[0])), time.perf_counter()
        job.run(cpu, [data], [output])
    except Exception:  # The usual code meets the same fault, and says what it is.
        return False

    stages = began - opened, 0.0, time.perf_counter() - began
    parts = encoder.encode(cpu.name, cpu.device, [output]).parts
    size = sum(map(len, parts))
    head = _HEAD % (media_type, read_request_id(request_id), size, server_timing(stages))
    service.metrics.count_pad(cpu.name, stages)
    service.metrics.count_request(route, 200, len(body), size, time.perf_counter() - opened)
    socket.write_whole(b"".join([socket.start_of_reply(), head, *parts]))
    return True


def _plan(service: Service, media_type: bytes, envelope: bytes, data: memoryview) -> tuple[PadJob, BinEncoder] | None:
    """It shares the route's entries in the cache."""
    key = (b"pad", media_type, envelope), len(data)
    if repeat := service.known.get(key):
        return repeat  # type: ignore[no-any-return]
    if not (job := plan_known_pad(service, MSGPACK.peek(envelope), BytesPayload(data))):
        return None
    planned = job, BinEncoder(media_type, job)
    if service.known.sightings.is_repeat(key):
        service.known.remember(key, planned, len(envelope))
    return planned
