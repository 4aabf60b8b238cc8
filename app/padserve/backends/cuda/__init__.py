"""The CUDA backend, for tensors that are already on a device. It knows their addresses, and no array library."""

from padserve.backends.cuda.letterboxes import Pictures, letterbox
from padserve.backends.cuda.pads import CudaKernel, pad_batch, prepare
from padserve.backends.cuda.streams import Stream

__all__ = ["CudaKernel", "Pictures", "Stream", "letterbox", "pad_batch", "prepare"]
