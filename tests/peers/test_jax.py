import random

import numpy as np
import pytest

import padserve
from tests.support.needs import need_module

pytestmark = pytest.mark.peers


def test_xla():
    lax, generator, equal = need_module("jax").lax, random.Random(0), 0
    for _ in range(300):
        shape = [generator.randint(0, 5) for _ in range(generator.randint(1, 3))]
        amounts = [[generator.randint(-3, 4), generator.randint(-3, 4), generator.randint(0, 3)] for _ in shape]
        x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        try:
            expected = lax.pad(x, np.int32(-7), list(map(tuple, amounts)))
        except ValueError:
            with pytest.raises(padserve.InvalidRequest):
                padserve.pad(x, amounts, dialect="xla", pad_value=-7)
        else:
            np.testing.assert_array_equal(padserve.pad(x, amounts, dialect="xla", pad_value=-7), expected, strict=True)
            equal += 1
    assert 150 < equal < 290
