"""`.npy` files, read in place and never unpickled."""

import io
import math
import warnings

import numpy as np

from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, DType, find_dtype
from padserve.core.memory import Memory
from padserve.errors import InvalidRequest, MalformedBody
from padserve.formats.payloads import Payload

NPY_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 10_000


class NpyPayload(Payload):
    shape: tuple[int, ...]

    def __init__(self, file: memoryview) -> None:
        header = io.BytesIO(file[: 2 * _LONGEST_HEADER])
        try:
            version = np.lib.format.read_magic(header)
            read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
            with warnings.catch_warnings(action="ignore"):
                self.shape, self._is_fortran, self._stored = read(header, _LONGEST_HEADER)
        except Exception:  # the header is a Python literal, whose parser raises many kinds
            raise MalformedBody("the data is not a .npy file: its header cannot be read") from None
        if self._stored.hasobject:
            raise InvalidRequest("the .npy file holds Python objects, which are never unpickled", "dtype")
        if self._stored.kind == "V" and not self._stored.names:
            raise InvalidRequest(
                f"the .npy file holds raw {self._stored.itemsize}-byte elements, which is how NumPy saves bfloat16 and "
                "float8: the format has no name for them. Send the bare bytes with dtype=bfloat16 (or the float8 "
                f"type) and a shape, or save array.view('u{self._stored.itemsize}')",
                "dtype",
            )
        self.dtype = find_dtype(self._stored)
        self._data = file[header.tell() :]
        needed = math.prod(self.shape) * self._stored.itemsize
        if needed != len(self._data) or not all(type(length) is int and 0 <= length < 2**63 for length in self.shape):
            raise MalformedBody(f"the .npy file has {len(self._data)} bytes of data, which do not match its header")
        self.is_in_place = self._stored == self.dtype.numpy

    def count(self, dtype: DType) -> int:
        return math.prod(self.shape)

    def load(self, tensor: Descriptor) -> Memory:
        return self.array()

    def array(self) -> Array:
        stored = np.frombuffer(self._data, self._stored).reshape(self.shape, order="F" if self._is_fortran else "C")
        return stored.astype(self.dtype.numpy, copy=False)


def npy_header(tensor: Descriptor) -> bytes:
    header = io.BytesIO()
    fields = {"descr": tensor.element.numpy.str, "fortran_order": False, "shape": tensor.shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()
