import os
import subprocess
import sys
from types import SimpleNamespace

import pyopencl as cl
import pytest

from padserve.backends.opencl import find_devices
from padserve.errors import BackendUnavailable


def platform(name, *devices):
    listed = SimpleNamespace(name=name)
    working = {"driver_version": "1", "available": True, "compiler_available": True, "endian_little": True}
    found = [SimpleNamespace(platform=listed, **working | device) for device in devices]
    listed.get_devices = lambda: found
    return listed


@pytest.fixture
def _three_devices(monkeypatch):
    cpu, gpu = {"name": "pthread", "type": cl.device_type.CPU}, {"name": "RTX 4090 ", "type": cl.device_type.GPU}
    platforms = [platform("PoCL", cpu), platform("PoCL", cpu), platform("NVIDIA CUDA", gpu, gpu)]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)


@pytest.mark.usefixtures("_three_devices")
@pytest.mark.parametrize(
    ("selector", "names"),
    [
        (None, ["RTX 4090 ", "RTX 4090 ", "pthread"]),
        ("2", ["pthread"]),
        ("pocl", ["pthread"]),
        ("rtx", ["RTX 4090 "] * 2),
        ("4090", ["RTX 4090 "] * 2),
    ],
)
def test_selectors(selector, names):
    assert [device.name for device in find_devices(selector)] == names


@pytest.mark.usefixtures("_three_devices")
@pytest.mark.parametrize("selector", ["mali", "4"])
def test_no_match_lists_the_devices(selector):
    with pytest.raises(BackendUnavailable, match=r"0: RTX 4090 \(NVIDIA CUDA\).*2: pthread \(PoCL\)"):
        find_devices(selector)


def test_unusable_devices_are_named_with_the_reason(monkeypatch):
    platforms = [platform("Empty"), platform("FPGA", {"name": "board", "compiler_available": False})]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    with pytest.raises(BackendUnavailable, match="Empty lists no device; board has no compiler"):
        find_devices()


def test_rusticl_is_told_what_it_lacks(monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", lambda: [platform("rusticl")])
    with pytest.raises(BackendUnavailable, match="rusticl lists no device until RUSTICL_ENABLE"):
        find_devices()


def test_no_driver(tmp_path):
    script = "from padserve.backends.opencl import find_devices; find_devices()"
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "PYOPENCL_HOME": str(tmp_path)}
    environment.pop("OCL_ICD_FILENAMES", None)
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "BackendUnavailable: no OpenCL driver is installed" in result.stderr
