"""With `on_drift = "log"`, the audit reports a wrong file while it serves, and leaves a right one alone."""

import threading

import numpy as np
import pytest

import padserve
from tests.gateway.models import at_once, file
from tests.gateway.wrong_files import MODELS, RIGHT, WRONG_IN_COMPANY, sample_for
from tests.support.server import wait_until
from tests.support.upstream import MockUpstream, Model
from tools.upstreams import gateway as start_gateway

NO_MASK = WRONG_IN_COMPANY["no mask"][1]
FLAKY = "[inputs.ids]\naxes = 1"


def pairs_of(model, rule, audit="", upstream=""):
    """Two requests fill a batch, and one alone waits only briefly."""
    return file(model, rule, "max_size = 2", upstream, wait=300, audit=f'on_drift = "Log"\n{audit}')


FILES = {
    **{name: pairs_of(*each) for name, each in (RIGHT | WRONG_IN_COMPANY).items()},
    "rare": pairs_of(*RIGHT["masked"], "every = 3"),
    "off": pairs_of("encoder", NO_MASK, "every = 0"),
    "lenient": pairs_of("encoder", NO_MASK, "tolerance = 100"),
    "flaky": pairs_of("flaky", FLAKY),
    "slow": pairs_of("flaky", FLAKY, upstream="concurrency = 1"),
}


@pytest.fixture(scope="module")
def pair():
    with MockUpstream(**MODELS, flaky=Model(None)) as mock, start_gateway(mock.url, **FILES) as server:
        yield mock, server
        assert "Traceback" not in server.log
        wait_until(lambda: server.metric("padserve_inflight_bytes") == 0)


@pytest.fixture
def upstream(pair):
    pair[0].batches.clear()
    return pair[0]


def send_pair(client, name, model, lengths=(8, 11), **options):
    answers = at_once(lambda length: client.infer(name, sample_for(model, length), **options), lengths)
    assert all(isinstance(answer, dict) for answer in answers), answers
    return answers


def audits(gateway, name):
    """Those that passed, those that failed, and whether there is a drift. It first lets them end."""
    wait_until(lambda: gateway.metric("padserve_inflight_bytes") == 0)
    series = [f'audits_total{{model="{name}",result="{result}"}}' for result in ("passed", "failed")]
    return [gateway.metric(f"padserve_gateway_{each}") for each in (*series, f'drift{{model="{name}"}}')]


@pytest.mark.parametrize("name", WRONG_IN_COMPANY)
def test_a_wrong_file_drifts(gateway, client, name):
    for _ in range(3):
        send_pair(client, name, WRONG_IN_COMPANY[name][0], (8, 10))
    passed, failed, drift = audits(gateway, name)
    assert (passed, failed > 0, drift) == (0, True, 1)
    assert f"drift: padding changes the answers under {name}.toml" in gateway.log


@pytest.mark.parametrize("name", ["masked", "trimmed", "left", "formula"])
def test_a_right_file_does_not(gateway, client, upstream, name):
    for _ in range(3):
        send_pair(client, name, RIGHT[name][0])
    assert audits(gateway, name) == [3, 0, 0]
    assert {next(iter(batch.inputs.values())).shape for batch in upstream.batches} == {(2, 11), (1, 8)}


def test_the_first_eight_batches_are_audited_and_then_one_in_every(gateway, client):
    counts = []
    for _ in range(14):
        send_pair(client, "rare", "encoder")
        counts.append(audits(gateway, "rare")[0])
    assert counts == [1, 2, 3, 4, 5, 6, 7, 8, 8, 8, 9, 9, 9, 10]


@pytest.mark.parametrize(("name", "lengths"), [("off", (8, 11)), ("lenient", (8, 8)), ("bucketed", (8, 11))])
def test_no_audit_where_it_is_off_or_company_added_no_padding(gateway, client, upstream, name, lengths):
    send_pair(client, name, "encoder", lengths)
    assert (audits(gateway, name), len(upstream.batches)) == ([0, 0, 0], 1)


def test_the_tolerance_is_the_files(gateway, client):
    send_pair(client, "lenient", "encoder")
    assert audits(gateway, "lenient") == [1, 0, 0]


def test_only_three_failures_in_a_row_are_a_drift(gateway, client, upstream):
    seen = []
    for alone in [2, 2, 1, 1, 1, 1, 2, 2, 2]:  # The last is past the first eight, and follows a failure.
        upstream.models["flaky"].run = lambda ids, alone=alone: {
            "y": np.full(len(ids), alone if len(ids) == 1 else 1.0, "f8")
        }
        send_pair(client, "flaky", "encoder")
        seen.append(audits(gateway, "flaky")[2])
    assert (seen, audits(gateway, "flaky")[:2]) == ([0] * 8 + [1], [4, 5])


def test_a_trimmed_request_is_audited_though_it_has_no_company(gateway, client, upstream):
    before = audits(gateway, "trimmed")[0]
    client.infer("trimmed", {**sample_for("encoder", 9), "mask": np.array([[1] * 5 + [0] * 4])})
    assert audits(gateway, "trimmed") == [before + 1, 0, 0]
    assert [batch.inputs["ids"].shape for batch in upstream.batches] == [(1, 5), (1, 9)]


def test_no_client_waits_for_an_audit(gateway, upstream):
    release = threading.Event()
    upstream.models["flaky"].run = lambda ids: (len(ids) > 1 or release.wait(30)) and {"y": np.ones(len(ids))}
    with padserve.Client(gateway.url, timeout=10, retries=0) as client:
        for _ in range(3):
            send_pair(client, "slow", "encoder")
    release.set()
    assert audits(gateway, "slow") == [3, 0, 0]


def test_an_audit_is_put_off_while_the_server_is_half_full(upstream):
    upstream.models["flaky"].run = lambda ids: {"y": np.ones(len(ids))}
    with start_gateway(upstream.url, "--max-inflight-bytes", 1 << 20, flaky=FILES["flaky"]) as server:
        with padserve.Client(server.url) as client:
            send_pair(client, "flaky", "encoder", (8, 14_000))
            assert audits(server, "flaky") == [0, 0, 0]
            send_pair(client, "flaky", "encoder")
        assert audits(server, "flaky") == [1, 0, 0]


def test_a_step_of_a_sequence_is_never_repeated(gateway, client, upstream):
    send_pair(client, "no mask", "encoder", parameters={"sequence_id": 7})
    audits(gateway, "no mask")
    assert sorted(batch.inputs["ids"].shape for batch in upstream.batches) == [(1, 8), (1, 11)]
