"""The gateway's load mix and its alert, against a real server. `make load ARGS=gateway` is the long version."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from deploy.load import traffic
from deploy.load.processes import gateway_before_accelerator
from tests.support.needs import ROOT
from tests.support.server import wait_until


@pytest.fixture(scope="module")
def servers():
    with gateway_before_accelerator() as pair:
        yield pair


def post(server, call):
    return server.http.post(call.path, content=call.body, headers=call.headers)


@pytest.mark.parametrize(
    "make", [traffic.sentences, traffic.open_inference_sentence, traffic.detector_frame, traffic.classifier_photo]
)
def test_each_call_gets_its_own_reply_and_its_check_sees_anothers(servers, make):
    calls = [make() for _ in range(8)]
    with ThreadPoolExecutor(len(calls)) as threads:
        replies = list(threads.map(lambda call: post(servers[0], call).content, calls))
    for call, own in zip(calls, replies, strict=True):
        assert [reply for reply in replies if call.is_right(reply)] == [own]


def test_any_models_answer_is_held_to_its_first(servers):
    one, other = (traffic.Repeated("tokens", body).call for body in traffic.token_requests(2))
    replies = [post(servers[0], call).content for call in (one, one, other)]
    assert list(map(one.is_right, replies)) == [True, True, False]


def test_an_overlong_sentence_is_refused(servers):
    call = traffic.overlong_sentence()
    reply = post(servers[0], call)
    assert reply.status_code == call.status
    assert call.is_right(reply.content)


def test_the_alerts_condition_holds_just_while_the_upstream_is_down(servers):
    server, upstream = servers
    [group] = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    [rule] = [rule for rule in group["rules"] if rule["alert"] == "PadserveUpstreamDown"]
    name, value = rule["expr"].split(" == ")

    def holds():
        return f'{name}{{model="tokens"}} {float(value)}' in server.http.get("/metrics").text.splitlines()

    wait_until(lambda: not holds())
    upstream.stop()
    wait_until(holds)
    upstream.start()
    wait_until(lambda: not holds())
