"""A real `padserve serve` process on loopback, and tensors as it takes and gives them."""

import msgpack
import numpy as np

from padserve.core.dtypes import DTYPES
from tools import launcher
from tools.launcher import NO_OPENCL, free_port, wait_until

__all__ = ["MSGPACK", "NO_OPENCL", "Server", "array_of", "free_port", "padded_array", "tensor_of", "wait_until"]
MSGPACK = {"content-type": "application/vnd.msgpack"}


class Server(launcher.Server):
    def post_msgpack(self, path, document):
        return self.http.post(path, content=msgpack.packb(document), headers=MSGPACK)


def tensor_of(array):
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes()}


def array_of(tensor):
    return np.frombuffer(tensor["data"], DTYPES[tensor["dtype"]].numpy).reshape(tensor["shape"])


def padded_array(body):
    return array_of(msgpack.unpackb(body)["tensor"])
