"""A small /v1/pad in msgpack, of a kind that has been validated before, is answered as soon as it is read.

Nothing in it can wait, and its memory is gone before any other request runs, so it needs no task and no ticket.
"""

import time

from padserve.formats.codecs.media import negotiate
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import BytesPayload
from padserve.repository.served import Repository
from padserve.server.http.direct_channel import DirectChannel
from padserve.server.http.encoders import BinEncoder
from padserve.server.http.replying import server_timing
from padserve.service.jobs import PadJob
from padserve.service.pad_jobs import plan_known_pad
from padserve.service.service import Service
from padserve.service.ticket import LIGHT_BYTES, read_request_id

_HEAD = b"content-type: %b\r\nx-request-id: %b\r\ncontent-length: %d\r\nserver-timing: %b\r\n\r\n"


def pad_at_once(repository: Repository, channel: DirectChannel) -> bool:
    """For a request that has wholly arrived. False if the route's usual code must take it."""
    opened, service, headers = time.perf_counter(), repository.service, channel.head.by_name
    if channel.head.is_compressed or not (service.has_plain_replies and service.may_skip_admission(headers)):
        return False
    try:
        codec, reply_codec, media_type = negotiate(headers.get(b"content-type", b""), headers.get(b"accept", b""))
        if codec is not MSGPACK or reply_codec is not MSGPACK:
            return False
        envelope, data = MSGPACK.split_data(memoryview(channel.body))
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
    head = _HEAD % (media_type, read_request_id(channel.head.request_id), size, server_timing(stages))
    service.metrics.count_pad(cpu.name, stages)
    service.metrics.count_request(channel.head.route.label, 200, len(channel.body), size, time.perf_counter() - opened)
    channel.write_whole(b"".join([channel.start_of_reply(), head, *parts]))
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
