import math
from fractions import Fraction

import numpy as np
import pytest

from padserve import InvalidRequest
from padserve.core.dtypes import DTYPES, find_dtype
from padserve.core.numbers import store_number, store_numbers
from padserve.core.quantization import Quantization


def stored(value, name):
    one = store_number(value, DTYPES[name], "pad_value")
    assert store_numbers([value], DTYPES[name], "data").tobytes() == one
    return np.frombuffer(one, DTYPES[name].numpy).item()


@pytest.mark.parametrize(
    ("value", "name", "expected"),
    [
        (114.0, "uint8", 114),
        (2**64 - 1, "uint64", 2**64 - 1),
        (-(2**63), "int64", -(2**63)),
        (1, "bool", True),
        (65519, "float16", 65504),
        (448, "float8_e4m3fn", 448),
        (-math.inf, "float8_e5m2", -math.inf),
        (1e-60, "float32", 0),
        (2**60 + 2**36 + 1, "float32", 2**60 + 2**37),  # through a double it would tie, and round down
    ],
)
def test_holds(value, name, expected):
    assert stored(value, name) == expected


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (300, "uint8"),
        (-1, "uint8"),
        (1.5, "int32"),
        (2, "bool"),
        (2**63, "int64"),
        (2.0**63, "int64"),
        (math.nan, "int8"),
        (math.inf, "int8"),
        (1e5, "float16"),
        (65520, "float16"),
        (1e39, "float32"),
        (1e39, "bfloat16"),
        (3.4e38, "bfloat16"),
        (10**400, "float64"),
        (470, "float8_e4m3fn"),
        (math.inf, "float8_e4m3fn"),
        (7e4, "float8_e5m2"),
    ],
)
def test_refuses(value, name):
    with pytest.raises(InvalidRequest, match=name):
        store_number(value, DTYPES[name], "pad_value")
    with pytest.raises(InvalidRequest, match=f"element 2 of data does not fit {name}"):
        store_numbers([0, 1, value, 0], DTYPES[name], "data")


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_hair_either_side_of_each_tie_rounds_to_that_side(name):
    dtype = DTYPES[name]
    width = dtype.numpy.itemsize
    with np.errstate(invalid="ignore"):
        values = np.arange(2 ** (8 * width - 1), dtype=f"u{width}").view(dtype.numpy).astype(np.float64)
    values = values[np.isfinite(values)]
    ties = (values[:-1] + values[1:]) / 2
    for toward, expected in ((0, values[:-1]), (np.inf, values[1:])):
        for sign in (1, -1):
            rounded = store_numbers((sign * np.nextafter(ties, toward)).tolist(), dtype, "data")
            np.testing.assert_array_equal(rounded.astype(np.float64), sign * expected)


@pytest.mark.parametrize("name", [name for name, dtype in DTYPES.items() if dtype.is_float])
def test_minus_zero_and_nan(name):
    assert math.copysign(1, stored(-0.0, name)) == -1
    assert math.isnan(stored(math.nan, name))


def test_a_list_keeps_every_digit_beside_floats_and_text():
    values = store_numbers([2**62 + 1, 2.0, "9223372036854775807"], DTYPES["int64"], "data")
    assert values.tolist() == [2**62 + 1, 2, 2**63 - 1]


@pytest.mark.parametrize(
    ("real", "scale", "zero_point", "expected"),
    [
        (0.35, 0.1, 0, 4),
        (2.5, 1, 0, 3),
        (-2.5, 1, 0, -3),
        (10, 0.5, -7, 13),
        (math.inf, 1, 5, 127),
        (-1e300, 1, 5, -128),
    ],
)
def test_quantize(real, scale, zero_point, expected):
    assert Quantization(scale=scale, zero_point=zero_point).quantize(real, DTYPES["int8"]) == expected


def test_quantize_just_below_a_half():
    real = float(np.nextafter(np.float32(0.5), np.float32(0)))
    assert Fraction(real) < Fraction(1, 2)
    assert Quantization(scale=1).quantize(real, DTYPES["int8"]) == 0


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("FP32", "float32"), ("bf16", "bfloat16"), (" QAsymm8_Signed ", "int8"), ("<f2", "float16"), ("|b1", "bool")],
)
def test_dtype_names(spelling, name):
    assert find_dtype(spelling).name == name


@pytest.mark.parametrize("spelling", [">f4", "<U1", "float", "<V2", "complex32", 4, None])
def test_unknown_dtypes(spelling):
    with pytest.raises(InvalidRequest, match="not supported"):
        find_dtype(spelling)
