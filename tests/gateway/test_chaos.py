"""No client ever gets another's rows, whatever the other clients and the upstream do."""

import itertools
import random
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import msgpack
import numpy as np

import padserve
from tests.gateway.models import CRASHING, REFUSED, TEXT, assert_same, file, mock_models, text, text_alone
from tests.support import wire
from tests.support.grpc_calls import GrpcServer, outputs_of, request_of
from tests.support.server import tensor_of, wait_until
from tests.support.upstream import AnswerError, MockUpstream, pack, unpack

BUDGET, CLIENTS, REQUESTS_EACH, TIMEOUT = 96 << 20, 36, 25, 1
STATUSES = {"INVALID_ARGUMENT": 422, "UNAVAILABLE": 502, "INTERNAL": 502, "DEADLINE_EXCEEDED": 504}


class Doors:
    """Each gives the outputs, or the status of the refusal. Those that hang up give None."""

    def __init__(self, server):
        self.server, self.client = server, padserve.Client(server.url, retries=0, timeout=60)
        self.http = httpx.Client(base_url=server.url, timeout=60, trust_env=False)

    def v1_msgpack(self, ids):
        try:
            return self.client.infer("text", {"ids": ids})
        except padserve.PadError as error:
            return error.code if isinstance(error, padserve.Unreachable) else error.status

    def v1_json(self, ids):
        reply = self.http.post("/v1/infer/text", json={"inputs": {"ids": {"dtype": "int64", "data": ids.tolist()}}})
        outputs = reply.json().get("outputs", {}).items()
        return {name: np.array(t["data"], t["dtype"]).reshape(t["shape"]) for name, t in outputs} or reply.status_code

    def v2_binary(self, ids, binary=True):
        body, headers = pack({"ids": ids}, "inputs", binary, parameters={"binary_data_output": binary})
        reply = self.http.post("/v2/models/text/infer", content=body, headers=headers)
        return unpack(reply.content, reply.headers, "outputs")[0] if reply.is_success else reply.status_code

    def v2_json(self, ids):
        return self.v2_binary(ids, binary=False)

    def grpc_raw(self, ids, typed=False):
        try:
            return outputs_of(self.server.stub.ModelInfer(request_of("text", {"ids": ids}, typed), timeout=60))
        except grpc.RpcError as error:
            is_padserves = "upstream" in error.details() or "full" in error.details()
            return STATUSES[error.code().name] if is_padserves else error.details()

    def grpc_typed(self, ids):
        return self.grpc_raw(ids, typed=True)

    def hang_up(self, ids):
        with wire.Connection(self.server) as connection:
            connection.send(wire.request(msgpack.packb({"inputs": {"ids": tensor_of(ids)}}), path="/v1/infer/text"))
            time.sleep(ids.size % 20 / 1000)

    def grpc_cancel(self, ids):
        call = self.server.stub.ModelInfer.future(request_of("text", {"ids": ids}))
        time.sleep(ids.size % 20 / 1000)
        call.cancel()


BINARY_DOORS = [Doors.v1_msgpack, Doors.v2_binary, Doors.grpc_raw, Doors.hang_up, Doors.grpc_cancel]
LIST_DOORS = [Doors.v1_json, Doors.v2_json, Doors.grpc_typed]


def unreliable(mock, faults):
    def restart():
        mock.stop()
        time.sleep(0.05)
        mock.start()

    def refuse(*answer):
        raise AnswerError(*answer)

    mishaps = [
        lambda ids, mask: time.sleep(TIMEOUT + 0.2),
        lambda ids, mask: text(ids[1:], mask[1:]),
        lambda ids, mask: text(np.vstack([ids, ids]), np.vstack([mask, mask])),
        lambda ids, mask: {"hidden": ids[:, 0]},
        lambda ids, mask: refuse(503, {}),
        lambda ids, mask: refuse(),
        lambda ids, mask: restart(),
    ]
    calls, lock = itertools.count(), threading.Lock()

    def run(ids, mask):
        with lock:
            turn, step = divmod(next(calls), 17)
        if step == 16 and turn < 2 * len(mishaps):
            faults.append(turn)
            return mishaps[turn % len(mishaps)](ids, mask) or refuse()
        return text(ids, mask)

    return run


def one_client(doors, seed):
    rng, seen = random.Random(seed), Counter()
    for _ in range(REQUESTS_EACH):
        door = rng.choice(BINARY_DOORS + LIST_DOORS)
        longest = 150_000 if door in BINARY_DOORS and rng.random() < 0.5 else 60
        shape = rng.randint(1, 3), rng.randint(1, longest)
        ids = np.random.default_rng(rng.getrandbits(32)).integers(1000, 2**20, shape)
        poison = rng.choices([None, REFUSED, CRASHING], [30, 1, 1])[0]
        ids[-1, -1] = poison or ids[-1, -1]
        answer = door(doors, ids)
        if isinstance(answer, dict):
            assert_same(answer, text_alone(ids))
            seen[door.__name__] += 1
        elif answer is not None:
            assert answer in (502, 503, 504) or (answer, poison) == (422, REFUSED)
            seen[answer] += 1
    return seen


def test_each_reply_is_its_clients_own_or_an_error_of_the_table(tmp_path):
    with MockUpstream(**mock_models()) as mock:
        mock.batches = deque(maxlen=0)
        definition = file("text", TEXT.format(""), upstream=f"timeout = {TIMEOUT}", wait=2)
        (tmp_path / "text.toml").write_text(definition.replace("http://127.0.0.1:1", mock.url))
        with GrpcServer("--models", tmp_path, "--max-inflight-bytes", BUDGET) as server:
            doors, faults = Doors(server), []
            one_client(doors, CLIENTS)
            wait_until(lambda: not server.metric("padserve_inflight_bytes"))
            idle = server.forget_peak() - server.metric("padserve_pooled_bytes")
            mock.models["text"].run = unreliable(mock, faults)
            with ThreadPoolExecutor(CLIENTS) as threads:
                seen = sum(threads.map(one_client, [doors] * CLIENTS, range(CLIENTS)), Counter())

            assert len(faults) >= 7
            assert seen.keys() >= {422, 502, 504, *(door.__name__ for door in BINARY_DOORS[:3] + LIST_DOORS)}
            assert server.peak_rss - idle <= 1.5 * BUDGET
            gauges = ("inflight_bytes", "requests_in_progress", "gateway_waiting_requests")
            wait_until(lambda: not any(server.metric(f"padserve_{name}") for name in gauges))
            assert "Traceback" not in server.log
