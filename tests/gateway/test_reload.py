"""The models are read again on SIGHUP, and under `--watch-models` when they change."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import padserve
from tests.gateway.models import at_once, file
from tests.gateway.wrong_files import MODELS, WRONG, sample_for
from tests.support.server import Server, wait_until
from tests.support.upstream import MockUpstream, Model
from tools.upstreams import gateway

BORDER = "[[layers]]\npaddings = 1\npad_value = {}"


def border_of(server, name="border"):
    """On a new connection, and the same request each time, so that any worker and any cache may answer it."""
    reply = httpx.post(f"{server.url}/v1/pad/raw?dtype=uint8&shape=1&model={name}", content=b"\0", trust_env=False)
    return reply.content[0] if reply.is_success else reply.status_code


def hang_up(server, workers=1):
    before = server.log.count("the models were read again")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.log.count("the models were read again") == before + workers)


@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_adds_changes_and_removes_models_and_a_bad_file_changes_nothing(tmp_path, workers):
    for name in ("border", "gone", "spoilt"):
        (tmp_path / f"{name}.toml").write_text(BORDER.format(1))
    with Server("--models", tmp_path, "--workers", workers) as server:
        wait_until(lambda: server.log.count("startup complete") == workers)
        assert {border_of(server) for _ in range(6)} == {1}
        for name, text in (("border", BORDER.format(2)), ("new", BORDER.format(3)), ("spoilt", "[[layers")):
            (tmp_path / f"{name}.toml").write_text(text)
        (tmp_path / "gone.toml").unlink()
        hang_up(server, workers)
        for _ in range(4):
            assert [border_of(server, name) for name in ("border", "new", "spoilt", "gone")] == [2, 3, 1, 404]
        assert "spoilt.toml: the file is not valid TOML" in server.log
        assert server.log.count("startup complete") == workers


def test_a_config_maps_swap_of_links_is_seen(tmp_path):
    def swap(value):
        (data := tmp_path / f"..{value}").mkdir()
        (data / "border.toml").write_text(BORDER.format(value))
        (tmp_path / "..data_tmp").symlink_to(data.name)
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")

    swap(1)
    (tmp_path / "border.toml").symlink_to("..data/border.toml")
    with Server("--models", tmp_path, "--watch-models") as server:
        swap(2)
        wait_until(lambda: border_of(server) == 2, 5)
        assert server.log.count("the models were read again") == 1


def test_no_request_is_lost_and_a_drift_is_forgotten(tmp_path):
    gate = threading.Event()
    with MockUpstream(**MODELS, slow=Model(lambda x: gate.wait(20) and {"y": x})) as mock:
        files = {
            "slow": file("slow", "", "max_size = 1", wait=0),
            "wrong": file(*WRONG["no unpad"], "max_size = 2", audit=""),
        }
        for name, text in files.items():
            (tmp_path / f"{name}.toml").write_text(text.replace("http://127.0.0.1:1", mock.url))
        with Server("--models", tmp_path) as server, padserve.Client(server.url, retries=0) as client:
            at_once(lambda length: client.infer("wrong", sample_for("encoder", length)), [8, 9])
            wait_until(lambda: server.metric("padserve_gateway_drift") == 1)
            with ThreadPoolExecutor(5) as threads:
                answers = [threads.submit(client.infer, "slow", {"x": np.array([n])}) for n in range(5)]
                wait_until(lambda: server.metric("padserve_gateway_waiting_requests") == 3)
                (tmp_path / "slow.toml").unlink()
                hang_up(server)
                gate.set()
            assert [answer.result()["y"].item() for answer in answers] == list(range(5))
            assert (server.metric("padserve_gateway_drift"), server.metric("padserve_gateway_audits_total")) == (0, 1)
            assert "Traceback" not in server.log


def test_a_request_is_in_progress_until_it_ends_though_its_model_is_read_again():
    gate, in_progress = threading.Event(), "padserve_gateway_requests_in_progress"
    slow = Model(lambda x: gate.wait(20) and {"y": x})
    with MockUpstream(slow=slow) as mock, gateway(mock.url, slow=file("slow", wait=0)) as server:
        with padserve.Client(server.url) as client, ThreadPoolExecutor(1) as thread:
            thread.submit(client.infer, "slow", {"x": np.array([1])})
            wait_until(lambda: mock.batches)
            hang_up(server)
            server.http.get("/v2/models/slow/ready")
            assert (server.metric(in_progress), server.metric("padserve_gateway_waiting_requests")) == (1, 0)
            gate.set()
        wait_until(lambda: server.metric(in_progress) == 0)


def test_several_workers_before_a_gateway_get_a_warning(tmp_path):
    (tmp_path / "m.toml").write_text('upstream.url = "http://127.0.0.1:1"')
    with Server("--models", tmp_path, "--workers", 2) as server:
        assert "batches on its own" in server.log
