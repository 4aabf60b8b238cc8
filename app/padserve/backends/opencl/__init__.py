"""The OpenCL backend. Importing it loads pyopencl."""

from padserve.backends.opencl.backend import OpenCLBackend
from padserve.backends.opencl.devices import find_devices

__all__ = ["OpenCLBackend", "find_devices"]
