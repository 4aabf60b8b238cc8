"""Sentences of natural lengths as Open Inference requests, and servers taking turns at them."""

import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from gateway_grpc import generate_grpc, message_of
from gateway_models import Tensors, sentences
from gateway_wire import HEADER_LENGTH, pack, unpack
from wire_load import Request, generate, generate_at

from tools.launcher import Process, Server

SENTENCES = sentences()
Row = dict[str, Any]


class Entrant(NamedTuple):
    server: Process
    model: str
    outputs: Sequence[str] = ("embedding", "scores")
    width: int = 0
    """What its clients pad to, if they do."""
    is_json: bool = False
    grpc_port: int = 0
    """If its clients use gRPC."""
    rows: int = 1
    """In a request. All are the same sentence."""

    def ask(self, ids: np.ndarray) -> Tensors:
        body, length = self._body(ids)
        reply = self.server.http.post(self._path, content=body, headers={HEADER_LENGTH: str(length)})
        assert reply.status_code == 200, reply.text
        return unpack(reply.content, int(reply.headers[HEADER_LENGTH]), "outputs")

    def requests(self) -> list[Request] | list[bytes]:
        """Each has an `id` of its own."""
        numbered = list(enumerate(SENTENCES[: len(SENTENCES) // self.rows]))
        if self.grpc_port:
            return [message_of(self.model, self._inputs(ids), f"request-{number}") for number, ids in numbered]
        return [[self._request(ids, f"request-{number}")] for number, ids in numbered]

    def _request(self, ids: np.ndarray, request_id: str) -> bytes:
        head = f"POST {self._path} HTTP/1.1\r\nHost: localhost\r\n"
        if self.is_json:
            inputs = [
                {"name": name, "datatype": "INT64", "shape": x.shape, "data": x.ravel().tolist()}
                for name, x in self._inputs(ids).items()
            ]
            body = json.dumps({"id": request_id, "inputs": inputs}).encode()
        else:
            body, length = self._body(ids, id=request_id)
            head += f"{HEADER_LENGTH}: {length}\r\n"
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

    @property
    def _path(self) -> str:
        return f"/v2/models/{self.model}/infer"

    def _inputs(self, ids: np.ndarray) -> Tensors:
        amounts, rows = [(0, 0), (0, max(0, self.width - ids.size))], ids.repeat(self.rows, axis=0)
        return {"input_ids": np.pad(rows, amounts), "attention_mask": np.pad(np.ones_like(rows), amounts)}

    def _body(self, ids: np.ndarray, **fields: str) -> tuple[bytes, int]:
        outputs = [{"name": name, "parameters": {"binary_data": True}} for name in self.outputs]
        return pack(self._inputs(ids), "inputs", outputs=outputs, **fields)


def check(entrants: Sequence[Entrant], tolerance: float) -> None:
    """Sentences sent at once must get from each entrant what the first gives them one at a time."""
    first, *others = entrants
    sample = SENTENCES[:24]
    expected = [first.ask(ids) for ids in sample]
    for entrant in others:
        with ThreadPoolExecutor(len(sample)) as threads:
            for wanted, given in zip(expected, threads.map(entrant.ask, sample), strict=True):
                for name, x in wanted.items():
                    content = given[name][:, : x.shape[1]] if entrant.width else given[name]
                    np.testing.assert_allclose(content, x, rtol=0, atol=tolerance, strict=True)


def compare(
    entrants: dict[str, Entrant], clients: int, seconds: float, rounds: int, cpu_ratio: bool = False
) -> list[Row]:
    """Entrants take turns, and the median round counts. The first is the one that the others are a multiple of."""
    requests = {label: entrant.requests() for label, entrant in entrants.items()}
    measured: dict[str, list[Row]] = {label: [] for label in entrants}
    for _ in range(1 + rounds):
        for label, entrant in entrants.items():
            # Each round begins with the same sentence, so that a slow model's few hundred are the same for all.
            measured[label].append(_measure(entrant, cycle(requests[label]), clients, seconds))
    key = "p50 ms" if clients == 1 else "requests/s"
    medians = {label: sorted(rows[1:], key=lambda row: row[key])[rounds // 2] for label, rows in measured.items()}
    first = next(iter(medians.values()))["requests/s"]
    rows = [{"clients call": label, "ratio": row["requests/s"] / first, **row} for label, row in medians.items()]
    if cpu_ratio:  # Round by round, since a shared host's speed drifts.
        cpu = np.array([[row["CPU µs"] for row in each[1:]] for each in measured.values()])
        for row, ratio in zip(rows, np.median(cpu / cpu[0], axis=1), strict=True):
            row["CPU, times the first"] = ratio
    return rows


def compare_at(entrants: dict[str, Entrant], rate: float, seconds: float, rounds: int) -> list[Row]:
    """Requests come at random times, `rate` a second, whether or not the earlier ones have been answered."""
    requests = {label: entrant.requests() for label, entrant in entrants.items()}
    latencies: dict[str, list[list[float]]] = {label: [] for label in entrants}
    for _ in range(1 + rounds):
        for label, entrant in entrants.items():
            latencies[label].append(generate_at(entrant.server.port, cycle(requests[label]), rate, seconds))
    percentiles = {label: 1e3 * np.percentile(np.concatenate(each[1:]), [50, 99]) for label, each in latencies.items()}
    return [{"clients call": label, "p50 ms": p50, "p99 ms": p99} for label, (p50, p99) in percentiles.items()]


def cold_start(entrant: Entrant, clients: int, seconds: int) -> list[Row]:
    """The rate in each second of a gateway that has had no request yet, and so has proven nothing."""
    load = generate(entrant.server.port, [cycle(entrant.requests())] * clients, seconds)
    answered_at = np.concatenate([np.cumsum(latencies) for latencies in load.latencies])
    rates = np.histogram(answered_at, range(seconds + 1))[0]
    steady = np.median(rates[seconds // 2 :])
    return [{"second": 1 + second, "requests/s": rate, "of steady": rate / steady} for second, rate in enumerate(rates)]


def _measure(entrant: Entrant, stream: Iterator[Any], clients: int, seconds: float) -> Row:
    server, before, start = entrant.server, _counters(entrant.server), time.perf_counter()
    if entrant.grpc_port:
        latencies = np.array(generate_grpc(entrant.grpc_port, stream, clients, seconds))
    else:
        latencies = np.concatenate(generate(server.port, [stream] * clients, seconds).latencies)
    elapsed, (cpu, batches, rows, padding) = time.perf_counter() - start, _counters(server) - before
    p50, p99 = 1e3 * np.percentile(latencies, [50, 99])
    row = {"requests/s": latencies.size / elapsed, "p50 ms": p50, "p99 ms": p99, "CPU µs": 1e6 * cpu / latencies.size}
    return row | ({"rows a batch": rows / batches, "padding": padding / batches} if batches else {})


def _counters(server: Process) -> np.ndarray:
    names = ("batch_rows_count", "batch_rows_sum", "padding_ratio_sum")
    batches = [server.metric(f"padserve_gateway_{name}") if isinstance(server, Server) else 0 for name in names]
    return np.array([server.cpu_seconds(), *batches])
