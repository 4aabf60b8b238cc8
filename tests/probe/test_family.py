"""Any file that `probe` writes keeps the answer through a real gateway."""

import tomllib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import padserve
from padserve.gateway.tables import MADE_KEYS
from tests.probe.family import Member
from tools.upstreams import gateway as start_gateway

SEEDS = range(12)
CLIENTS, REQUESTS = 12, 72
"""Enough for the gateway to finish its proof, and then to batch."""


def test_any_file_that_is_written_keeps_the_answer(probe, mock):
    members, files = {f"m{seed}": Member(seed) for seed in SEEDS}, {}
    for name, member in members.items():
        mock.models[name] = member.model
        result = probe(name)
        assert result.exit_code == 0 or member.flaw, (member, result.stderr)
        if result.exit_code:
            assert ("other rows" in result.stderr) == (member.flaw == "other rows"), (member, result.stderr)
        else:
            files[name] = result.stdout + "[batch]\nmax_wait_ms = 10\n"
    assert len(files) < len(members)

    rng = np.random.default_rng(0)
    with start_gateway(mock.url, **files) as gateway, padserve.Client(gateway.url) as client:
        for name, text in files.items():
            member, tables = members[name], tomllib.loads(text)["inputs"].values()
            made = {table[key] for table in tables for key in MADE_KEYS if key in table}
            assert made == {member.names.get("mark")} - {None}, (member, text)
            requests = [member.request(rng) for _ in range(REQUESTS)]
            sent = [{k: x for k, x in each.items() if at % 2 or k not in made} for at, each in enumerate(requests)]
            with ThreadPoolExecutor(CLIENTS) as threads:
                answers = list(threads.map(client.infer, [name] * REQUESTS, sent))
            for request, answer in zip(requests, answers, strict=True):
                for output, direct in member.model.run(**request).items():
                    bound = 1e-4 * np.abs(direct).max(initial=0)
                    np.testing.assert_allclose(answer[output], direct, 0, bound, err_msg=repr(member), strict=True)
        assert gateway.metric("padserve_gateway_padding_ratio_sum") > len(files) / 10
