"""The calls into the driver, against a stand-in that records them."""

import ctypes
import subprocess
from array import array

import pytest

from padserve.errors import BackendFailed, BackendUnavailable
from tests.support.needs import need_module, need_program

driver = need_module("padserve.backends.cuda.driver")

STAND_IN = """
long version = 12010, major = 8, current, failure, seen[6];
static long below;
int cuInit(int flags) { return 0; }
int cuDriverGetVersion(int *out) { *out = version; return 0; }
int cuDeviceGet(int *out, int index) { *out = index; return 0; }
int cuDeviceGetAttribute(int *out, int which, int device) { *out = which == 75 ? major : 2; return 0; }
int cuDevicePrimaryCtxRetain(long *out, int device) { *out = (1L << 40) + device; return 0; }
int cuCtxGetCurrent(long *out) { *out = current; return 0; }
int cuCtxPushCurrent_v2(long context) { below = current, current = context; return 0; }
int cuCtxPopCurrent_v2(long *out) { *out = current, current = below; return 0; }
int cuModuleLoadData(long *out, char *code) { *out = current + code[0]; return 0; }
int cuModuleGetFunction(long *out, long module, char *name) { *out = module; return 0; }
int cuGetErrorName(int status, const char **out) { *out = "CUDA_ERROR_OF_SOME_KIND"; return 0; }
int cuLaunchKernel(long kernel, int x, int y, int z, int wide, int high, int deep, int shared, long stream, long **at) {
    seen[0] = current, seen[1] = kernel, seen[2] = x * wide, seen[3] = y, seen[4] = stream, seen[5] = at[0][0];
    return failure;
}
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    command = [need_program("gcc"), "-xc", "-", "-shared", "-fPIC", "-o", tmp_path / "so"]
    subprocess.run(command, input=STAND_IN.encode(), check=True)
    library = ctypes.CDLL(tmp_path / "so")
    monkeypatch.setattr(driver, "library", lambda: library)
    monkeypatch.setattr(driver, "compile_source", lambda source, architecture: bytes([architecture]))
    return library


def test_a_launch_is_made_in_the_devices_context_and_leaves_the_threads_own(stand_in):
    current, context = ctypes.c_long.in_dll(stand_in, "current"), (1 << 40) + 3
    device = driver.Device(3)
    for current.value in (0, 5, context):
        before = current.value
        device.launch(device.build(""), 1 << 41, 129, 7, array("Q", [0, 99]))
        assert list((ctypes.c_long * 6).in_dll(stand_in, "seen")) == [context, context + 82, 256, 7, 1 << 41, 99]
        assert current.value == before
    ctypes.c_long.in_dll(stand_in, "failure").value = 1
    with pytest.raises(BackendFailed, match="CUDA_ERROR_OF_SOME_KIND"):
        device.launch(1, 0, 1, 1, array("Q", [0, 0]))


@pytest.mark.parametrize(("name", "value", "words"), [("version", 12000, "12.0 and 8.2"), ("major", 6, "12.1 and 6.2")])
def test_an_old_driver_or_gpu_is_refused_by_name(stand_in, name, value, words):
    ctypes.c_long.in_dll(stand_in, name).value = value
    with pytest.raises(BackendUnavailable, match=f"this is {words}"):
        driver.Device(0)


def test_the_attributes_have_nvidias_numbers():
    names = need_module("cuda.bindings.driver").CUdevice_attribute
    assert {name: int(getattr(names, f"CU_DEVICE_ATTRIBUTE_{name}")) for name in driver.ATTRIBUTES} == driver.ATTRIBUTES
