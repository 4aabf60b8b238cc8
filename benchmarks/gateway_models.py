"""The models of gateway_upstream.py. Each gives an `embedding` for a row, and `scores` with one for each token."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

Tensors = dict[str, np.ndarray]
Model = Callable[..., Tensors]
MOST_TOKENS = 512
_MEAN_TOKENS, _SIGMA = 52, 0.8
_WIDTH = 384
_DIRECTION = np.random.default_rng(0).normal(0, 1e-7, 768).astype(np.float32)
_CALL_SECONDS, _ELEMENT_SECONDS = 8e-3, 2e-6


def sentences() -> list[np.ndarray]:
    """Their lengths are log-normal."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(_MEAN_TOKENS) - _SIGMA**2 / 2, _SIGMA, 8192).round().clip(1, MOST_TOKENS).astype(int)
    return [rng.integers(1000, 30_000, (1, length)) for length in lengths]


def instant(input_ids: np.ndarray, attention_mask: np.ndarray) -> Tensors:
    """It counts a padding token unless the mask hides it, so a wrong mask shows."""
    sums = ((input_ids + 1) * attention_mask).sum(axis=1, keepdims=True).astype(np.float32)
    return {"embedding": sums.repeat(_WIDTH, axis=1), "scores": input_ids.astype(np.float32)}


def embedder(input_ids: np.ndarray, attention_mask: np.ndarray) -> Tensors:
    """As instant as that, with one output of 768 numbers that take all their digits to write."""
    sums = ((input_ids + 1) * attention_mask).sum(axis=1, keepdims=True).astype(np.float32)
    return {"embedding": sums * _DIRECTION}


def simulated(input_ids: np.ndarray, attention_mask: np.ndarray, slowness: float = 1) -> Tensors:
    end = time.perf_counter() + slowness * (_CALL_SECONDS + _ELEMENT_SECONDS * input_ids.size)
    outputs = instant(input_ids, attention_mask)
    time.sleep(max(0, end - time.perf_counter()))
    return outputs


def bert(device: str, dtype: str, **sizes: int) -> Model:
    """BERT base unless `sizes` say otherwise, in eager PyTorch. Its weights are random, which changes no timing."""
    import torch
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It makes a plan for each new shape.
    network = BertModel(BertConfig(**sizes), add_pooling_layer=False).to(device, getattr(torch, dtype)).eval()

    @torch.inference_mode()
    def run(input_ids: np.ndarray, attention_mask: np.ndarray) -> Tensors:
        ids, mask = torch.from_numpy(input_ids).to(device), torch.from_numpy(attention_mask).to(device)
        hidden = network(input_ids=ids, attention_mask=mask).last_hidden_state
        return {"embedding": hidden[:, 0].float().cpu().numpy(), "scores": hidden[..., 0].float().cpu().numpy()}

    return run


MODELS: dict[str, Callable[[], Model]] = {
    "instant": lambda: instant,
    "embedder": lambda: embedder,
    "simulated": lambda: simulated,
    "slow": lambda: partial(simulated, slowness=4),
    "bert": partial(bert, "cuda", "float16"),
    "tiny-bert": partial(
        bert, "cpu", "float32", hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
    ),
}
