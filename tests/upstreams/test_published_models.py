"""`probe`, `verify` and the audit on published models behind a real Triton."""

import re
import tomllib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

from padserve.cli import main
from tests.support.upstream import pack, unpack
from tests.upstreams.published.catalogue import request_for, serving
from tools.upstreams import gateway as start_gateway

pytestmark = [pytest.mark.upstreams, pytest.mark.timeout(900)]
PATIENT = "\n[batch]\nmax_wait_ms = 100\n"
"""So that requests sent at once do meet."""
TEXT = {"axes": [1], "mask": "attention_mask"}
TYPED = {"input_ids": TEXT, "token_type_ids": {"like": "input_ids"}}
TOKENS = {"last_hidden_state": {"unpad": "input_ids"}}
LEFT = {"fit": {"align": "end"}}
FILES = {
    "minilm_onnx": (TYPED, TOKENS, 1e-4),
    "minilm_float16": ({"input_ids": TEXT}, TOKENS, 0.005),
    "minilm_bfloat16": ({"input_ids": TEXT}, TOKENS, 0.02),
    "minilm_nameless": (
        {"INPUT__2": TEXT | {"mask": "INPUT__1"}, "INPUT__0": {"like": "INPUT__2"}},
        {"last_hidden_state": {"unpad": "INPUT__2"}},
        1e-4,
    ),
    "reranker": (TYPED, {}, 1e-3),
    "ner": (TYPED, {"logits": {"unpad": "input_ids"}}, 1e-4),
    "qa": ({"input_ids": TEXT}, {key: {"unpad": "input_ids"} for key in ("start_logits", "end_logits")}, 1e-4),
    "gpt2": ({"input_ids": TEXT | LEFT, "position_ids": {"like": "input_ids"}}, {}, 1e-4),
    "t5": (
        {"input_ids": {"axes": [1], "mask": "attention_mask"}, "decoder_input_ids": {"axes": [1]}},
        {"logits": {"unpad": "decoder_input_ids"}},
        1e-4,
    ),
    "t5_nameless": (
        {"INPUT__1": {"axes": [1], "mask": "INPUT__2"}, "INPUT__3": {"axes": [1], "mask": "INPUT__0"}},
        {"logits": {"unpad": "INPUT__3"}},
        1e-4,
    ),
}
"""The inputs and outputs that `probe` must find, and the difference that real requests must then stay within."""
REFUSED = {
    "wav2vec2": "no rule keeps the answer under padding",
    "gpt2_without_positions": "no rule keeps the answer under padding",
    "minilm_int8": "the answer depends on the other rows of a batch",
}

_IDS, _MASK = "[inputs.input_ids]\naxes = [1]\n", 'mask = "attention_mask"\n'
_TYPES, _POSITIONS = '[inputs.token_type_ids]\nlike = "input_ids"\n', 'positions = "position_ids"\n'
_WAVE, _FRAMES = "[inputs.input_values]\naxes = [1]\n", '[outputs.logits]\nunpad = "input_values"\nstride = 320\n'
_DECODER = "[inputs.decoder_input_ids]\naxes = [1]\n"
WRONG = {
    "right_side_no_positions": ("gpt2_without_positions", _IDS + _MASK, True),
    "right_side": ("gpt2", _IDS + _MASK + _POSITIONS, True),
    "one_bucket": ("wav2vec2", _WAVE + "fit = { buckets = [96000] }\n" + _FRAMES + "offset = -80\n", False),
    "no_right_rule": ("wav2vec2", _WAVE + _FRAMES + "offset = -80\n", True),
    "wrong_formula": ("wav2vec2", _WAVE + _FRAMES, False),
    "buckets_no_unpad": ("ner", _IDS + _MASK + "fit = { buckets = [64, 128] }\n" + _TYPES, False),
    "no_unpad": ("ner", _IDS + _MASK + _TYPES, True),
    "wrong_unpad": ("t5", _IDS + _MASK + _DECODER + '[outputs.logits]\nunpad = "input_ids"\n', True),
    "wrong_mask": (
        "reranker",
        _IDS + 'mask = "token_type_ids"\n[inputs.attention_mask]\nlike = "input_ids"\npad_value = 1\n',
        True,
    ),
}
"""The model, the tables, and whether what a client gets depends on its company."""


def infer(server, model, inputs):
    body, headers = pack(inputs, "inputs", parameters={"binary_data_output": True})
    reply = server.http.post(f"/v2/models/{model}/infer", content=body, headers=headers, timeout=300)
    assert reply.status_code == 200, reply.text
    return unpack(reply.content, reply.headers, "outputs")[0]


def at_once(server, model, requests):
    with ThreadPoolExecutor(100) as threads:
        return list(threads.map(lambda inputs: infer(server, model, inputs), requests))


def verify(gateway, name, sample, folder):
    np.savez(folder / "sample.npz", **sample)
    return CliRunner().invoke(main, ["verify", name, str(folder / "sample.npz"), "--url", gateway.url])


def with_upstream(model, tables):
    return f'[upstream]\nurl = ""\nmodel = "{model}"\ntimeout = 120\n{tables}{PATIENT}'


@pytest.mark.parametrize("name", FILES)
def test_probe_writes_a_file_under_which_real_requests_keep_their_answers(name):
    inputs, outputs, bound = FILES[name]
    with serving(name) as triton:
        url = triton.grpc_url if name == "reranker" else triton.url
        result = CliRunner().invoke(main, ["probe", url, name])
        assert result.exit_code == 0, result.output
        print(result.stderr.splitlines()[-1])
        file = tomllib.loads(result.stdout)
        assert (file["inputs"], file.get("outputs", {})) == (inputs, outputs)

        made = {table.get(key) for table in inputs.values() for key in ("mask", "positions")}
        requests = [request_for(name, seed) for seed in range(200)]
        sent = [{k: x for k, x in each.items() if seed % 2 or k not in made} for seed, each in enumerate(requests)]
        with start_gateway(url, "--queue-timeout", 300, any_name=result.stdout + PATIENT) as gateway:
            answers = at_once(gateway, "any_name", sent)
            assert gateway.metric("padserve_gateway_padding_ratio_sum") > 0
            assert gateway.metric("padserve_gateway_drift") == 0
        for request, answer in zip(requests, answers, strict=True):
            for output, direct in infer(triton, name, request).items():
                np.testing.assert_allclose(answer[output], direct, 0, bound * np.abs(direct).max(), strict=True)


@pytest.mark.parametrize("name", REFUSED)
def test_probe_refuses_with_the_true_cause(name):
    with serving(name) as triton:
        result = CliRunner().invoke(main, ["probe", triton.url, name])
    print(last := result.stderr.splitlines()[-1])
    assert (result.exit_code, result.stdout, REFUSED[name] in last) == (1, "", True), result.stderr
    assert 0.05 < float(re.search(r"difference (?:is|of) (\S+)", last)[1]) < 10


def test_generated_text_gets_no_file(tmp_path):
    for seed in range(4):
        np.savez(tmp_path / f"{seed}.npz", **request_for("t5_generate", seed))
    with serving("t5_generate") as triton:
        for samples in ([], map(str, tmp_path.iterdir())):
            result = CliRunner().invoke(main, ["probe", triton.url, "t5_generate", *samples])
            assert (result.exit_code, "generated text" in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_file_fails_verify_every_time_and_drifts(name, tmp_path):
    model, tables, depends_on_company = WRONG[name]
    with serving(model) as triton, start_gateway(triton.url, wrong=with_upstream(model, tables)) as gateway:
        for start in range(0, 160, 16) if depends_on_company else ():
            at_once(gateway, "wrong", [request_for(model, seed) for seed in range(start, start + 16)])
            if gateway.metric("padserve_gateway_drift"):
                break
        for seed in range(20):
            result = verify(gateway, "wrong", request_for(model, seed), tmp_path)
            assert (result.exit_code, "padding changes the answers" in result.output) == (1, True), result.output
        assert gateway.metric("padserve_gateway_drift") == depends_on_company


def test_the_right_file_for_gpt2_passes_verify(tmp_path):
    tables = _IDS + _MASK + _POSITIONS + 'fit = { align = "end" }\n'
    with serving("gpt2") as triton, start_gateway(triton.url, right=with_upstream("gpt2", tables)) as gateway:
        for seed in range(20):
            result = verify(gateway, "right", request_for("gpt2", seed), tmp_path)
            assert result.exit_code == 0, result.output
