"""One call's requests over httpx: collecting a reply, and deciding whether to try again."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Generic, TypeVar

import httpx
import numpy as np

from padserve.client.calls import Call
from padserve.errors import SERVER_ERRORS, MalformedBody, Overloaded, PadError, Timeout, Unreachable
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import Part, slices

_Result = TypeVar("_Result")
_BY_CODE = {error.code: error for error in SERVER_ERRORS}
_BY_PROXY_STATUS: dict[int, type[PadError]] = {
    **{error.status: error for error in reversed(SERVER_ERRORS)},
    429: Overloaded,
    502: Unreachable,
    504: Timeout,
}
_SEND_BYTES = 1 << 18
"""httpx copies each piece that it sends, so the pieces are small."""
_FIRST_PAUSE_SECONDS = 0.1
_ALIGNMENT = 64


class Attempts(Generic[_Result]):
    """For each try, a client sends `request`, gives the reply to `begin` and `add`, and then asks for the `result`."""

    def __init__(self, call: Call[_Result], retries: int, timeout: float | None) -> None:
        self.call, self._retries, self._timeout = call, retries, timeout
        self._failures, self._retry_after = 0, ""

    def request(self, http: httpx.Client | httpx.AsyncClient, content: Any) -> httpx.Request:
        if self.call.parts is None:
            return http.build_request("GET", self.call.path)
        headers = {b"content-type": self.call.media_type, b"content-length": b"%d" % sum(map(len, self.call.parts))}
        return http.build_request("POST", self.call.path, content=content, headers=headers)

    def pieces(self) -> Iterator[Part]:
        parts = self.call.parts or []
        return iter([b"".join(parts)]) if sum(map(len, parts)) <= _SEND_BYTES else slices(parts, _SEND_BYTES)

    def begin(self, response: httpx.Response) -> None:
        """Makes a buffer for the body. The tensor comes last, so aligning the buffer's end aligns the tensor."""
        self._response, self._filled = response, 0
        self._retry_after = response.headers.get("retry-after", "")
        self._chunks: list[bytes] = []
        length = int(response.headers.get("content-length", 0)) if response.status_code == 200 else 0
        memory = np.empty(length + _ALIGNMENT, np.uint8)
        start = -(memory.ctypes.data + length) % _ALIGNMENT
        self._buffer = memory.data[start : start + length]

    def add(self, chunk: bytes) -> None:
        if self._buffer:
            self._buffer[self._filled : self._filled + len(chunk)] = chunk
            self._filled += len(chunk)
        else:
            self._chunks.append(chunk)

    def result(self) -> _Result:
        response, body = self._response, self._buffer or memoryview(bytearray().join(self._chunks))
        if response.status_code != 200:
            refusal = _read_refusal(response, bytes(body))
            self.call.on_refusal(refusal)
            raise refusal
        if response.headers.get("content-type") != MSGPACK.media_type.decode():
            raise MalformedBody(f"{response.url} did not answer in msgpack; is it a padserve server?")
        return self.call.read(MSGPACK.decode(body))

    def pause_after(self, failure: Exception, url: httpx.URL) -> float:
        """Seconds to wait before the next try. Raises the failure if there is to be none.

        A 503 or a broken connection is tried again, unless the call is a step of a sequence and may have arrived. A
        failure of a gateway's upstream is not, since the gateway has done its own retrying.
        """
        pause = float(_FIRST_PAUSE_SECONDS * 2**self._failures)
        error: PadError
        if isinstance(failure, PadError):
            error, pause = failure, _seconds_to_wait(self._retry_after, pause)
        elif isinstance(failure, httpx.TimeoutException):
            error = Timeout(f"{url} made no progress for {self._timeout} s")
        else:
            error = Unreachable(f"{url} cannot be reached: {failure or type(failure).__name__}")
        self._failures += 1
        is_passing = error.status == 503 or isinstance(error, Unreachable)
        if self.call.is_step and error.status != 503:
            is_passing = isinstance(failure, httpx.ConnectError)
        if not is_passing or self._failures > self._retries or pause > (self._timeout or pause):
            raise error from None
        return pause


def _read_refusal(response: httpx.Response, body: bytes) -> PadError:
    """The error that the body names. A proxy's body names none, and then the status decides."""
    try:
        reply = json.loads(body)
        return _BY_CODE.get(reply["code"], PadError)(reply["error"], reply["field"])
    except (ValueError, KeyError, TypeError):
        kind = _BY_PROXY_STATUS.get(response.status_code, PadError)
        return kind(f"{response.url} answered {response.status_code} {response.reason_phrase}")


def _seconds_to_wait(header: str, default: float) -> float:
    with suppress(ValueError, TypeError):
        if header.strip().replace(".", "", 1).isdecimal():
            return float(header)
        return max(0.0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    return default
