"""Models that padding may harm, and clients that compare every reply with the model's own."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from tests.gateway.models import file
from tests.support.upstream import pack, unpack

MASKED = '[inputs.ids]\naxes = 1\nmask = "mask"\n'
UNMASKED = "[inputs.ids]\naxes = 1\n"
TRIMMED = MASKED + "trim = true\n"


def checked(model, rule=MASKED, batch="", audit="", upstream=""):
    """With the default [audit], and a wait in which a wave of requests gathers."""
    return file(model, rule, f"max_size = 16\n{batch}", upstream, wait=15, audit=audit)


def sound(ids, mask=None):
    mask = np.ones_like(ids) if mask is None else mask
    return {"y": ((ids * mask).sum(1, keepdims=True) / np.maximum(mask.sum(1, keepdims=True), 1)).astype("f4")}


def ignores_mask(ids, mask=None):
    return sound(ids)


def windowed(window):
    """It keeps its last tokens, so a short row that is padded past the window loses its content."""
    return lambda ids, mask=None: sound(ids[:, -window:], None if mask is None else mask[:, -window:])


def mixes_rows(ids, mask=None):
    y = sound(ids, mask)["y"]
    return {"y": 2 * y - y.mean() if len(y) > 1 else y}


def row(length, seed=0, width=0, rows=1):
    """With a `width`, the client pads to that itself. Rows of one request get shorter."""
    rng = np.random.default_rng([seed, length])
    ids = rng.integers(1, 10 ** rng.integers(2, 6, (rows, 1)), (rows, max(length, width)))
    mask = (np.arange(ids.shape[1]) < np.maximum(length - np.arange(rows), 1)[:, None]).astype(np.int64)
    return {"ids": ids * mask, "mask": mask} if width else {"ids": ids}


class Clients:
    def __init__(self, server, count=8):
        self._threads, self._own, self._url, self._all = ThreadPoolExecutor(count), threading.local(), server.url, []

    def post(self, name, inputs, headers=None, **fields):
        if not hasattr(self._own, "http"):
            self._own.http = httpx.Client(base_url=self._url, timeout=30, trust_env=False, verify=False)
            self._all.append(self._own.http)
        fields["parameters"] = {"binary_data_output": True, **fields.get("parameters", {})}
        body, own = pack(inputs, "inputs", **fields)
        return self._own.http.post(f"/v2/models/{name}/infer", content=body, headers=own | (headers or {}))

    def ask(self, name, inputs, **options):
        """The outputs, and the reply's document."""
        reply = self.post(name, inputs, **options)
        assert reply.status_code == 200, reply.text
        return unpack(reply.content, reply.headers, "outputs")

    def map(self, work, items):
        return list(self._threads.map(work, items))

    def expect(self, name, run, requests, **options):
        """Sends them all at once, as far as the threads go. Each must get what `run` gives it alone."""
        for inputs, (outputs, _) in zip(
            requests, self.map(lambda x: self.ask(name, x, **options), requests), strict=True
        ):
            for key, expected in run(**inputs).items():
                np.testing.assert_allclose(outputs[key], expected, rtol=1e-5, strict=True)

    def close(self):
        self._threads.shutdown()
        for http in self._all:
            http.close()


def ragged(count, shortest=3, longest=40, seed=0, **options):
    lengths = np.random.default_rng(seed).integers(shortest, longest + 1, count).tolist()
    return [row(length, 1000 * seed + index, **options) for index, length in enumerate(lengths)]


def status_of(server, name):
    return next(model["status"] for model in server.http.get("/v1/models").json()["models"] if model["name"] == name)


def gauge(server, name, metric):
    return server.metric(f'padserve_gateway_{metric}{{model="{name}"}}')
