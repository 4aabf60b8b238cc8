import asyncio
import random

import httpx
import ml_dtypes
import numpy as np
import pytest

import padserve
from tests.support.server import Server, free_port

IMAGE = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)


@pytest.fixture(params=["sync", "async"])
def call(request, server):
    """`call(method, ...)` on either kind of client."""

    def synchronous(method, *arguments, **keywords):
        with padserve.Client(server.url) as client:
            return getattr(client, method)(*arguments, **keywords)

    async def asynchronous(method, *arguments, **keywords):
        async with padserve.AsyncClient(server.url) as client:
            return await getattr(client, method)(*arguments, **keywords)

    return synchronous if request.param == "sync" else lambda *a, **k: asyncio.run(asynchronous(*a, **k))


@pytest.mark.parametrize(
    ("tensor", "keywords"),
    [
        (IMAGE.T, {"paddings": np.array([[1, 0], [0, 2], [1, 1]]), "mode": "edge"}),
        (IMAGE, {"fit": {"shape": (4, None, -1)}, "channel_values": np.arange(3), "pad_value": None}),
        (IMAGE, {"layers": [padserve.PadLayer(1, pad_value=np.uint8(3)), {"paddings": -1, "axes": [0]}]}),
        ([1, 2], {"paddings": 1, "dtype": "qsymm16", "quantization": {"scale": 0.5}, "real_pad_value": 4}),
        (np.ones(3, ml_dtypes.bfloat16), {"paddings": 1, "pad_value": -np.inf}),
        (np.arange(500_001.0), {"paddings": 3, "backend": "reference"}),
        (np.float32(2), {"paddings": 0}),
        (np.zeros((0, 2)), {"paddings": 0}),
    ],
)
def test_pad_equals_the_call_in_process(call, tensor, keywords):
    remote, local = call("pad", tensor, **keywords), padserve.pad(tensor, **keywords)
    assert (remote.dtype, remote.shape, remote.tobytes()) == (local.dtype, local.shape, local.tobytes())
    assert remote.flags.writeable
    assert remote.flags.aligned


@pytest.mark.parametrize("keywords", [{"paddings": 1, "pad_value": 300}, {"padings": 1}, {}, {"paddings": 2**62}])
def test_refusals_equal_those_in_process(call, keywords):
    with pytest.raises(padserve.PadError) as local:
        padserve.pad(IMAGE, **keywords)
    with pytest.raises(local.type) as remote:
        call("pad", IMAGE, **keywords)
    assert remote.value.field == local.value.field


@pytest.mark.parametrize(
    ("sample", "values", "start"),
    [
        ({"ids": [1], "image": IMAGE}, {"image": 300}, "for the key 'image', "),
        (([1], {"image": IMAGE}), {1: {"image": 300}}, "for the place 1, for the key 'image', "),
    ],
)
def test_a_refusal_of_samples_names_the_key(call, sample, values, start):
    with pytest.raises(padserve.InvalidRequest) as local:
        padserve.collate([sample, sample], pad_value=values)
    with pytest.raises(padserve.InvalidRequest) as remote:
        call("collate", [sample, sample], pad_value=values)
    assert remote.value.message.startswith(start)
    assert (remote.value.message, remote.value.field) == (local.value.message, local.value.field)


def test_the_other_routes(call):
    out = np.empty(3, np.int64)
    assert call("pad", [5], 1, out=out) is out
    assert out.tolist() == [0, 5, 0]
    batch, mask = call("collate", [[1, 2], [3]], dtype="int32", mask=True)
    assert (batch.tolist(), mask.tolist()) == ([[1, 2], [3, 0]], [[True, True], [True, False]])
    assert call("collate", [[1, 2], [3]]).shape == (2, 2)
    assert call("plan", (30, 30), np.uint8, fit={"multiple": [8, 8]})["tensor"]["shape"] == [32, 32]
    assert call("padding_calculator", 27, 16)["right"] == 5
    assert call("conv_padding", (224,), 3, stride=2)["paddings"] == [[0, 1]]
    assert call("health")["version"] == padserve.__version__
    assert len(call("models")) >= 4
    with pytest.raises(padserve.MalformedBody, match="empty"):
        call("inspect", b"")
    with pytest.raises(padserve.NotFound):
        call("pad", IMAGE, model="absent")


def test_the_key_and_the_limits():
    with Server("--api-key", "k", "--max-body-bytes", "1MB") as server:
        with padserve.Client(server.url) as client, pytest.raises(padserve.Unauthorized):
            client.pad([1], 1)
        with padserve.Client(f"127.0.0.1:{server.port}", api_key="k") as client:
            with pytest.raises(padserve.TooLarge):
                client.pad(np.zeros(4_000_000), 1)
            assert client.pad([1], 1).tolist() == [0, 1, 0]


@pytest.mark.parametrize(("retry_after", "pauses"), [("2", [2, 2]), ("", [0.1, 0.2]), ("3600", [])])
def test_retries_are_bounded_and_honour_retry_after(monkeypatch, retry_after, pauses):
    slept, bodies = [], []
    monkeypatch.setattr("time.sleep", slept.append)

    def full(request):
        bodies.append(request.read())
        return httpx.Response(503, headers={"retry-after": retry_after}, text="<html>")

    with padserve.Client(retries=2, transport=httpx.MockTransport(full)) as client, pytest.raises(padserve.Overloaded):
        client.pad(IMAGE, 1)
    assert slept == pauses
    assert [IMAGE.tobytes() in body for body in bodies] == [True] * (len(pauses) + 1)


def test_no_server():
    with padserve.Client(f"http://127.0.0.1:{free_port()}", retries=1) as client, pytest.raises(padserve.Unreachable):
        client.health()


NANS = {
    "float16": 0xFC01,
    "bfloat16": 0x7F81,
    "float32": 0x7F800001,
    "float64": 0x7FF0000000000001,
    "float8_e5m2": 0x7D,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "bits"), NANS.items())
def test_a_nan_as_the_value_keeps_its_bits(call, name, bits):
    dtype = np.dtype(name)
    nan, empty = np.array([bits], f"u{dtype.itemsize}").view(dtype), np.empty((0, 1), dtype)
    for value in ({"pad_value": nan[0]}, {"channel_values": nan}):
        for pad in (padserve.pad, lambda *arguments, **keywords: call("pad", *arguments, **keywords)):
            assert pad(empty, [[1, 0], [0, 0]], **value).tobytes() == nan.tobytes()


def test_cancelled_calls_cost_no_connection(server):
    """With a pool of two connections, each one that is lost soon shows."""
    generator, tensor = random.Random(0), np.zeros(160_000, np.uint8)

    async def keep_cancelling(client):
        for _ in range(100):
            call = asyncio.ensure_future(client.pad(tensor, 1))
            for _ in range(generator.randrange(60)):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])

    async def scenario():
        async with padserve.AsyncClient(server.url, timeout=20, limits=httpx.Limits(max_connections=2)) as client:
            await asyncio.gather(*(keep_cancelling(client) for _ in range(3)))
            assert (await client.pad([1], 1)).tolist() == [0, 1, 0]
            while len(asyncio.all_tasks()) > 1:
                await asyncio.sleep(0.01)
            assert all(connection.is_idle() for connection in client._http._transport._pool.connections)

    asyncio.run(scenario())
