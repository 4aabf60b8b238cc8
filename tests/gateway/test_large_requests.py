"""A request of many rows finishes, takes turns with others, and keeps to one version."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import padserve
from tests.gateway.models import assert_same, file
from tests.gateway.traffic import TRIMMED, checked, sound
from tests.support.server import wait_until
from tests.support.upstream import MockUpstream, Model, _Handler
from tools.upstreams import gateway as start_gateway

FILES = {
    "slow": file("slow", "", "max_size = 4", "timeout = 0.5\nconcurrency = 1", wait=0),
    "trimmed": file("sound", TRIMMED, "max_size = 4096", wait=0),
    "proving": checked("sound", TRIMMED),
    "upgraded": file("upgraded", "", "max_size = 4", "concurrency = 1", wait=0),
    "hanging_up": file("hanging_up", "", "max_size = 4", "concurrency = 1", wait=0),
}


@pytest.fixture(scope="module")
def pair():
    flags = ("--queue-timeout", 0.2, "--max-inflight-bytes", 64 << 20)
    models = {"slow": Model(None), "sound": Model(sound), "upgraded": Model(None)}
    models["hanging_up"] = Model(None, versions={"1": None})
    with MockUpstream(**models) as mock, start_gateway(mock.url, *flags, **FILES) as server:
        yield mock, server
        assert "Traceback" not in server.log
        wait_until(lambda: server.metric("padserve_inflight_bytes") == 0)


@pytest.fixture
def client(gateway):
    with padserve.Client(gateway.url, retries=0) as client:
        yield client


def test_one_that_makes_progress_finishes_and_others_take_turns_with_it(client, upstream):
    upstream.models["slow"].run = lambda x: time.sleep(0.03) or {"y": x}
    with ThreadPoolExecutor(1) as thread:
        large = thread.submit(client.infer, "slow", {"x": np.arange(200)})
        wait_until(lambda: upstream.batches)
        assert client.infer("slow", {"x": np.array([-1])})["y"].tolist() == [-1]
        assert not large.done()
        assert large.result()["y"].tolist() == list(range(200))


def padded_rows(count):
    rng = np.random.default_rng(0)
    mask = (np.arange(8) < rng.integers(1, 9, (count, 1))).astype("i8")
    return {"ids": rng.integers(1, 1000, mask.shape) * mask, "mask": mask}


def test_a_hundred_thousand_rows_are_trimmed_in_a_few_batches(client, upstream):
    inputs = padded_rows(100_000)
    assert_same(client.infer("trimmed", inputs), sound(**inputs))
    assert len(upstream.batches) < 50
    assert sum(batch.inputs["ids"].size for batch in upstream.batches) < 1.2 * inputs["mask"].sum()


def test_rows_are_sorted_by_length_only_once_that_is_proven(client, upstream):
    inputs = padded_rows(400)
    assert_same(client.infer("proving", inputs), sound(**inputs))
    assert upstream.batches[0].inputs["ids"].tolist() in inputs["ids"].reshape(-1, 16, 8).tolist()
    upstream.batches.clear()
    assert_same(client.infer("proving", inputs), sound(**inputs))
    assert (16, 1) in [batch.inputs["ids"].shape for batch in upstream.batches]


@pytest.mark.parametrize("name", ["upgraded", "hanging_up"])
def test_one_whose_model_is_upgraded_under_it_gets_one_versions_answer(client, upstream, monkeypatch, name):
    model, calls, lock, get = upstream.models[name], [], threading.Lock(), _Handler.do_GET

    def hang_up_when_asked_about_a_version(handler):
        handler.close_connection = "/hanging_up/versions/" in handler.path
        return None if handler.close_connection else get(handler)

    monkeypatch.setattr(_Handler, "do_GET", hang_up_when_asked_about_a_version)

    def first(x):
        with lock:
            calls.append(x)
            if len(calls) == 3:
                model.versions = {"2": lambda x: {"y": 2 * x}}
        return {"y": x}

    model.versions = {"1": first}
    assert client.infer(name, {"x": np.arange(40)})["y"].tolist() == list(range(0, 80, 2))
