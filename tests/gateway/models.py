"""Upstream models whose every answer shows whose rows it came from, and the gateway's files for them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from padserve import PadError
from tests.support.upstream import AnswerError, Model

REFUSED, CRASHING = -400, -500
"""A request with one of these among its ids makes the model answer with that status."""


def text(ids, mask):
    for poison in (REFUSED, CRASHING):
        if (ids == poison).any():
            raise AnswerError(-poison, {"error": f"id {poison} is not in the vocabulary"})
    return {"total": (ids * mask).sum(1, keepdims=True), "hidden": np.stack([ids, -ids], -1).astype("f4")}


def text_alone(ids):
    return text(ids, np.ones_like(ids))


def audio(wave, samples):
    frames = wave[:, : wave.shape[1] // 4 * 4].reshape(len(wave), -1, 4).sum(-1)
    return {"frames": frames, "frame_count": samples // 4}


def echo(**inputs):
    return {f"{name}_out": array for name, array in inputs.items()}


def mock_models():
    ids = {"ids": ("INT64", [-1, -1]), "mask": ("INT32", [-1, -1])}
    answers = {"total": ("INT64", [-1, 1]), "hidden": ("FP32", [-1, -1, 2])}
    return {
        "text": Model(text, ids, answers),
        "audio": Model(audio, {"wave": ("FP32", [-1, -1]), "samples": ("INT32", [-1, 1])}),
        "upscale": Model(lambda x, mask: {"y": x.repeat(2, 2).repeat(2, 3), "seen": mask.sum((1, 2))}),
        "detect": Model(echo, {"images": ("FP32", [-1, 3, 32, 32])}, {"images_out": ("FP32", [-1, 3, 32, 32])}),
        "echo": Model(echo),
    }


def file(model, rest="", batch="max_size = 8", upstream="", wait=150, audit="every = 0"):
    """With a long wait, so that requests sent at once share a batch on any machine. No audit adds batches."""
    head = f'[upstream]\nurl = "http://127.0.0.1:1"\nmodel = "{model}"\n{upstream}\n'
    return f"{head}[batch]\nmax_wait_ms = {wait}\n{batch}\n[audit]\n{audit}\n{rest}"


TEXT = '[inputs.ids]\naxes = [1]\npad_value = 7\nmask = "mask"\n{}\n[outputs.hidden]\nunpad = "ids"\n'
FILES = {
    "text": file("text", TEXT.format("fit = { multiple = 4, max_shape = 64 }")),
    "left": file("text", TEXT.format('fit = { align = "end", max_shape = 6, crop = true }')),
    "static": file("text", TEXT.format("fit = { buckets = [16, 4] }"), "sizes = [1, 4]"),
    "hasty": file("text", TEXT.format(""), upstream="timeout = 0.3\nconcurrency = 1", wait=50),
    "unmasked": file("echo", "[inputs.ids]\naxes = 1"),
    "pair": file("echo", '[inputs.a]\naxes = 1\nmask = "m"\n[inputs.b]\naxes = 1\nmask = "m"', wait=20),
    "audio": file(
        "audio", '[inputs.wave]\naxes = [-1]\nlengths = "samples"\n[outputs.frames]\nlength = "frame_count"\naxes = [1]'
    ),
    "upscale": file(
        "upscale",
        '[inputs.x]\naxes = [2, 3]\nmode = "edge"\nmask = "mask"\nfit = { multiple = 4, align = "center" }\n'
        '[outputs.y]\nunpad = "x"',
    ),
    "detect": file(
        "detect",
        '[inputs.images]\nletterbox = { size = 32, pad_value = 114, layout = "chw", dtype = "float32" }',
        wait=20,
    ),
    "segment": file(
        "detect",
        '[inputs.images]\nletterbox = { size = 32, pad_value = 114, layout = "chw", dtype = "float32" }\n'
        '[outputs.images_out]\nunpad = "images"',
    ),
    "camera": file(
        "detect",
        '[inputs.images]\nletterbox = { size = 32, format = "nv12", resize = "cover", '
        'layout = "chw", dtype = "float32" }\n'
        '[outputs.images_out]\nunpad = "images"',
        wait=20,
    ),
    "masked": file(
        "echo",
        '[inputs.images]\nmask = "seen"\nletterbox = { size = 32, short_side = 20, long_side = 30, antialias = true, '
        'align = "center_even", visible = [18, 40], return_mask = true }',
        wait=20,
    ),
    "mixed": file(
        "detect", '[inputs.images]\nletterbox = { size = 32, layout = "chw", dtype = "float32", mean = 0.5, std = 58 }'
    ),
    "fours": file("echo", "[inputs.ids]\naxes = 1\nfit = { multiple = 4 }"),
    "pooled": file(
        "echo",
        '[inputs.ids]\naxes = 1\nfit = { shape = 12, align = "center" }\n[outputs.pooled]\nunpad = "ids"',
        wait=0,
    ),
    "crowd": file("text", TEXT.format(""), "max_size = 32", "timeout = 2", wait=10_000),
    "echo": file("echo", wait=20),
}


def sentence(length, rows=1, seed=0):
    return np.random.default_rng([seed, length]).integers(1000, 2**20, (rows, length))


def at_once(ask, requests):
    """Each one's answer, or its error."""

    def answer(request):
        try:
            return ask(request)
        except PadError as error:
            return error

    with ThreadPoolExecutor(len(requests)) as threads:
        return list(threads.map(answer, requests))


def assert_same(outputs, expected):
    assert outputs.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(outputs[name], array, strict=True)
