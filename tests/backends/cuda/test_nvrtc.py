"""NVRTC compiles the source that the backend gives it. That needs no GPU."""

import pytest

from padserve.backends.gpu.tables import kernel_source
from padserve.errors import BackendFailed
from tests.backends.cuda import test_kernels as kernels
from tests.backends.opencl.cases import KINDS
from tests.support.needs import need_module

need_module("cuda.bindings")
driver = need_module("padserve.backends.cuda.driver")


@pytest.mark.parametrize("architecture", [75, 90, 120])
def test_every_file_and_branch_compiles(host, emulated, monkeypatch, architecture):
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
    assert [code[:4] for code in codes] == [b"\x7fELF"] * 5


def test_a_failure_says_why():
    with pytest.raises(BackendFailed, match=r'does not compile for sm_90: .*"CAPACITY" is undefined'):
        driver.compile_source(kernel_source(["cuda/store.cu"]), 90)
    with pytest.raises(BackendFailed, match=r"sm_11: .*gpu-architecture"):
        driver.compile_source(kernel_source(["cuda/store.cu"], CAPACITY=1), 11)
