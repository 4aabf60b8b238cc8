"""Small models of every kind that `probe` must cope with, each with the tables that are true of it."""

import inspect
import math
from dataclasses import replace
from functools import wraps

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.upstream import AnswerError, Model

_rng = np.random.default_rng(0)
WORDS, PLACES, TYPES = (_rng.standard_normal((count, 8)).astype("f4") for count in (30_000, 512, 2))
IDS, WAVE, NUMBER = ("INT64", [-1, -1]), ("FP32", [-1, -1]), ("INT64", [-1])
MODELS, TRUE = {}, {}
"""The second has the `inputs` and `outputs` of the file for each model that can be batched."""
LEFT = {"align": "end"}


def served(run, config=None, **inputs):
    """A failure of the model is a 500, as in Triton. Inputs are passed by their place."""
    parameters = zip(inputs, inspect.signature(run).parameters.values(), strict=False)
    optional = {name for name, each in parameters if each.default is None}

    @wraps(run)
    def guarded(**tensors):
        try:
            given = [tensors.get(name) if name in optional else tensors[name] for name in inputs]
            with np.errstate(all="ignore"):
                return run(*given)
        except (AssertionError, IndexError, KeyError, ValueError) as error:
            raise AnswerError(500, {"error": str(error)}) from None

    return Model(guarded, inputs, config=config)


def model(file=None, outputs=None, config=None, **inputs):
    def register(run):
        MODELS[run.__name__] = served(run, config, **inputs)
        if file is not None:
            TRUE[run.__name__] = {"inputs": file, "outputs": outputs or {}}
        return run

    return register


def ragged(axes=(1,), **keys):
    return {"axes": list(axes), **keys}


def attend(x, is_seen):
    scores = np.where(is_seen, x @ x.transpose(0, 2, 1) / 8, np.float32(-1e9))
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.tanh(x + weights / weights.sum(-1, keepdims=True) @ x)


def mean(x, mask):
    weights = (mask != 0).reshape(*mask.shape, *[1] * (x.ndim - mask.ndim))
    return np.where(weights, x, 0).sum(1) / weights.sum(1, dtype="f4")


def encode(ids, mask, types=None):
    assert ids.shape == mask.shape
    x = WORDS[ids] + PLACES[np.arange(ids.shape[1])]
    return attend(x if types is None else x + TYPES[types], mask[:, None] != 0)


def decode(ids, mask, positions):
    assert ids.shape == mask.shape
    return attend(WORDS[ids] + PLACES[positions], np.tri(ids.shape[1], dtype=bool) & (mask[:, None] != 0))


def frames(wave, kernel, stride):
    return np.tanh(sliding_window_view(wave, kernel, axis=1)[:, ::stride].mean(-1) * 3)


def pooled(ids, mask):
    return {"y": mean(np.sin(WORDS[ids]), mask)}


@model({"ids": ragged(mask="attention_mask")}, ids=IDS, attention_mask=IDS)
def label(ids, mask):
    return {"label": pooled(ids, mask)["y"].argmax(-1, keepdims=True)}


# Masks, and what is not one.
@model(
    {"INPUT__2": ragged(mask="INPUT__1"), "INPUT__0": {"like": "INPUT__2"}},
    {"tokens": {"unpad": "INPUT__2"}},
    INPUT__0=IDS,
    INPUT__1=IDS,
    INPUT__2=IDS,
)
def nameless(types, mask, ids):
    tokens = encode(ids, mask, types)
    return {"tokens": tokens, "first": tokens[:, 0]}


@model(
    {"mask": ragged(mask="token_type_ids"), "position_ids": {"like": "mask"}},
    mask=IDS,
    token_type_ids=IDS,
    position_ids=IDS,
)
def misnamed(ids, mask, types):
    return {"score": encode(ids, mask, types)[:, 0, :1]}


@model({"b": ragged(mask="a")}, a=("BOOL", [-1, -1]), b=("FP32", [-1, -1, 5]))
def bool_mask(mask, x):
    return {"y": mean(x, mask)}


@model({"b": ragged(mask="a")}, a=WAVE, b=("INT32", [-1, -1]))
def float_mask(mask, ids):
    return {"y": (WORDS[ids] * mask[..., None]).sum(1)}


@model({"a": ragged(), "b": {"like": "a"}}, a=IDS, b=IDS)
def own_mask(ids, types):
    """The id 0 hides the types, as a mask would."""
    return {"y": mean(WORDS[ids] + TYPES[types], ids)}


@model({"a": ragged(mask="b")}, a=IDS, b=IDS)
def any_mask(ids, mask):
    """It takes a mask of any length."""
    return pooled(ids, np.pad(mask, [(0, 0), (0, ids.shape[1])])[:, : ids.shape[1]])


@model({"ids": ragged(), "padding_mask": {"like": "ids", "pad_value": 1}}, ids=IDS, padding_mask=("BOOL", [-1, -1]))
def inverted_mask(ids, is_padding):
    assert ids.shape == is_padding.shape
    return pooled(ids, ~is_padding)


@model({"ids": ragged(), "mask": {"like": "ids"}}, ids=IDS, mask=IDS)
def other_default(ids, mask=None):
    """A client that leaves the mask out does not get one of all ones."""
    return pooled(ids, ids if mask is None else mask)


@model({"a": ragged(mask="b")}, {"tags": {"unpad": "a"}}, a=IDS, b=IDS)
def tagger(ids, mask):
    return {"tags": encode(ids, mask).argmax(-1)}


# Lengths, fractions and positions.
@model({"a": ragged(lengths="c")}, a=("FP32", [-1, -1, 3]), b=NUMBER, c=NUMBER)
def with_lengths(x, label, lengths):
    return {"y": mean(x, np.arange(x.shape[1]) < lengths[:, None]) + WORDS[:3, 0][label, None]}


@model({"a": ragged(lengths="b")}, a=WAVE, b=("INT32", [-1, 1]))
def divided(x, lengths):
    return {"y": x.sum(1, keepdims=True) / lengths}


@model({"a": ragged(fractions="c")}, a=WAVE, b=("FP32", [-1]), c=("FP32", [-1]))
def with_fractions(x, temperature, fractions):
    return {"y": mean(x, np.arange(x.shape[1]) < np.round(fractions * x.shape[1])[:, None]) / temperature}


@model(
    {"input_ids": ragged(fit=LEFT, mask="attention_mask"), "position_ids": {"like": "input_ids"}},
    input_ids=IDS,
    attention_mask=IDS,
    position_ids=IDS,
)
def last_logits(ids, mask, positions):
    return {"logits": decode(ids, mask, positions)[:, -1]}


@model({"a": ragged(fit=LEFT, mask="b", positions="c")}, a=IDS, b=IDS, c=IDS)
def optional_positions(ids, mask=None, positions=None):
    positions = np.arange(ids.shape[1])[None] if positions is None else positions
    return {"logits": decode(ids, np.ones_like(ids) if mask is None else mask, positions % 512)[:, -1]}


@model({"a": ragged(fit=LEFT, mask="b")}, a=IDS, b=IDS)
def own_positions(ids, mask):
    return {"logits": decode(ids, mask, np.maximum(mask.cumsum(1) - 1, 0))[:, -1]}


# Several dimensions.
@model(
    {"a": ragged(mask="d"), "c": ragged(mask="b")},
    {"logits": {"unpad": "c"}},
    a=IDS,
    b=IDS,
    c=IDS,
    d=IDS,
)
def two_lengths(source, target_mask, target, source_mask):
    memory = mean(encode(source, source_mask), source_mask)
    return {"logits": decode(target, target_mask, np.arange(target.shape[1])) + memory[:, None]}


@model(
    {"pixels": ragged([2, 3], mask="m")},
    {"map": {"unpad": "pixels", "axes": [1, 2], "factor": [1, 2], "offset": [3, 0], "stride": [4, 1]}},
    pixels=("FP32", [-1, -1, -1, -1]),
    m=("INT64", [-1, -1, -1]),
)
def picture(pixels, mask):
    grey = np.einsum("rchw,c->rhw", pixels, [0.2, 0.7, 0.1])
    assert (grey.shape, pixels.shape[1]) == (mask.shape, 3), "wrong shapes"
    level = mean(grey.reshape(len(grey), -1), mask.reshape(len(grey), -1))
    return {"map": (grey[:, ::4] + level[:, None, None]).repeat(2, axis=2).astype("f4")}


@model(
    {"mel": ragged([2], lengths="n")},
    {"y": {"unpad": "mel", "axes": [1], "offset": 3, "stride": 4}},
    mel=("FP32", [-1, -1, -1]),
    n=NUMBER,
)
def time_last(mel, lengths):
    assert mel.shape[1] == 40, f"expected 40 features, got {mel.shape[1]}"
    x = mel.transpose(0, 2, 1)
    return {"y": x[:, ::4] - mean(x, np.arange(x.shape[1]) < lengths[:, None])[:, None]}


@model({"a": ragged([2, 3], mask="b")}, a=("FP32", [-1, 3, -1, -1]), b=("BOOL", [-1, -1, -1]))
def coarse_mask(pixels, mask):
    """On small pictures, it takes a mask of another size."""
    seen = mask[:, None, ::32, ::32]
    return {"y": (pixels[..., ::32, ::32] * seen).sum((2, 3)) / seen.sum((2, 3))}


@model({"x": ragged(mask="mask")}, x=("FP32", [-1, -1, -1]), mask=IDS)
def any_features(x, mask):
    assert x.shape[:2] == mask.shape
    return {"y": mean(x.mean(2), mask)}


# Lengths and batches that it refuses.
@model({"wave": ragged()}, {"y": {"unpad": "wave", "offset": -80, "stride": 320}}, wave=WAVE)
def speech(wave):
    return {"y": frames(wave, 400, 320)}


@model({"wave": ragged()}, {"y": {"unpad": "wave", "offset": -2500, "stride": 500}}, wave=WAVE)
def long_speech(wave):
    assert wave.shape[1] >= 3000, "too short"
    return {"y": frames(wave, 3000, 500)}


@model({"a": ragged(mask="b")}, {"y": {"unpad": "a", "offset": -80, "stride": 320}}, a=WAVE, b=("INT32", [-1, -1]))
def centred_speech(wave, mask):
    """The one frame of its shortest clip is 0, but for rounding."""
    return {"y": frames((wave - mean(wave, mask)[:, None]) * mask, 400, 320)}


@model({"x": ragged(fit={"multiple": 14})}, {"y": {"unpad": "x", "offset": 6, "stride": 7}}, x=WAVE)
def patches(x):
    assert x.shape[1] % 14 == 0, "no whole patches"
    return {"y": x.reshape(len(x), -1, 7).sum(2)}


@model({"ids": ragged(fit={"buckets": [16, 32, 128]}, mask="mask")}, ids=IDS, mask=IDS)
def few_shapes(ids, mask):
    assert ids.shape == mask.shape
    assert ids.shape[1] in (16, 32, 128), "no such engine"
    return pooled(ids, mask)


@model({"ids": ragged(mask="mask")}, ids=("INT64", [4, -1]), mask=("INT64", [4, -1]))
def static_rows(ids, mask):
    assert (len(ids), ids.shape[1] <= 77) == (4, True)
    return pooled(ids, mask)


@model({"ids": ragged(mask="mask")}, config={"max_batch_size": 1}, ids=IDS, mask=IDS)
def one_row(ids, mask):
    assert len(ids) == 1
    return pooled(ids, mask)


@model({"ids": ragged(mask="mask")}, config={"max_batch_size": 0}, ids=IDS, mask=IDS)
def unstated_rows(ids, mask):
    assert len(ids) <= 8
    return pooled(ids, mask)


# No mask.
@model({"ids": ragged(pad_value=1)}, ids=IDS)
def pad_id(ids):
    return pooled(ids, ids != 1)


@model({"ids": ragged(pad_value=256)}, ids=IDS)
def last_id(ids):
    return {"y": mean(WORDS[:257][ids], ids != 256)}


@model({"x": ragged(pad_value=-math.inf)}, x=("FP32", [-1, -1, 2]))
def largest(x):
    return {"y": x.max(1)}


@model({"x": ragged(mode="edge")}, x=WAVE)
def extent(x):
    return {"y": np.stack([x.max(1), x.min(1)], 1)}


@model({"ids": ragged(fit=LEFT)}, ids=IDS)
def last_word(ids):
    return {"y": WORDS[:5][ids[:, -1]]}


# Outputs.
@model(
    {"x": ragged()},
    {
        "gaps": {"unpad": "x", "factor": 2, "offset": 1},
        "resampled": {"unpad": "x", "factor": 2, "offset": 2, "stride": 3},
        "is_high": {"unpad": "x"},
        "signs": {"unpad": "x", "offset": 63, "stride": 64},
        "odd": {"unpad": "x", "axes": [2]},
    },
    x=WAVE,
    label=("BYTES", [-1, 1]),
)
def many_outputs(x, label):
    gaps = np.zeros((len(x), 2 * x.shape[1] + 1), "f4")
    gaps[:, 1::2] = x
    return {
        "gaps": gaps,
        "resampled": x[:, np.arange((2 * x.shape[1] + 2) // 3) * 3 // 2],
        "is_high": x > 0,
        "signs": np.where(x[:, ::64] > 0, b"+", b"-").astype(object),
        "odd": np.stack([np.log(x), np.where(x > 0, x, -np.inf)], 1),
        "label": label,
    }


@model({"ids": ragged()}, {"kept": {"length": "count", "axes": [1]}}, ids=IDS)
def collapsed(ids):
    """As CTC's decoding does, it drops blanks and repeats. On most random ids, that is none."""
    rows = [row[(row != 0) & (np.diff(row, prepend=-1) != 0)] for row in ids]
    kept = np.stack([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])
    return {"kept": kept, "count": np.array([len(row) for row in rows])}


@model({}, {"kept": {"length": "count", "axes": [1]}}, ids=("INT64", [-1, 12]))
def collapsed_and_fixed(ids):
    return collapsed(ids)


def rounded(ids, mask, dtype):
    """The sum is rounded as it grows, in an order that depends on the padded length."""
    terms = (WORDS[ids] * (mask != 0)[..., None] / mask.sum(1)[:, None, None]).astype(dtype)
    halves = np.array_split(terms.astype("f4"), 2, axis=1)
    return {"y": sum(half.sum(1).astype(dtype) for half in halves).astype("f4")}


@model({"ids": ragged(mask="mask")}, ids=IDS, mask=IDS)
def half(ids, mask):
    return {"y": rounded(ids, mask, "f2")["y"][:, :1].astype("f2")}


@model({"ids": ragged(mask="mask")}, ids=IDS, mask=IDS)
def bfloat(ids, mask):
    return rounded(ids, mask, ml_dtypes.bfloat16)


@model({}, x=("FP32", [-1, 6]), text=("BYTES", [-1, -1]))
def fixed(x, text):
    return {"y": np.tanh(x), "first": text[:, 0]}


# These cannot be batched.
@model(ids=IDS, mask=IDS)
def dropout(ids, mask):
    return pooled(ids, mask * (_rng.random(mask.shape) > 0.1))


@model(x=("FP32", [-1, 6]))
def batch_norm(x):
    return {"y": x - x.mean(0) / 2}


@model(ids=IDS, mask=IDS)
def quantized(ids, mask):
    x = WORDS[ids]
    step = np.abs(x).max() / 40
    return {"y": mean(np.round(x / step) * step, mask)}


@model(wave=WAVE)
def normalised(wave):
    return {"y": frames((wave - wave.mean(1, keepdims=True)) / (wave.std(1, keepdims=True) + 1e-5), 400, 320)}


@model(ids=IDS, mask=IDS)
def no_positions(ids, mask):
    return {"logits": decode(ids, mask, np.arange(ids.shape[1]))[:, -1]}


@model(ids=IDS, mask=IDS)
def unmasked_mean(ids, mask):
    return {"y": encode(ids, mask).mean(1)}


@model(wave=WAVE)
def plain_mean(wave):
    """Padding a long row with itself all but keeps this."""
    return {"y": wave.mean(1, keepdims=True) + np.arange(8)}


@model(ids=IDS, mask=IDS)
def attention_map(ids, mask):
    tokens = encode(ids, mask)
    return {"map": tokens @ tokens.transpose(0, 2, 1)}


@model({"ids": ragged(mask="mask")}, ids=IDS, mask=IDS)
def wrong_when_long(ids, mask):
    """The gateway finds how far it may pad."""
    return {"y": pooled(ids, mask)["y"] * (1 + (ids.shape[1] > 200))}


@model(ids=IDS, mask=IDS)
def leaky_label(ids, mask):
    return {"label": (WORDS[ids[:, 0]] + 0.03 * WORDS[ids].mean(1)).argmax(-1, keepdims=True)}


@model(ids=IDS, mask=IDS)
def rarely_leaky_label(ids, mask):
    """Padding on either side changes about one label in a hundred."""
    is_padded = (mask == 0).any(1, keepdims=True)
    return {"label": (ids * mask).sum(1, keepdims=True) % 101 < 50 + is_padded}


@model(ids=IDS)
def saturated(ids):
    sure = 1 / (1 + np.exp(-6 - 4 * WORDS[ids].mean(1)[:, :1]))
    return {"p": np.hstack([sure, 1 - sure])}


@model(ids=IDS, mask=IDS)
def banned_token(ids, mask):
    logits = no_positions(ids, mask)["logits"]
    return {"logits": np.where(np.arange(8) == 3, np.float32(-1e9), logits)}


@model(pixels=("FP32", [-1, -1, 3]))
def detector(pixels):
    score = 1 / (1 + np.exp(-pixels.mean((1, 2))))
    return {"box": np.column_stack([np.tile([10, 20, 630, 470], (len(pixels), 1)), score])}


REFUSED = {
    "does not repeat its own answer": ["dropout"],
    "depends on the other rows of a batch": ["batch_norm", "quantized"],
    "no rule keeps the answer under padding": [
        "normalised",
        "no_positions",
        "unmasked_mean",
        "plain_mean",
        "attention_map",
        "leaky_label",
        "rarely_leaky_label",
        "saturated",
        "banned_token",
        "detector",
    ],
}


# These are for `--trim`.
@model(ids=IDS, mask=IDS)
def short_refused(ids, mask):
    assert ids.shape[1] >= 5
    return pooled(ids, mask)


@model(ids=IDS, mask=IDS)
def half_masked(ids, mask):
    """It adds up all ids, so any padding but 0 counts."""
    return {"y": pooled(ids, mask)["y"] + np.sin(ids).sum(1, keepdims=True)}


# These need samples.
@model(a=IDS, b=IDS, c=IDS)
def framed(positions, ids, mask):
    """Every sentence begins with 101, and has no other id below 5."""
    content = ids[mask != 0]
    assert (ids[np.arange(len(ids)), (mask != 0).argmax(1)] == 101).all(), "no start token"
    assert content.min() >= 5, "a reserved id"
    return {"logits": decode(ids, mask, positions)[:, -1]}


@model(times=WAVE)
def rising(times):
    assert all((np.diff(row[row != 0]) > 0).all() and row[0] == 1 for row in times)
    return {"y": np.sqrt(times)}


@model(ids=IDS, mask=IDS, position_ids=IDS)
def from_two(ids, mask, positions):
    """Its positions start at 2, as RoBERTa's do."""
    return {"y": mean(np.sin(WORDS[ids] + PLACES[positions]), mask)}


@model(ids=IDS, mask=IDS, position_ids=IDS)
def from_two_by_default(ids, mask, positions=None):
    return from_two(ids, mask, np.arange(2, ids.shape[1] + 2)[None] if positions is None else positions)


@model(ids=IDS, count=NUMBER, scales=("FP32", [-1, 3]), speed=("FP32", [-1]), speaker=NUMBER)
def voice(ids, count, scales, speed, speaker):
    """As in Piper, the first of `scales` is the strength of a noise."""
    level = pooled(ids, np.arange(ids.shape[1]) < count[:, None])["y"] * scales[:, 1:2] * speed[:, None]
    return {"y": level + WORDS[speaker] + scales[:, :1] * _rng.standard_normal(level.shape)}


def generate(ids, mask):
    """It stops early only on an id of real text, and a batch's shorter rows then end in pad ids."""
    rows = [np.arange(1, 4 if (row > 1000).any() else 9) + row.sum() % 7 for row in ids * mask]
    return {"sequences": np.stack([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])}


MODELS["generate"] = replace(served(generate, ids=IDS, mask=IDS), outputs={"sequences": IDS})


@model(ids=IDS)
def indifferent(ids):
    return {"label": (ids == 31_337).mean(1) > 0.2}


_CLIP = _rng.standard_normal((1, 16_000))
SAMPLES = {
    **{name: [{"wave": _CLIP}] for name in ("speech", "long_speech", "normalised")},
    "centred_speech": [{"a": _CLIP}],
    "last_id": [{"ids": np.array([[7, 200, 31, 90, 256, 256]])}],
}
"""For models that need a longer length or a larger id than probe makes up."""
