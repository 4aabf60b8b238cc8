"""Small models of the kinds that padding can harm, each with files that keep its answers and files that do not."""

import numpy as np

from tests.support.upstream import Model

KERNEL, STRIDE = 5, 4


def encoder(ids, mask):
    vectors = np.sin(ids).astype("f4")
    mean = (vectors * mask).astype("f8").sum(1, keepdims=True) / mask.sum(1, keepdims=True)
    return {"mean": mean.round(6), "tokens": vectors + mean.round(3).astype("f4")}


def decoder(ids, mask, positions):
    """What follows the last token, by all tokens and their places."""
    return {"next": (np.sin(ids + positions) * mask).sum(1) + 9 * np.cos(ids[:, -1] + positions[:, -1])}


def frames(wave):
    return {"frames": np.lib.stride_tricks.sliding_window_view(wave, KERNEL, axis=1)[:, ::STRIDE].sum(-1)}


def normalised(wave):
    return frames(wave - wave.mean(1, keepdims=True))


def with_mask(run):
    return lambda ids, mask=None, **more: run(ids, np.ones_like(ids) if mask is None else mask, **more)


def with_positions(ids, mask=None, positions=None):
    counted = np.arange(ids.shape[1])[None] if positions is None else positions
    return with_mask(decoder)(ids, mask, positions=counted)


MODELS = {
    "encoder": Model(with_mask(encoder)),
    "decoder": Model(with_positions),
    "frames": Model(frames),
    "normalised": Model(normalised),
}
_IDS, _WAVE = "[inputs.ids]\naxes = 1\n", "[inputs.wave]\naxes = 1\n"
_MASK, _LEFT, _POSITIONS = 'mask = "mask"\n', 'fit = { align = "end" }\n', 'positions = "positions"\n'
_TOKENS, _FRAMES = '[outputs.tokens]\nunpad = "ids"\n', '[outputs.frames]\nunpad = "wave"\n'
_FORMULA = f"stride = {STRIDE}\noffset = {STRIDE - KERNEL}\n"
RIGHT = {
    "masked": ("encoder", _IDS + _MASK + _TOKENS),
    "bucketed": ("encoder", _IDS + _MASK + "fit = { buckets = [16, 64] }\n" + _TOKENS),
    "trimmed": ("encoder", _IDS + _MASK + "trim = true\n" + _TOKENS),
    "left": ("decoder", _IDS + _MASK + _LEFT + _POSITIONS),
    "formula": ("frames", _WAVE + _FRAMES + _FORMULA),
}
WRONG_IN_COMPANY = {
    "no mask": ("encoder", _IDS + _TOKENS),
    "no unpad": ("encoder", _IDS + _MASK),
    "right side": ("decoder", _IDS + _MASK + _POSITIONS),
    "no positions": ("decoder", _IDS + _MASK + _LEFT),
    "in proportion": ("frames", _WAVE + _FRAMES),
    "frames from the left": ("frames", _WAVE + _LEFT + _FRAMES + _FORMULA),
    "no right rule": ("normalised", _WAVE + _FRAMES + _FORMULA),
}
WRONG = WRONG_IN_COMPANY | {
    "wrong offset": ("frames", _WAVE + _FRAMES + f"stride = {STRIDE}\n"),
    "one bucket": ("normalised", _WAVE + "fit = { buckets = [96] }\n" + _FRAMES + _FORMULA),
    "one bucket, no unpad": ("encoder", _IDS + _MASK + "fit = { buckets = [64] }\n"),
}


def sample_for(model, length, rows=1):
    rng = np.random.default_rng(length)
    if model in ("encoder", "decoder"):
        return {"ids": rng.integers(1, 1000, (rows, length))}
    return {"wave": rng.uniform(1, 2, (rows, length))}
