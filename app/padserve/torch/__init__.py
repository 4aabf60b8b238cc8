"""padserve's own calls for PyTorch: tensors go in, and tensors come out on the same device, CPU or CUDA."""

from importlib.util import find_spec

if not find_spec("torch"):
    raise ModuleNotFoundError("padserve.torch needs PyTorch; install the extra padserve[torch]", name="torch")

from padserve.torch.batching import collate, pack
from padserve.torch.letterboxing import letterbox
from padserve.torch.padding import pad, unpad
from padserve.torch.tiles import tile, untile

__all__ = ["collate", "letterbox", "pack", "pad", "tile", "unpad", "untile"]
