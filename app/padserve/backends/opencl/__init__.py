"""The OpenCL backend. Importing it loads pyopencl."""

from padserve.backends.opencl.arrays import DeviceKernel, prepare_on_device
from padserve.backends.opencl.backend import OpenCLBackend
from padserve.backends.opencl.devices import find_devices

__all__ = ["DeviceKernel", "OpenCLBackend", "find_devices", "prepare_on_device"]
