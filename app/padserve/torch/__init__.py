"""padserve's own calls for PyTorch: tensors go in, and tensors come out on the same device, CPU or CUDA."""

import torch

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"padserve.torch needs PyTorch 2.11 or later, not {torch.__version__}")

from padserve.torch.functional import collate, letterbox, pack, pad, tile, unpad, untile

__all__ = ["collate", "letterbox", "pack", "pad", "tile", "unpad", "untile"]
