"""The shipped nginx.conf before two real replicas. `make load ARGS=restart` is the long version."""

import http.client
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from deploy.load import traffic
from deploy.load.processes import nginx_before, queued_bytes, retries_in
from tests.support.needs import need_program
from tests.support.server import Server, wait_until


class Cluster:
    def __init__(self, replicas, proxy):
        self.replicas, self.proxy = replicas, proxy
        self.http = httpx.Client(base_url=proxy.url, timeout=60, trust_env=False)

    def post(self, call):
        return self.http.post(call.path, content=call.body, headers=call.headers)

    def check(self, call):
        reply = self.post(call)
        assert reply.status_code == call.status, self.proxy.log
        assert call.is_right(reply.content)

    def check_until_retried(self, status):
        """Ends once nginx has met `status` from one replica and turned to the other."""
        before = retries_in(self.proxy.log_path)[status]

        def is_retried():
            self.check(traffic.camera_frame())
            return retries_in(self.proxy.log_path)[status] > before

        wait_until(is_retried)


def revive(replicas, index):
    replicas[index].stop()
    replicas[index].start()


@pytest.fixture(scope="module")
def replicas():
    need_program("nginx")
    with Server() as first, Server() as second:
        yield [first, second]


@pytest.fixture
def cluster(replicas, tmp_path):
    for index, replica in enumerate(replicas):
        if replica.process.poll() is not None:
            revive(replicas, index)
    with nginx_before([replica.port for replica in replicas], need_program("nginx"), tmp_path / "log") as proxy:
        cluster = Cluster(replicas, proxy)
        with cluster.http:
            yield cluster


@pytest.mark.parametrize(
    "make", [traffic.quantized_features, traffic.ragged_tokens, traffic.activation_batch, traffic.gzipped_json]
)
def test_the_load_mix_passes_through_and_its_check_sees_a_wrong_bit(cluster, make):
    call = make()
    reply = bytearray(cluster.post(call).content)
    assert call.is_right(bytes(reply))
    reply[len(reply) // 2] ^= 1
    assert not call.is_right(bytes(reply))


def test_a_body_past_the_limit_is_refused_as_the_server_would(cluster):
    with closing(http.client.HTTPConnection("127.0.0.1", cluster.proxy.port, timeout=60)) as connection:
        connection.request("POST", "/v1/pad", headers={"Content-Length": str(1 << 40)})
        reply = connection.getresponse()
        assert (reply.status, json.load(reply)["code"]) == (413, "too_large")


def test_no_request_is_lost_while_each_replica_drains_and_restarts(cluster):
    for index in range(2):
        replica, held = cluster.replicas[index], traffic.camera_frame()
        # An unfinished upload keeps it draining for as long as the test needs.
        with closing(http.client.HTTPConnection("127.0.0.1", replica.port, timeout=60)) as upload:
            upload.request("POST", held.path, held.body[:-1], {"Content-Length": str(len(held.body))})
            wait_until(lambda replica=replica: replica.metric("padserve_requests_in_progress"))
            replica.process.terminate()
            cluster.check_until_retried("503")
            upload.send(held.body[-1:])
            assert held.is_right(upload.getresponse().read())
        assert replica.process.wait(35) == 0
        cluster.check(traffic.camera_frame())
        revive(cluster.replicas, index)


def test_requests_held_by_a_killed_replica_go_to_the_other(cluster):
    victim = cluster.replicas[0]
    with ThreadPoolExecutor(4) as pool:
        victim.process.send_signal(signal.SIGSTOP)
        try:
            checks = [pool.submit(cluster.check, traffic.camera_frame()) for _ in range(4)]
            wait_until(lambda: queued_bytes(victim.port) > 1000)
        finally:
            victim.process.kill()
            victim.process.wait()
    for check in checks:
        check.result()
    wait_until(lambda: retries_in(cluster.proxy.log_path)["502"])


def test_an_outage_is_a_503_that_ends_as_soon_as_a_replica_is_back(cluster):
    for replica in cluster.replicas:
        replica.stop()
    reply = cluster.post(traffic.camera_frame())
    assert (reply.status_code, reply.json()["code"], reply.headers["retry-after"]) == (503, "overloaded", "1")

    is_back = threading.Event()

    def keep_failures_fresh():
        while not is_back.wait(0.05):
            cluster.http.get("/health")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_failures_fresh)
        try:
            revive(cluster.replicas, 0)
        finally:
            is_back.set()
    cluster.check(traffic.camera_frame())
