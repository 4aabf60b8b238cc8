"""The kernel against numpy.pad: general and specialised, mapped and staged."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from padserve.backends.opencl import OpenCLBackend, programs
from padserve.backends.selftest import self_test
from padserve.core.plan import MODES, Axis
from tests.backends.opencl.cases import KINDS, check_chain, draw_chain, is_small
from tests.support.plans import check_plan, make_plan, padded, plans


def test_passes_the_self_test(backend):
    self_test(backend)


@settings(max_examples=300)
@given(plans(), st.integers(0, 17))
def test_general_kernel(backend, plan, misalign):
    assume(is_small(plan))
    check_plan(backend, plan, misalign)


@settings(max_examples=6)
@given(plans().filter(lambda plan: plan.output_bytes > 200 and is_small(plan)), st.sampled_from([0, 4, 8]))
def test_specialised_kernel(mapped, plan, misalign):
    check_plan(mapped, plan, misalign, specialise=True)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_plan_at_every_alignment(mapped, staged, kind):
    check_plan(staged, KINDS[kind])
    for specialise in (False, True):
        for misalign in range(17):
            check_plan(mapped, KINDS[kind], misalign, specialise=specialise)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_lengths_around_the_vector_width(backend, mode, width):
    for length in (*range(1, 36), *range(2040 // width, 2066 // width)):
        check_plan(backend, make_plan(width, mode, padded(3), padded(length, length % 3, 2)), misalign=length % 16 | 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("before", [-(2**62), 2**62])
def test_a_window_far_outside_the_output(mapped, mode, before):
    near = before % 840 + (840 if before > 0 else -1680)  # 840 is a multiple of every period here.
    out, expected = bytearray(40), bytearray(40)
    for shift, target in ((before, out), (near, expected)):
        mapped.prepare([make_plan(1, mode, Axis(5, 0, 5, shift, 40))])(b"abcde", memoryview(target))
    check_plan(mapped, make_plan(1, mode, Axis(5, 0, 5, near, 40)))
    assert out == expected


@settings(max_examples=100)
@given(st.data())
def test_chains(backend, data):
    chain = draw_chain(lambda low, high: data.draw(st.integers(low, high)))
    assume(is_small(*chain))
    check_chain(backend, chain)


def test_the_build_for_64_bit_offsets(device, monkeypatch):
    monkeypatch.setattr(programs, "NARROW_LIMIT", 0)
    wide = OpenCLBackend(device, staged=False)
    self_test(wide)
    for plan in KINDS.values():
        check_plan(wide, plan, 3)
    check_plan(wide, KINDS["long mirrored rows"], specialise=True)
