"""Several servers behind one model."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import padserve
from tests.support.server import Server, wait_until
from tests.support.upstream import AnswerError, MockUpstream, Model, unpack


def named(number):
    return Model(lambda x: {"by": x * 0 + number})


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with MockUpstream(m=named(0)) as first, MockUpstream(m=named(1)) as second:
        urls = f'["{first.url}", "{second.url}"]'
        (folder / "m.toml").write_text(f"[upstream]\nurl = {urls}\n[batch]\nmax_size = 1\nmax_wait_ms = 0")
        with Server("--models", folder) as server:
            yield server, first, second
            assert "Traceback" not in server.log


@pytest.fixture
def ask(trio):
    server, *mocks = trio
    for number, mock in enumerate(mocks):
        mock.models["m"] = named(number)
        mock.batches.clear()
    assert server.http.get("/v2/models/m/ready").status_code == 200
    with padserve.Client(server.url, retries=0) as client:
        yield lambda: client.infer("m", {"x": [1]})["by"].item()


def failing(*answer):
    def run(x):
        raise AnswerError(*answer)

    return Model(run)


def test_concurrency_counts_for_each(trio, ask):
    (server, *mocks), gate = trio, threading.Event()
    for mock in mocks:
        mock.models["m"].run = lambda x: gate.wait(20) and {"by": x}
    with ThreadPoolExecutor(7) as threads:
        answers = [threads.submit(ask) for _ in range(7)]
        wait_until(lambda: server.metric("padserve_gateway_waiting_requests") == 3)
        wait_until(lambda: [len(mock.batches) for mock in mocks] == [2, 2])
        gate.set()
    assert [answer.result() for answer in answers] == [1] * 7


def test_a_replica_that_is_not_ready_gets_nothing(trio, ask):
    server, first, _ = trio
    first.models["m"].is_ready = False
    assert server.http.get("/v2/models/m/ready").status_code == 200
    assert ([ask() for _ in range(3)], first.batches) == ([1] * 3, [])


def test_a_batch_that_one_did_not_take_is_tried_once_on_another(trio, ask):
    _, first, second = trio
    first.models["m"] = failing(503, {})
    assert ask() == 1
    second.models["m"] = failing(503, {})
    with pytest.raises(padserve.Overloaded):
        ask()
    assert (len(first.batches), len(second.batches)) == (2, 2)


def test_a_batch_that_may_have_crashed_one_is_not(trio, ask):
    trio[1].models["m"] = failing()
    with pytest.raises(padserve.UpstreamFailed):
        ask()
    assert not trio[2].batches


def test_one_that_hangs_up_because_it_is_stopping_loses_no_request(tmp_path):
    def stop(x):
        stopping.is_ready = False
        raise AnswerError

    stopping = Model(stop)
    with pair_of_replicas(tmp_path, stopping, named(1)) as (server, first, _):
        assert (post(server, "m"), len(first.batches)) == (1, 1)


def test_a_replica_that_dies_and_comes_back(trio, ask):
    _, first, _ = trio
    first.stop()
    try:
        assert [ask() for _ in range(3)] == [1] * 3
    finally:
        first.start()
    wait_until(lambda: ask() == 0, 5)


def test_a_server_that_stops_listening_is_let_go_of(tmp_path):
    """Triton goes on answering on the connections that it has, and waits for them to close."""
    with MockUpstream(m=named(0)) as mock:
        (tmp_path / "m.toml").write_text("batch.max_wait_ms = 0")
        with Server("--models", tmp_path, "--upstream", mock.url) as server:

            def ask():
                request = {"inputs": [{"name": "x", "datatype": "INT64", "shape": [1], "data": [1]}]}
                server.http.get("/v2/models/other")
                return server.http.post("/v2/models/m/infer", json=request).status_code

            assert ask() == 200
            mock.stop_listening()
            wait_until(lambda: ask() and not mock.connections, 10)


@contextmanager
def pair_of_replicas(folder, first, second):
    """`m` has a file, and `unfiled` is the same model with none."""
    (folder / "m.toml").write_text("batch.max_wait_ms = 0")
    with (
        MockUpstream(m=first, unfiled=first) as one,
        MockUpstream(m=second, unfiled=second) as other,
        Server("--models", folder, "--upstream", one.url, "--upstream", other.url) as server,
    ):
        assert server.http.get("/v2/models/m/ready").status_code == 200
        yield server, one, other


def post(server, path, x=1):
    request = {"inputs": [{"name": "x", "datatype": "INT64", "shape": [1], "data": [x]}]}
    reply = server.http.post(f"/v2/models/{path}/infer", json=request)
    if not reply.is_success:
        return reply.status_code
    [output] = unpack(reply.content, reply.headers, "outputs")[0].values()
    return output.item()


def test_one_that_is_ready_and_fails_is_ejected_and_retested(tmp_path):
    sick = failing(500, {"error": "CUDA error"})
    with pair_of_replicas(tmp_path, sick, named(1)) as (server, first, _):
        assert [post(server, "m") for _ in range(20)] == [1] * 20
        assert ("ejected" in server.log, len(first.batches) <= 7) == (True, True)
        assert [post(server, "unfiled") for _ in range(20)].count(1) >= 17
        sick.run = named(0).run
        wait_until(lambda: post(server, "m") == 0)


def test_a_bad_request_ejects_nobody(tmp_path):
    model = Model(lambda x: failing(-x.item(), {}).run(x) if x < 0 else {"y": x})
    with pair_of_replicas(tmp_path, model, model) as (server, *_):
        for x, path, status in ((-500, "m", 502), (-400, "m", 422), (-500, "unfiled", 500)):
            assert [post(server, path, x) for _ in range(12)] == [status] * 12
            assert [post(server, path, each) for each in [x, 1] * 8] == [status, 1] * 8
        assert "ejected" not in server.log


def test_a_request_goes_where_its_version_is(tmp_path):
    models = [Model(None, {"x": ("INT64", [-1])}, versions={v: named(int(v)).run}) for v in "12"]
    with pair_of_replicas(tmp_path, *models) as (server, *_):
        for name in ("m", "unfiled"):
            assert [post(server, f"{name}/versions/{v}") for v in "2121"] == [2, 1, 2, 1]
            assert post(server, f"{name}/versions/3") == 404


def test_readiness_does_not_wait_for_a_frozen_replica(tmp_path):
    class Freezing(Model):
        def __getattribute__(self, name):
            if name == "is_ready":
                thawed.wait(30)
            return super().__getattribute__(name)

    (thawed := threading.Event()).set()
    with pair_of_replicas(tmp_path, Freezing(None), named(1)) as (server, *_):
        thawed.clear()
        try:
            for name in ("m", "unfiled") * 3:
                assert server.http.get(f"/v2/models/{name}/ready", timeout=3).status_code == 200
        finally:
            thawed.set()
