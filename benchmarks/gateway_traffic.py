"""Sentences of natural lengths as Open Inference requests, and servers taking turns at them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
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

    def ask(self, ids: np.ndarray) -> Tensors:
        body, length = self._body(ids)
        reply = self.server.http.post(self._path, content=body, headers={HEADER_LENGTH: str(length)})
        assert reply.status_code == 200, reply.text
        return unpack(reply.content, int(reply.headers[HEADER_LENGTH]), "outputs")

    def requests(self) -> list[Request]:
        head = f"POST {self._path} HTTP/1.1\r\nHost: localhost\r\n{HEADER_LENGTH}: %d\r\nContent-Length: %d\r\n\r\n"
        return [[(head % (length, len(body))).encode() + body] for body, length in map(self._body, SENTENCES)]

    @property
    def _path(self) -> str:
        return f"/v2/models/{self.model}/infer"

    def _body(self, ids: np.ndarray) -> tuple[bytes, int]:
        amounts = [(0, 0), (0, max(0, self.width - ids.size))]
        inputs = {"input_ids": np.pad(ids, amounts), "attention_mask": np.pad(np.ones_like(ids), amounts)}
        outputs = [{"name": name, "parameters": {"binary_data": True}} for name in self.outputs]
        return pack(inputs, "inputs", outputs=outputs)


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


def compare(entrants: dict[str, Entrant], clients: int, seconds: float, rounds: int) -> list[Row]:
    """Entrants take turns, and the median round counts. The first is the one that the others are a multiple of."""
    requests = {label: entrant.requests() for label, entrant in entrants.items()}
    measured: dict[str, list[Row]] = {label: [] for label in entrants}
    for _ in range(1 + rounds):
        for label, entrant in entrants.items():
            # Each round begins with the same sentence, so that a slow model's few hundred are the same for all.
            measured[label].append(_measure(entrant.server, cycle(requests[label]), clients, seconds))
    key = "p50 ms" if clients == 1 else "requests/s"
    medians = {label: sorted(rows[1:], key=lambda row: row[key])[rounds // 2] for label, rows in measured.items()}
    first = next(iter(medians.values()))["requests/s"]
    return [{"clients call": label, "ratio": row["requests/s"] / first, **row} for label, row in medians.items()]


def compare_at(entrants: dict[str, Entrant], rate: float, seconds: float, rounds: int) -> list[Row]:
    """Requests come at random times, `rate` a second, whether or not the earlier ones have been answered."""
    requests = {label: entrant.requests() for label, entrant in entrants.items()}
    latencies: dict[str, list[list[float]]] = {label: [] for label in entrants}
    for _ in range(1 + rounds):
        for label, entrant in entrants.items():
            latencies[label].append(generate_at(entrant.server.port, cycle(requests[label]), rate, seconds))
    percentiles = {label: 1e3 * np.percentile(np.concatenate(each[1:]), [50, 99]) for label, each in latencies.items()}
    return [{"clients call": label, "p50 ms": p50, "p99 ms": p99} for label, (p50, p99) in percentiles.items()]


def _measure(server: Process, stream: Iterator[Request], clients: int, seconds: float) -> Row:
    before = _counters(server)
    load = generate(server.port, [stream] * clients, seconds)
    latencies = np.concatenate(load.latencies)
    p50, p99 = 1e3 * np.percentile(latencies, [50, 99])
    row = {"requests/s": latencies.size / load.seconds, "p50 ms": p50, "p99 ms": p99}
    if isinstance(server, Server):
        cpu, batches, rows, padding = _counters(server) - before
        batches = batches or np.nan
        row |= {"rows a batch": rows / batches, "padding": padding / batches, "gateway busy": cpu / load.seconds}
    return row


def _counters(server: Process) -> np.ndarray | None:
    if not isinstance(server, Server):
        return None
    names = ("batch_rows_count", "batch_rows_sum", "padding_ratio_sum")
    return np.array([server.cpu_seconds(), *(server.metric(f"padserve_gateway_{name}") for name in names)])
