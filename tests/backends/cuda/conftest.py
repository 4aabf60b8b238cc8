"""The backend on a GPU where there is one, and always with its source compiled for the host."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

from padserve.backends.gpu import grids
from tests.support.needs import need_module, need_program


class EmulatedDevice:
    processors = 1

    def __init__(self, folders):
        self._folders, self._compiler = folders, need_program("g++")
        self.launches = 0

    def build(self, source):
        folder = self._folders.mktemp("kernel")
        (folder / "source.cu").write_text(source)
        flags = ["-x", "c++", "-shared", "-fPIC", "-w", "-fno-strict-aliasing", "-nostdlib", "-I", folder]
        subprocess.run(
            [self._compiler, *flags, Path(__file__).with_name("emulator.h"), "-o", folder / "so"], check=True
        )
        return ctypes.CDLL(folder / "so")

    def launch(self, kernel, stream, work_items, count, words):
        assert ctypes.c_ulong.in_dll(kernel, "argument_bytes").value <= min(8 * (len(words) - 1), 32_764)
        assert 0 < count < 65_536
        self.launches += 1
        kernel.launch(-(-work_items // 32), count, words[1:].tobytes())


class Host:
    cases = 40

    def __init__(self):
        self.stream = need_module("padserve.backends.cuda").Stream(0, 0, lambda _, size: self.put(bytes(size)))

    def put(self, data):
        memory = np.frombuffer(bytearray(data), np.uint8)
        return memory, memory.ctypes.data

    def get(self, memory):
        return memory.tobytes()


class Gpu:
    cases = 300

    def __init__(self):
        self._torch = pytest.importorskip("torch")
        if not self._torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
        self.stream = need_module("padserve.torch.adapter").TENSORS.stream(self._torch.empty(1, device="cuda"))

    def put(self, data):
        memory = self._torch.from_numpy(np.frombuffer(bytearray(data), np.uint8)).cuda()
        return memory, memory.data_ptr()

    def get(self, memory):
        return memory.cpu().numpy().tobytes()


@pytest.fixture(scope="session")
def emulated(tmp_path_factory):
    return EmulatedDevice(tmp_path_factory)


@pytest.fixture
def host(emulated, monkeypatch):
    need_module("cuda.bindings")
    for name in ("streams", "pad_launches", "letterbox_launches"):
        monkeypatch.setattr(need_module(f"padserve.backends.cuda.{name}"), "device_at", lambda _: emulated)
    return Host()


@pytest.fixture(params=["emulated", "gpu"])
def place(request, monkeypatch):
    """A work item writes several vectors even in a small tensor."""
    monkeypatch.setattr(grids, "_LEAST_WORK_ITEMS", 0)
    return request.getfixturevalue("host") if request.param == "emulated" else Gpu()
