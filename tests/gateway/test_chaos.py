"""No client ever gets another's rows, whatever the other clients, the replicas and the operator do."""

import itertools
import random
import signal
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import grpc
import httpx
import msgpack
import numpy as np

import padserve
from tests.gateway.models import CRASHING, REFUSED, TEXT, assert_same, file, mock_models, text
from tests.support import wire
from tests.support.grpc_calls import GrpcServer, outputs_of, request_of
from tests.support.grpc_upstream import GrpcUpstream
from tests.support.server import Server, tensor_of, wait_until
from tests.support.upstream import AnswerError, MockUpstream, Model, pack, unpack

BUDGET, CLIENTS, REQUESTS_EACH, TIMEOUT = 96 << 20, 36, 25, 1
STATUSES = {"INVALID_ARGUMENT": 422, "UNAVAILABLE": 502, "INTERNAL": 502, "DEADLINE_EXCEEDED": 504}
UNFILED = "unfiled"
"""The same model, which passes through."""


class Doors:
    """Each gives the outputs, or the status of the refusal. Those that hang up give None."""

    def __init__(self, server):
        self.server, self.client = server, padserve.Client(server.url, retries=0, timeout=60)
        self.http = httpx.Client(base_url=server.url, timeout=60, trust_env=False)

    def v1_msgpack(self, inputs, version):
        try:
            return self.client.infer("text", inputs)
        except padserve.PadError as error:
            return error.code if isinstance(error, padserve.Unreachable) else error.status

    def v1_json(self, inputs, version):
        tensors = {name: {"dtype": "int64", "data": array.tolist()} for name, array in inputs.items()}
        reply = self.http.post("/v1/infer/text", json={"inputs": tensors})
        outputs = reply.json().get("outputs", {}).items()
        return {name: np.array(t["data"], t["dtype"]).reshape(t["shape"]) for name, t in outputs} or reply.status_code

    def v2_binary(self, inputs, version, binary=True, model="text"):
        body, headers = pack(inputs, "inputs", binary, parameters={"binary_data_output": binary})
        path = f"/v2/models/{model}/versions/{version}/infer" if version else f"/v2/models/{model}/infer"
        reply = self.http.post(path, content=body, headers=headers)
        return unpack(reply.content, reply.headers, "outputs")[0] if reply.is_success else reply.status_code

    def v2_json(self, inputs, version):
        return self.v2_binary(inputs, version, binary=False)

    def grpc_raw(self, inputs, version, typed=False):
        try:
            request = request_of("text", inputs, typed, model_version=version)
            return outputs_of(self.server.stub.ModelInfer(request, timeout=60))
        except grpc.RpcError as error:
            is_padserves = "upstream" in error.details() or "full" in error.details()
            return STATUSES[error.code().name] if is_padserves else error.details()

    def grpc_typed(self, inputs, version):
        return self.grpc_raw(inputs, version, typed=True)

    def passing(self, inputs, version):
        answer = self.v2_binary(with_mask(inputs), version, model=UNFILED)
        return answer if isinstance(answer, dict) else {400: 422, 500: 502}.get(answer, answer)

    def stream(self, inputs, version):
        request = request_of(UNFILED, with_mask(inputs), model_version=version)
        try:
            replies = list(self.server.stub.ModelStreamInfer(iter([request]), timeout=60))
        except grpc.RpcError as error:
            return STATUSES[error.code().name]
        return 503 if "full" in replies[-1].error_message else outputs_of(replies[-1].infer_response)

    def stream_cancel(self, inputs, version):
        call = self.server.stub.ModelStreamInfer(iter([request_of(UNFILED, with_mask(inputs))] * 3))
        time.sleep(inputs["ids"].size % 20 / 1000)
        call.cancel()

    def hang_up(self, inputs, version):
        body = msgpack.packb({"inputs": {name: tensor_of(array) for name, array in inputs.items()}})
        with wire.Connection(self.server) as connection:
            connection.send(wire.request(body, path="/v1/infer/text"))
            time.sleep(inputs["ids"].size % 20 / 1000)

    def grpc_cancel(self, inputs, version):
        call = self.server.stub.ModelInfer.future(request_of("text", inputs))
        time.sleep(inputs["ids"].size % 20 / 1000)
        call.cancel()


ANSWERING_DOORS = [Doors.v1_msgpack, Doors.v2_binary, Doors.grpc_raw, Doors.passing, Doors.stream]
BINARY_DOORS = [*ANSWERING_DOORS, Doors.hang_up, Doors.grpc_cancel, Doors.stream_cancel]
LIST_DOORS = [Doors.v1_json, Doors.v2_json, Doors.grpc_typed]


def with_mask(inputs):
    return {"mask": np.ones_like(inputs["ids"])} | inputs


def over_grpc(inputs, request, context):
    try:
        return (first_version if request.model_version == "1" else text)(**inputs)
    except AnswerError as error:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT if error.args[0] == 400 else grpc.StatusCode.INTERNAL, "poison")


def first_version(ids, mask):
    """The second is `text`, and the default."""
    return {name: -array for name, array in text(ids, mask).items()}


def expected_for(inputs, version):
    ids = inputs["ids"]
    mask = inputs.get("mask", np.ones_like(ids))
    outputs = (first_version if version == "1" else text)(ids, mask)
    return outputs | {"hidden": outputs["hidden"] * (mask[..., None] > 0)}


def fail_fast(ids, mask):
    raise AnswerError(500, {"error": "the device is lost"})


def too_slow(ids, mask):
    time.sleep(TIMEOUT + 1)
    raise AnswerError


def unreliable(mock, faults, calls, lock):
    def restart():
        mock.stop()
        time.sleep(0.05)
        mock.start()

    def refuse(*answer):
        raise AnswerError(*answer)

    mishaps = [
        too_slow,
        lambda ids, mask: text(ids[1:], mask[1:]),
        lambda ids, mask: text(np.vstack([ids, ids]), np.vstack([mask, mask])),
        lambda ids, mask: {"hidden": ids[:, 0]},
        lambda ids, mask: refuse(503, {}),
        lambda ids, mask: refuse(),
        lambda ids, mask: restart(),
    ]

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
        rows = rng.randint(1, 3) if longest > 60 else rng.choice([1, 2, 3, 20])
        shape = rng.choice(
            [(rows, rng.randint(1, longest))] * 3 + [(1, 5)]
        )  # A head that repeats has a way of its own.
        inputs = {"ids": np.random.default_rng(rng.getrandbits(32)).integers(1000, 2**20, shape)}
        ids, version = inputs["ids"], "" if door in (Doors.v1_msgpack, Doors.v1_json) else rng.choice(["", "1", "2"])
        if rng.random() < 0.3:
            lengths = [[rng.randint(1, ids.shape[1])] for _ in ids]
            inputs["mask"] = (np.arange(ids.shape[1]) < lengths).astype(np.int64)
        poison = rng.choices([None, REFUSED, CRASHING], [30, 1, 1])[0]
        ids[-1, 0] = poison or ids[-1, 0]
        answer = door(doors, inputs, version)
        if isinstance(answer, dict):
            is_kept = inputs.get("mask", np.ones_like(ids))[..., None] > 0  # Elsewhere a trimmed answer is 0.
            assert_same(answer | {"hidden": answer["hidden"] * is_kept}, expected_for(inputs, version))
            seen[door.__name__] += 1
        elif answer is not None:
            assert answer in (502, 503, 504) or (answer, poison) == (422, REFUSED)
            seen[answer] += 1
    return seen


def test_each_reply_is_its_clients_own_or_an_error_of_the_table(tmp_path):
    with (
        MockUpstream(**mock_models()) as first,
        MockUpstream(**mock_models()) as second,
        MockUpstream(**mock_models()) as sick,
        GrpcUpstream(over_grpc) as streaming,
    ):
        for mock in (first, second, sick):
            mock.batches, mock.models["text"].versions = deque(maxlen=0), {"1": first_version, "2": text}
            # A wrong reply would pass through as it is, so this one meets only its server's restarts.
            mock.models[UNFILED] = Model(None, versions={"1": first_version, "2": text})
        for name in ("text", UNFILED):
            sick.models[name].versions = dict.fromkeys("12", fail_fast)
        urls = [sick.url, first.url, second.url]
        definition = file("text", TEXT.format("trim = true"), upstream=f"timeout = {TIMEOUT}", wait=2, audit="")
        (tmp_path / "text.toml").write_text(definition.replace('"http://127.0.0.1:1"', str(urls)))
        flags = ["--upstream", ",".join([*urls, streaming.url]), "--upstream-timeout", 2 * TIMEOUT]
        with GrpcServer("--models", tmp_path, "--max-inflight-bytes", BUDGET, *flags) as server:
            doors, faults, calls, lock = Doors(server), [], itertools.count(), threading.Lock()
            one_client(doors, CLIENTS)
            wait_until(lambda: not server.metric("padserve_inflight_bytes"))
            idle = server.forget_peak() - server.metric("padserve_pooled_bytes")
            for mock in (first, second):
                mock.models["text"].versions["2"] = unreliable(mock, faults, calls, lock)
            with ThreadPoolExecutor(CLIENTS) as threads:
                clients = [threads.submit(one_client, doors, seed) for seed in range(CLIENTS)]
                while wait(clients, timeout=1).not_done:
                    server.process.send_signal(signal.SIGHUP)
            seen = sum((client.result() for client in clients), Counter())

            assert "the models were read again" in server.log
            assert "differs" not in server.log, "only the replies with a wrong number of rows are a drift"
            assert len(faults) >= 7
            assert [line for line in server.log.splitlines() if "ejected" in line and sick.url in line]
            assert seen.keys() >= {422, 502, *(door.__name__ for door in ANSWERING_DOORS + LIST_DOORS)}
            # The slow calls above may all have been audits, or those of clients that hung up.
            for mock in (first, second, sick):
                mock.models["text"].versions["2"] = too_slow
            assert doors.v2_json({"ids": np.array([[1000]])}, "2") == 504
            assert server.peak_rss - idle <= 1.5 * BUDGET
            gauges = ("inflight_bytes", "requests_in_progress", "gateway_waiting_requests")
            wait_until(lambda: not any(server.metric(f"padserve_{name}") for name in gauges))
            assert "Traceback" not in server.log


def test_a_rolling_upgrade_beside_a_replica_that_fails_fast_loses_no_request(tmp_path):
    """Each replica swaps version 1 for 2 without a pause, so requests meet it before any check does."""
    seen, is_over = Counter(), threading.Event()

    def client(seed):
        rng = np.random.default_rng(seed)
        while not is_over.is_set():
            inputs = {"ids": rng.integers(1000, 2**20, (rng.choice([1, 1, 2, 20]), rng.integers(1, 9)))}
            body, headers = pack(inputs, "inputs")
            reply = server.http.post("/v2/models/text/infer", content=body, headers=headers)
            assert reply.is_success, reply.text
            outputs, document = unpack(reply.content, reply.headers, "outputs")
            assert_same(outputs, expected_for(inputs, document["model_version"]))
            seen[document["model_version"]] += 1

    def await_answers(version):
        before = seen[version]
        wait_until(lambda: seen[version] > before + 40 or any(each.done() for each in clients), 60)

    with ExitStack() as stack:
        *mocks, sick = [stack.enter_context(MockUpstream(**mock_models())) for _ in range(3)]
        for mock in mocks:
            mock.models["text"].versions = {"1": first_version}
        sick.models["text"].versions = {"2": fail_fast}
        (tmp_path / "text.toml").write_text(f"batch.max_size = 8\n{TEXT.format('')}")
        urls = ",".join(mock.url for mock in (sick, *mocks))
        server = stack.enter_context(Server("--models", tmp_path, "--upstream", urls))
        threads = stack.enter_context(ThreadPoolExecutor(12))
        stack.callback(is_over.set)
        clients = [threads.submit(client, seed) for seed in range(12)]
        await_answers("1")
        for mock in mocks:
            mock.models["text"].versions = {"2": text}
            await_answers("2")
        is_over.set()
        for each in clients:
            each.result()
        assert ("ejected" in server.log, "Traceback" in server.log) == (True, False)
