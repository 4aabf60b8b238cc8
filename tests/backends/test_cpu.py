import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padserve import _native
from padserve.backends.cpu import CpuBackend
from padserve.backends.reference import ReferenceBackend
from padserve.backends.selftest import self_test
from padserve.core.plan import MODES, Axis
from padserve.errors import BackendFailed
from tests.kernels.cases import in_order, kinds, permuted, small_planes, sweep
from tests.support.plans import check_plan, expected_output, make_plan, padded, plans, random_input

BACKENDS = [*(CpuBackend(1, name) for name in _native.instruction_sets()), ReferenceBackend()]
each_backend = pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.device)
LARGE = make_plan(4, "reflect", padded(7), padded(300, 3, 3), padded(700, 3, 3))


@each_backend
@settings(max_examples=400)
@given(plan=plans(), misalign=st.integers(0, 33))
def test_equals_numpy_pad(backend, plan, misalign):
    check_plan(backend, plan, misalign)


@each_backend
def test_lengths_around_the_vector_width_and_every_kind_of_plan(backend):
    for index, plan in enumerate([*sweep(), *kinds(), *small_planes()]):
        check_plan(backend, plan, index % 35)


def check_permuted(backends, plan, order):
    source = in_order(random_input(plan), order)
    expected = expected_output(plan, source).tobytes()
    for backend in backends:
        out = bytearray(plan.output_bytes)
        backend.prepare([plan])(source, memoryview(out))
        assert out == expected, (backend.device, plan, order)


def test_transposed_and_permuted_inputs():
    for plan, order in permuted():
        check_permuted(BACKENDS, plan, order)


@pytest.mark.parametrize("mode", MODES)
def test_threads_share_a_transposed_matrix(mode):
    check_permuted([CpuBackend(3)], make_plan(4, mode, padded(900, 2, 70), padded(1100, 3, 1)), (1, 0))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("threads", [1, 3])
def test_an_output_large_enough_to_stream(mode, threads):
    check_plan(CpuBackend(threads), make_plan(4, mode, padded(9), padded(1000, 3, 2), padded(1001, 1, 3)), 5)


def test_callers_share_the_threads():
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda shift: check_plan(CpuBackend(3), LARGE, shift), range(12)))


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_threads_work_in_a_forked_child():
    check_plan(CpuBackend(2), LARGE)
    child = multiprocessing.get_context("fork").Process(target=check_plan, args=(CpuBackend(2), LARGE))
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    "axis", [Axis(4, 2, 3, 0, 3), Axis(4, -1, 2, 0, 2), Axis(4, 0, 0, 1, 2), Axis(4, 0, 4, 0, 2**62)]
)
def test_the_binding_refuses_a_plan_that_would_leave_its_buffers(axis):
    with pytest.raises(ValueError, match="axes"):
        CpuBackend().prepare([make_plan(4, "edge", axis)])


@pytest.mark.parametrize(("source", "out"), [(15, 24), (16, 23), (16, 25)])
def test_the_binding_refuses_buffers_of_the_wrong_size(source, out):
    with pytest.raises(ValueError, match="does not match"):
        CpuBackend().prepare([make_plan(4, "edge", padded(4, 1, 1))])(bytes(source), np.empty(out, np.uint8))


def test_the_self_test_catches_a_backend_that_is_wrong_in_one_mode():
    class Confused(ReferenceBackend):
        def prepare(self, plans, specialise=False):
            return super().prepare([plan._replace(mode=plan.mode.replace("symmetric", "reflect")) for plan in plans])

    with pytest.raises(BackendFailed, match="symmetric"):
        self_test(Confused())
