"""The arithmetic that needs no device."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from padserve.backends.gpu.geometry import geometry_of
from padserve.backends.opencl.slabs import cut_slabs
from padserve.core.plan import MODES
from tests.backends.opencl.cases import is_small
from tests.support.plans import expected_output, make_plan, padded, plans


@given(plans(), st.integers(50, 5000))
def test_slabs_fit_and_hold_what_their_output_reads(plan, capacity):
    assume(plan.output_bytes and is_small(plan))
    numbered = np.arange(1, plan.input_bytes // plan.width + 1, dtype="u8").reshape(plan.input_shape)
    elements = expected_output(plan._replace(fill=bytes(8)), numbered).reshape(-1).astype(int) - 1
    sources = (elements[:, None] * plan.width + np.arange(plan.width)).reshape(-1)
    slabs = cut_slabs([geometry_of(plan)], capacity)
    assert [byte for _, out in slabs for byte in out] == list(range(plan.output_bytes))
    for source, out in slabs:
        assert len(source) <= capacity >= len(out)
        read = sources[out.start : out.stop]
        assert all(byte in source for byte in read[read >= 0].tolist())


@given(st.sampled_from(MODES), st.sampled_from([(64, 1080, 1920), (1, 20000, 20000), (1, 1, 400_000_000)]))
def test_a_large_tensor_is_sent_once_in_few_slabs(mode, shape):
    plan = make_plan(4, mode, padded(shape[0]), padded(shape[1], 0, 3 * (shape[1] > 1)), padded(shape[2], 3, 3))
    slabs = cut_slabs([geometry_of(plan)], 8 << 20)
    assert len(slabs) < 2 * plan.output_bytes / (8 << 20)
    assert sum(len(source) for source, _ in slabs) < 1.05 * plan.input_bytes


def test_untouched_axes_are_merged():
    geometry = geometry_of(make_plan(2, "reflect", padded(2), padded(3), padded(9, 1, 1), padded(4), padded(5)))
    assert ([level.size for level in geometry.levels], geometry.cell) == ([6, 11], 40)
