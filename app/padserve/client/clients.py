"""The two clients, which differ only in where they wait."""

import asyncio
import inspect
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, get_args, get_origin

import httpx

from padserve.client import calls, infer_call, letterbox_call
from padserve.client.attempts import Attempts
from padserve.client.calls import Call, Calls
from padserve.client.cancellation import Trace, cancel_safely
from padserve.errors import InvalidRequest, PadError
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import Part

if TYPE_CHECKING:
    from padserve.client import signatures

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Http = TypeVar("_Http", httpx.Client, httpx.AsyncClient)
_Awaited = Coroutine[Any, Any, _Result]


def _method(make_call: Callable[..., Call[Any] | Calls[Any]], is_awaited: bool = False) -> Any:
    """A method that has the function's parameters, and sends its call."""

    @wraps(make_call)
    def method(self: "Client | AsyncClient", /, *arguments: Any, **keywords: Any) -> Any:
        return self._send(make_call(*arguments, **keywords))

    signature = inspect.signature(make_call)
    returned = signature.return_annotation
    result = get_args(returned)[0] if get_origin(returned) in (Call, Calls) else returned
    result = _Awaited[result] if is_awaited else result  # type: ignore[valid-type]
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *signature.parameters.values()]
    method.__signature__ = inspect.Signature(parameters, return_annotation=result)  # type: ignore[attr-defined]
    method.__annotations__ = {**make_call.__annotations__, "return": result}
    return method


def _blocking(make_call: Callable[_Arguments, Call[_Result]]) -> Callable[Concatenate[Any, _Arguments], _Result]:
    return _method(make_call)  # type: ignore[no-any-return]


def _awaited(
    make_call: Callable[_Arguments, Call[_Result]],
) -> Callable[Concatenate[Any, _Arguments], _Awaited[_Result]]:
    return _method(make_call, is_awaited=True)  # type: ignore[no-any-return]


class _Connected(Generic[_Http]):
    _open: Callable[..., _Http]

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        timeout: float | None = 30,
        retries: int = 3,
        **httpx_options: Any,
    ) -> None:
        headers = {"accept": MSGPACK.media_type, "accept-encoding": b"identity", **httpx_options.pop("headers", {})}
        if api_key:
            headers["authorization"] = f"Bearer {api_key.strip()}".encode()
        try:
            base_url = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
        except httpx.InvalidURL as error:
            raise InvalidRequest(f"url {url!r} is wrong: {error}", "url") from None
        self._options = {"base_url": str(base_url), "headers": headers, "timeout": timeout, **httpx_options}
        self._limits = retries, timeout
        self._opened: tuple[int, _Http] | None = os.getpid(), self._open(**self._options)

    @property
    def _http(self) -> _Http:
        """Opened anew after a fork: on shared connections, a reply would go to whichever process reads first."""
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), self._open(**self._options)
        return self._opened[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}


class Client(_Connected[httpx.Client]):
    """Keeps its connections alive, and may be shared among threads.

    `timeout` bounds each wait for the server. A 503 or a broken connection is tried `retries` more times, after the
    pause that `Retry-After` asks for. Other keywords go to `httpx.Client`, such as `verify` or `transport`.
    """

    _open = httpx.Client

    pad: "signatures.Pad" = _method(calls.pad)
    plan = _blocking(calls.plan)
    inspect = _blocking(calls.inspect)
    padding_calculator = _blocking(calls.padding_calculator)
    conv_padding = _blocking(calls.conv_padding)
    health = _blocking(calls.health)
    models = _blocking(calls.models)
    infer = _blocking(infer_call.infer)
    collate: "signatures.Collate" = _method(calls.collate)
    letterbox: "signatures.Letterbox" = _method(letterbox_call.letterbox)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send(self, call: Call[_Result] | Calls[_Result]) -> _Result:
        if isinstance(call, Calls):
            joined = call.join([self._send(each) for each in call.calls])
            return self._send(joined) if isinstance(joined, Calls) else joined
        attempts = Attempts(call, *self._limits)
        while True:
            try:
                response = self._http.send(attempts.request(self._http, attempts.pieces()), stream=True)
                try:
                    attempts.begin(response)
                    for chunk in response.iter_bytes():
                        attempts.add(chunk)
                finally:
                    response.close()
                return attempts.result()
            except (PadError, httpx.TransportError) as failure:
                time.sleep(attempts.pause_after(failure, self._http.base_url))


class AsyncClient(_Connected[httpx.AsyncClient]):
    """As `Client`, with every call awaited. A call may be cancelled at any moment."""

    _open = httpx.AsyncClient

    pad: "signatures.AsyncPad" = _method(calls.pad, is_awaited=True)
    plan = _awaited(calls.plan)
    inspect = _awaited(calls.inspect)
    padding_calculator = _awaited(calls.padding_calculator)
    conv_padding = _awaited(calls.conv_padding)
    health = _awaited(calls.health)
    models = _awaited(calls.models)
    infer = _awaited(infer_call.infer)
    collate: "signatures.AsyncCollate" = _method(calls.collate, is_awaited=True)
    letterbox: "signatures.AsyncLetterbox" = _method(letterbox_call.letterbox, is_awaited=True)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _send(self, call: Call[_Result] | Calls[_Result]) -> _Result:
        if isinstance(call, Calls):
            joined = call.join([await self._send(each) for each in call.calls])
            return await self._send(joined) if isinstance(joined, Calls) else joined
        attempts = Attempts(call, *self._limits)
        while True:
            try:
                await cancel_safely(partial(self._exchange, attempts))
                return attempts.result()
            except (PadError, httpx.TransportError) as failure:
                await asyncio.sleep(attempts.pause_after(failure, self._http.base_url))

    async def _exchange(self, attempts: Attempts[Any], trace: Trace) -> None:
        async def pieces() -> AsyncIterator[Part]:
            for piece in attempts.pieces():
                yield piece

        request = attempts.request(self._http, pieces())
        request.extensions["trace"] = trace
        response = await self._http.send(request, stream=True)
        try:
            attempts.begin(response)
            async for chunk in response.aiter_bytes():
                attempts.add(chunk)
        finally:
            await response.aclose()
