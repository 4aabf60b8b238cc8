"""Several servers behind one model."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import padserve
from tests.support.server import Server, wait_until
from tests.support.upstream import AnswerError, MockUpstream, Model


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
