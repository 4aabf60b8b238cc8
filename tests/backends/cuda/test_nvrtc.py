"""NVRTC compiles the source that the backend gives it. That needs no GPU."""

import ctypes
import os
import subprocess
import sys
from functools import partial
from importlib import metadata

import pytest

from padserve.backends.gpu.tables import kernel_source
from padserve.errors import BackendFailed, BackendUnavailable
from tests.backends.cuda import test_kernels as kernels
from tests.backends.opencl.cases import KINDS
from tests.support.needs import missing, need_module

need_module("cuda.bindings")
driver = need_module("padserve.backends.cuda.driver")
nvrtc = need_module("padserve.backends.cuda.nvrtc")


def nvrtc_of(major):
    package = {12: "nvidia-cuda-nvrtc-cu12", 13: "nvidia-cuda-nvrtc"}[major]
    try:
        return next(file.locate() for file in metadata.files(package) if file.name == f"libnvrtc.so.{major}")
    except metadata.PackageNotFoundError:
        missing(f"{package} is not installed")


# 12.1 is the oldest, with Volta and Jetson Orin.
@pytest.mark.parametrize(("major", "architecture"), [(12, 70), (12, 87), (13, 75), (13, 90), (13, 120)])
def test_every_file_and_branch_compiles(host, emulated, monkeypatch, major, architecture):
    nvrtc.library()  # Loaded first, so that the other tests keep it.
    monkeypatch.setattr(nvrtc, "library", partial(ctypes.CDLL, nvrtc_of(major)))
    codes, build = [], emulated.build

    def build_both(source):
        codes.append(driver.compile_source(source, architecture))
        return build(source)

    kernels.cuda.streams.build.cache_clear()
    monkeypatch.setattr(emulated, "build", build_both)
    kernels.test_stacks_of_pictures(host, 2, [2, 2])
    kernels.check_chain(host, [KINDS["long mirrored rows"]])
    kernels.check_chain(
        host, [kernels.make_plan(1, "constant", kernels.padded(2, 1), kernels.padded(201), fill=bytes(201))]
    )
    monkeypatch.setattr(kernels.cuda.pad_launches, "NARROW_LIMIT", 0)
    kernels.check_batch(host, kernels.ragged([2, 4]))
    if antialiases := architecture in (70, 120):  # Its builds take seconds.
        kernels.check_letterbox(host, kernels.noise(9, 20, 3), {"size": 4, "antialias": True})
    assert [code[:4] for code in codes] == [b"\x7fELF"] * (7 if antialiases else 5)


def test_a_failure_says_why():
    with pytest.raises(BackendFailed, match=r'does not compile for sm_90: .*"CAPACITY" is undefined'):
        driver.compile_source(kernel_source(["cuda/store.cu"]), 90)
    with pytest.raises(BackendFailed, match=r"sm_11: .*gpu-architecture"):
        driver.compile_source(kernel_source(["cuda/store.cu"], CAPACITY=1), 11)


@pytest.mark.parametrize("major", [12, 13])
def test_the_compiler_that_a_library_has_loaded_is_used(major):
    script = f"""
import ctypes
ctypes.CDLL("{nvrtc_of(major)}")
from padserve.backends.cuda import nvrtc
major, minor = ctypes.c_int(), ctypes.c_int()
nvrtc.library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
print(major.value)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) == major


def test_compiling_leaves_the_locale_alone():
    script = f"""
import ctypes, locale
ctypes.CDLL("{nvrtc_of(12)}")
from padserve.backends.cuda import nvrtc
nvrtc.compile_source("__global__ void nothing() {{}}", 70)
print(locale.getencoding())
"""
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"UTF-8\n"


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    with pytest.raises(BackendUnavailable, match=r"padserve\[cuda\]"):
        nvrtc.library.__wrapped__()
