"""The OpenCL backend. Importing it loads pyopencl."""

from padserve.backends.opencl.arrays import DeviceKernel, prepare_on_device
from padserve.backends.opencl.backend import OpenCLBackend
from padserve.backends.opencl.devices import find_devices
from padserve.backends.opencl.letterboxes import letterbox_on_device

__all__ = ["DeviceKernel", "OpenCLBackend", "find_devices", "letterbox_on_device", "prepare_on_device"]
