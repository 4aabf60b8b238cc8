"""Published models behind a real Triton are proven on real sentences, and stay batched with no drift.

`SENTENCES=20000 make test-upstreams ARGS="-s -k stays"` is the full run, which takes up to ten minutes a model.
`SECONDS_EACH` sets another limit.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

from padserve.cli import main
from padserve.gateway.difference import compare, worst
from tests.upstreams.published.catalogue import real_sentences, request_of, serving
from tests.upstreams.test_published_models import infer
from tools.upstreams import gateway as start_gateway

pytestmark = [pytest.mark.upstreams, pytest.mark.timeout(1800)]
SENTENCES, SECONDS = int(os.environ.get("SENTENCES", "400")), float(os.environ.get("SECONDS_EACH", "600"))
CLIENTS, ROUND = 32, 200
BOUNDS = {"minilm_float16": 0.02, "minilm_bfloat16": 0.1}
"""Of the difference in the replies that are also asked of Triton directly. float32 has 1e-3."""


def request(name, rng):
    first, second = rng.choice(real_sentences(), 2)
    return request_of(name, first, " ".join(second.split()[:8]))


def sizes(gateway):
    return np.array([gateway.metric(f"padserve_gateway_batch_rows_{part}") for part in ("sum", "count")])


@pytest.mark.parametrize("name", ["minilm_float32", "minilm_float16", "minilm_bfloat16", "reranker", "ner", "qa", "t5"])
def test_a_sound_model_is_proven_and_stays_batched(name):
    rng, rows_a_batch, differences = np.random.default_rng(0), [], []
    with serving(name) as triton:
        probed = CliRunner().invoke(main, ["probe", triton.url, name])
        assert probed.exit_code == 0, probed.stderr
        file = probed.stdout.replace("[upstream]", "[upstream]\ntimeout = 300")  # For a slow or busy machine.
        with (
            start_gateway(triton.url, "--queue-timeout", 300, model=file) as gateway,
            ThreadPoolExecutor(CLIENTS) as clients,
        ):
            start = time.monotonic()
            while len(rows_a_batch) < 2 or (
                len(rows_a_batch) * ROUND < SENTENCES and time.monotonic() < start + SECONDS
            ):
                requests, before = [request(name, rng) for _ in range(ROUND)], sizes(gateway)
                answers = clients.map(lambda each: infer(gateway, "model", each), requests)
                for place, answer in enumerate(answers):
                    if place % 50 == 25:
                        differences.append(worst(compare(infer(triton, name, requests[place]), answer))[1].relative)
                rows_a_batch.append(np.divide(*(sizes(gateway) - before)))
                assert gateway.metric("padserve_gateway_drift") == 0, gateway.log
            passed, failed = (
                gateway.metric(f'padserve_gateway_audits_total{{model="model",result="{result}"}}')
                for result in ("passed", "failed")
            )
            proven_length = gateway.metric("padserve_gateway_proven_length")
    print(
        f"\n{name}: {len(rows_a_batch) * ROUND} sentences in {time.monotonic() - start:.0f} s; rows a batch "
        f"{np.mean(rows_a_batch):.1f}, least {min(rows_a_batch[1:]):.1f}; proven to {proven_length:g}; "
        f"{passed:g} checks passed, {failed:g} failed; largest difference {max(differences):.2g}"
    )
    assert min(rows_a_batch[1:]) > 1.2
    assert proven_length > 30
    assert max(differences) < BOUNDS.get(name, 1e-3)
