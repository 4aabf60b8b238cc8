import ctypes
import signal
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from unittest.mock import Mock

import httpx
import numpy as np
import psutil
import pytest

from padserve.server.workers import _Worker
from tests.support.certificates import make_certificate
from tests.support.needs import ROOT, need_program
from tests.support.server import Server, free_port, padded_array, tensor_of, wait_until
from tests.support.wire import Connection, head, pad_case, request

LARGE = np.arange(1 << 20, dtype=np.int32)


def opencl_status(server):
    return next(found for found in server.http.get("/health").json()["backends"] if found["name"] == "opencl")


def pad_on(server, backend):
    return server.http.post(f"/v1/pad/raw?dtype=int32&shape=-1&paddings=1&backend={backend}", content=LARGE.tobytes())


def backend_that_pads(server, backend):
    reply = pad_on(server, backend)
    assert reply.content == np.pad(LARGE, 1).tobytes()
    return reply.headers["padserve-backend"]


@pytest.mark.parametrize(("fault", "reason"), [("fail", "CL_OUT_OF_RESOURCES"), ("hang", "no result within 1 s")])
def test_a_device_that_breaks_in_mid_service(tmp_path, fault, reason):
    switch = tmp_path / "fault"
    switch.write_text("")
    command = (ROOT / "tests/support/faulty_device.py", "serve")
    with Server("--device-timeout", 1, command=command, env={"FAULT_FILE": str(switch)}) as server:
        for first in ("auto", "opencl"):
            assert backend_that_pads(server, "auto") == "opencl"
            switch.write_text(fault)
            assert pad_on(server, first).status_code == (200 if first == "auto" else 503)
            assert backend_that_pads(server, "auto") == "cpu"
            named = pad_on(server, "opencl")
            assert (named.json()["code"], named.headers["retry-after"]) == ("backend_failed", "1")
            assert opencl_status(server) == {
                "name": "opencl",
                "device": "pretend",
                "available": False,
                "reason": reason,
            }
            assert server.metric('padserve_backend_up{backend="opencl"}') == 0
            switch.write_text("")
            wait_until(lambda: opencl_status(server)["available"])
        switch.write_text(fault)
        pad_on(server, "auto")
        server.process.terminate()
        assert server.process.wait(20) == 0


def check_serves_without_opencl(env, words):
    with Server(env=env) as server:
        assert words in opencl_status(server)["reason"]
        assert pad_on(server, "opencl").json()["code"] == "backend_unavailable"
        assert backend_that_pads(server, "auto") == "cpu"


def test_no_driver(tmp_path):
    check_serves_without_opencl({"OCL_ICD_VENDORS": str(tmp_path)}, "OpenCL")


def test_a_driver_that_cannot_compile(opencl):
    if not opencl.device.startswith(("pthread", "cpu")):
        pytest.skip("only PoCL's compiler can be broken from outside")
    env = {"PADSERVE_OPENCL_DEVICE": opencl.device, "POCL_EXTRA_BUILD_FLAGS": "-Dget_global_id=;"}
    check_serves_without_opencl(env, "does not compile")


def test_a_driver_that_crashes_as_it_loads(tmp_path):
    source = b"__attribute__((constructor)) static void load(void) { __builtin_trap(); }"
    subprocess.run([need_program("gcc"), "-shared", "-xc", "-", "-o", tmp_path / "driver.so"], input=source, check=True)
    (tmp_path / "broken.icd").write_text(f"{tmp_path}/driver.so\n")
    check_serves_without_opencl({"OCL_ICD_VENDORS": str(tmp_path)}, "crashed")


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_drains(workers):
    body, expected = pad_case(0, 1_000_000)
    with Server("--workers", workers) as server, Connection(server) as under_way:
        under_way.send(head(length=len(body)) + body[:1000])
        wait_until(lambda: server.metric("padserve_requests_in_progress") == 1)
        server.process.terminate()
        wait_until(lambda: server.readiness() == 503)
        assert np.array_equal(padded_array(under_way.ask(body[1000:]).body), expected)
        assert server.process.wait(30) == 0


def workers_of(server):
    workers = []
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            workers += [child] if "spawn_main" in " ".join(child.cmdline()) else []
    return workers


def test_workers_are_summed_and_replaced():
    def pad_on_new_connections(count):
        for _ in range(count):
            with Connection(server) as connection:
                assert connection.ask(request(pad_case(0, 100)[0])).status == 200

    padded = 'padserve_requests_total{route="/v1/pad",status="200"}'
    with Server("--workers", 2, client={"headers": {"connection": "close"}}) as server:
        wait_until(lambda: server.metric("padserve_workers") == 2)
        for victim, total in zip(workers_of(server), (20, 40), strict=True):
            pad_on_new_connections(20)
            wait_until(lambda total=total: server.metric(padded) == total)
            victim.kill()
            wait_until(lambda victim=victim: not victim.is_running() and len(workers_of(server)) == 2)
            wait_until(lambda: server.metric("padserve_workers") == 2)
        assert server.metric(padded) == 40
        orphans = workers_of(server)
        server.process.kill()
        wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in orphans))


def test_a_worker_that_dies_while_it_hangs_is_replaced_at_once():
    with Server("--workers", 2, client={"headers": {"connection": "close"}}) as server:
        wait_until(lambda: server.metric("padserve_workers") == 2)
        victim = workers_of(server)[0]
        victim.suspend()
        time.sleep(1)
        victim.kill()
        wait_until(lambda: not victim.is_running() and len(workers_of(server)) == 2, seconds=15)


def test_a_worker_that_hangs_is_killed_after_20_seconds():
    worker = object.__new__(_Worker)
    worker.silence, worker.process = ctypes.c_double(), Mock()
    for _ in range(80):
        worker.kill_if_hung()
    worker.process.kill.assert_not_called()
    worker.kill_if_hung()
    worker.process.kill.assert_called_once()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_unix_socket(tmp_path, workers):
    path = tmp_path / "s"
    with Server(
        "--uds", path, "--workers", workers, client={"transport": httpx.HTTPTransport(uds=str(path))}
    ) as server:
        assert backend_that_pads(server, "auto") == "cpu"
    assert not path.exists()


def test_tls(tmp_path):
    (cert, key), port = make_certificate(tmp_path), free_port()
    client = {"base_url": f"https://127.0.0.1:{port}", "verify": ssl.create_default_context(cafile=cert)}
    with Server("--tls-cert", cert, "--tls-key", key, port=port, client=client) as server:
        for array in (LARGE[:5], LARGE, LARGE[:5], np.tile(LARGE, 6)):
            reply = server.post_msgpack("/v1/pad", {"tensor": tensor_of(array), "paddings": 1})
            assert np.array_equal(padded_array(reply.content), np.pad(array, 1))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_live_unix_socket_is_left_alone_and_a_dead_one_replaced(tmp_path, workers):
    path = tmp_path / "s"
    client = {"transport": httpx.HTTPTransport(uds=str(path))}
    with Server("--uds", path, client=client) as server:
        for flags in ([], ["--models", tmp_path / "absent"]):
            command = [sys.executable, "-m", "padserve", "serve", "--uds", path, "--workers", str(workers), *flags]
            second = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
            assert (second.returncode, "in use" in second.stderr) == (1, True)
            assert server.readiness() == 200
        server.stop(signal.SIGKILL)
        assert path.is_socket()
        server.start()


def test_a_long_job_is_no_hang(opencl):
    with Server("--device-timeout", 1, env={}) as server:
        reply = server.http.post(
            "/v1/pad/raw?dtype=uint8&shape=1&paddings=0,200000000&mode=wrap&backend=opencl", content=b"x"
        )
        assert reply.content == b"x" * 200_000_001
        assert opencl_status(server)["available"]


def test_a_benchmark_stops_at_its_limit_and_leaves_the_device_in_service(opencl):
    script = (
        "from padserve.service import benchmark as b; b._STOPPING_SECONDS = 9.3; from padserve.cli import main; main()"
    )
    with Server(command=("-c", script, "serve"), env={}) as server:
        asked = {"shape": [1], "paddings": [0, 60_000_000], "mode": "wrap", "backends": ["opencl", "reference"] * 4}
        assert "would pass its limit" in server.http.post("/v1/benchmark", json=asked).json()["error"]
        assert opencl_status(server)["available"]


def test_a_hang_up_under_middleware_is_quiet():
    with Server(command=("-m", "uvicorn", "tests.support.mounted:with_middleware", "--app-dir", ROOT)) as server:
        body, expected = pad_case(0, 3_000_000)
        for sent in (10, 100_000, len(body)):
            with Connection(server, window=4096) as connection:
                connection.send(head(length=len(body)) + body[:sent])
                wait_until(lambda: server.metric("padserve_requests_in_progress") or sent == len(body))  # noqa: B023
            wait_until(lambda: server.metric("padserve_requests_in_progress") == 0)
        with Connection(server) as connection:
            connection.send(head(length=len(body)) + body[:70_000])
            time.sleep(0.6)
            assert np.array_equal(padded_array(connection.ask(body[70_000:]).body), expected)
        assert server.metric('padserve_requests_total{route="/v1/pad",status="499"}') >= 2
        assert "Traceback" not in server.log
