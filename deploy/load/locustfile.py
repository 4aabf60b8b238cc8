"""Locust users that check every reply.

    locust -f deploy/load/locustfile.py --host http://127.0.0.1:8000 Pipeline
    locust -f deploy/load/locustfile.py --host http://127.0.0.1:8000 --model minilm GatewayModel

They send PADSERVE_API_KEY if it is set. They never retry, so no loss is hidden.
"""

import json
import os
import random
import socket
import time
from argparse import ArgumentParser
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import traffic
from locust import HttpUser, between, events, task
from locust.env import Environment

_TIMEOUT_SECONDS = 60
_TOKEN_REQUESTS = 64
_KEY = os.environ.get("PADSERVE_API_KEY")
_AUTHORIZATION = {"Authorization": f"Bearer {_KEY}"} if _KEY else {}
_outcomes: Counter[str] = Counter()


@events.init_command_line_parser.add_listener
def _add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--outcomes", default="", help="Write the count of each outcome to this JSON file")
    parser.add_argument("--model", default="minilm", help="The gateway model that GatewayModel asks")
    parser.add_argument("--requests", default="", help="Its requests: a JSON body of /v1/infer on each line")


@events.quitting.add_listener
def _write_outcomes(environment: Environment, **_: Any) -> None:
    if path := environment.parsed_options.outcomes:
        Path(path).write_text(json.dumps(_outcomes))


@events.user_error.add_listener
def _count_own_fault(**_: Any) -> None:
    _outcomes["fault in the locustfile"] += 1


def _outcome_of(call: traffic.Call, response: requests.Response) -> str:
    if not response.status_code:
        return "no reply"
    try:
        body = response.content
    except requests.RequestException:
        return "cut short"
    if response.status_code != call.status:
        return f"status {response.status_code}"
    return "right" if call.is_right(body) else "wrong"


class _CheckingUser(HttpUser):
    abstract = True

    def send(self, name: str, call: traffic.Call) -> None:
        start = time.perf_counter()
        # Streamed, to tell a reply that broke off from one that never began.
        with self.client.post(
            call.path,
            call.body,
            headers=call.headers | _AUTHORIZATION,
            name=name,
            timeout=_TIMEOUT_SECONDS,
            stream=True,
            catch_response=True,
        ) as response:
            outcome = _outcome_of(call, response)
            response.request_meta["response_time"] = 1e3 * (time.perf_counter() - start)  # to the last byte, checked
            _outcomes[outcome] += 1
            if outcome == "right":
                response.success()
            else:
                response.failure(outcome)

    def start_sending(self, call: traffic.Call, share_sent: float) -> socket.socket:
        """Needs plain HTTP."""
        url = urlsplit(self.host)
        headers = {"Host": url.netloc, "Content-Length": len(call.body), **call.headers, **_AUTHORIZATION}
        lines = [f"POST {call.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        connection = socket.create_connection((url.hostname, url.port or 80), _TIMEOUT_SECONDS)
        connection.sendall("\r\n".join(lines).encode() + call.body[: int(share_sent * len(call.body))])
        return connection


class Pipeline(_CheckingUser):
    """The preprocessing of vision and language models."""

    weight = 3
    wait_time = between(0.1, 0.3)

    @task(12)
    def camera_frame(self) -> None:
        self.send("camera frame", traffic.camera_frame())

    @task(4)
    def detector_frame(self) -> None:
        self.send("letterbox of a frame", traffic.detector_frame())

    @task(4)
    def classifier_photo(self) -> None:
        self.send("letterbox of a file", traffic.classifier_photo())

    @task(20)
    def quantized_features(self) -> None:
        self.send("quantized features", traffic.quantized_features())

    @task(16)
    def ragged_tokens(self) -> None:
        self.send("ragged tokens", traffic.ragged_tokens())

    @task(1)
    def activation_batch(self) -> None:
        self.send("activation batch", traffic.activation_batch())


class Awkward(_CheckingUser):
    """The rarer paths, where leaks hide. Needs plain HTTP."""

    weight = 1
    wait_time = between(0.1, 0.5)

    def on_start(self) -> None:
        backends = self.client.get("/health", timeout=_TIMEOUT_SECONDS).json()["backends"]
        self.backends = [backend["name"] for backend in backends if backend["available"]]

    @task(8)
    def refusal(self) -> None:
        self.send("refusal", traffic.refusal())

    @task(4)
    def gzipped_json(self) -> None:
        self.send("gzipped JSON", traffic.gzipped_json())

    @task(4)
    def named_backend(self) -> None:
        self.send("named backend", traffic.quantized_features(random.choice(self.backends)))

    @task(2)
    def hang_up_in_upload(self) -> None:
        self.start_sending(traffic.camera_frame(), share_sent=random.random()).close()
        _outcomes["hung up"] += 1

    @task(1)
    def hang_up_in_reply(self) -> None:
        with self.start_sending(traffic.activation_batch(), share_sent=1) as connection:
            connection.recv(4096)
        _outcomes["hung up"] += 1


class Gateway(_CheckingUser):
    """Sentences that share batches. Needs the model and the upstream that `run.py gateway` starts."""

    wait_time = between(0, 0.05)

    @task(24)
    def sentences(self) -> None:
        self.send("sentences", traffic.sentences())

    @task(8)
    def open_inference_sentence(self) -> None:
        self.send("sentence over /v2", traffic.open_inference_sentence())

    @task(1)
    def overlong_sentence(self) -> None:
        self.send("overlong sentence", traffic.overlong_sentence())

    @task(1)
    def hang_up_in_batch(self) -> None:
        with self.start_sending(traffic.sentences(), share_sent=1):
            time.sleep(random.uniform(0, 0.01))
        _outcomes["hung up"] += 1


@cache
def _repeated(model: str, path: str) -> list[traffic.Repeated]:
    """All users share them, so that one request is answered in many different batches."""
    bodies = Path(path).read_bytes().splitlines() if path else traffic.token_requests(_TOKEN_REQUESTS)
    return [traffic.Repeated(model, body) for body in bodies if body.strip()]


class GatewayModel(_CheckingUser):
    """Any gateway model: `--model` names it. Without `--requests`, it is sent rows of `input_ids`."""

    wait_time = between(0, 0.05)

    @task
    def infer(self) -> None:
        options = self.environment.parsed_options
        self.send(options.model, random.choice(_repeated(options.model, options.requests)).call)
