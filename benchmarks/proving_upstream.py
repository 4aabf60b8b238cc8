"""A small transformer in PyTorch, in a dtype of choice, behind the server of gateway_upstream.py."""

import sys

import numpy as np
import torch
import uvloop
from gateway_models import MOST_TOKENS, Model, Tensors
from gateway_upstream import serve

_WIDTH, _VOCABULARY, _MAX_BATCH_SIZE = 32, 30_000, 32


def transformer(dtype: torch.dtype) -> Model:
    """Two layers, with random weights. Its rounding differs with the shape of the batch, as a large model's does."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    words, places = (torch.randn(count, _WIDTH).to(dtype) for count in (_VOCABULARY, MOST_TOKENS))
    layers = [torch.nn.TransformerEncoderLayer(_WIDTH, 2, 2 * _WIDTH, 0, batch_first=True).to(dtype) for _ in range(2)]

    @torch.inference_mode()
    def run(input_ids: np.ndarray, attention_mask: np.ndarray) -> Tensors:
        ids, is_content = torch.tensor(input_ids), torch.tensor(attention_mask) != 0
        hidden = words[ids] + places[: ids.shape[1]]
        for layer in layers:
            hidden = layer(hidden, src_key_padding_mask=~is_content)
        mean = (hidden * is_content[..., None]).sum(1) / is_content.sum(1, keepdim=True)
        return {"embedding": mean.float().numpy(), "scores": hidden.abs().amax(-1).float().numpy()}

    return run


if __name__ == "__main__":
    uvloop.run(serve(transformer(getattr(torch, sys.argv[1])), int(sys.argv[2]), _MAX_BATCH_SIZE))
