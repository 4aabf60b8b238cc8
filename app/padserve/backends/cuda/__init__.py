"""The CUDA backend, for tensors that are already on a device. It knows their addresses, and no array library."""

from padserve.backends.cuda.letterbox_launches import Pictures, letterbox
from padserve.backends.cuda.pad_launches import CudaKernel, pad_batch, prepare
from padserve.backends.cuda.streams import Stream

__all__ = ["CudaKernel", "Pictures", "Stream", "letterbox", "pad_batch", "prepare"]
