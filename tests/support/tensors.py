"""PyTorch for the tests that need it, and comparisons by the byte."""

import numpy as np

from padserve.core.dtypes import DTYPES
from tests.support.needs import need_module

torch = need_module("torch")
pt = need_module("padserve.torch")


def random_array(shape, dtype="float32", seed=0):
    element = DTYPES[dtype].numpy
    data = np.random.default_rng(seed).integers(0, 2 if dtype == "bool" else 100, (*shape, element.itemsize), np.uint8)
    return data.view(element).reshape(shape)


def tensor_of(array, device):
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    tensor.view(-1).view(torch.uint8).numpy()[...] = np.frombuffer(array.tobytes(), np.uint8)
    return tensor.to(device)


def assert_holds(tensor, array, device):
    assert (tensor.device.type, str(tensor.dtype), tensor.shape) == (device, f"torch.{array.dtype}", array.shape)
    assert tensor.is_contiguous()
    is_equal = not array.size or tensor.detach().cpu().view(-1).view(torch.uint8).numpy().tobytes() == array.tobytes()
    assert is_equal
