import math

import ml_dtypes
import numpy as np
import pytest

from padserve.gateway.difference import compare, compare_parameters, failing


@pytest.mark.parametrize(
    ("unpadded", "padded", "expected"),
    [
        (np.array([1.0, -8.0]), np.array([3.0, -8.0]), (2, 2)),
        (np.array([np.nan, np.inf, 4]), np.array([np.nan, np.inf, 5]), (0.25, 1)),
        (np.array([np.nan, 4]), np.array([1.0, 4]), (math.inf, math.inf)),
        (np.array([1.0, 4]), np.array([np.nan, 4]), (math.inf, math.inf)),
        (np.array([np.inf]), np.array([-np.inf]), (math.inf, math.inf)),
        (np.zeros(2), np.array([0, 1e-9]), (math.inf, 1e-9)),
        (np.zeros((0, 2)), np.zeros((0, 2)), (0, 0)),
        (np.array([2, 4], ml_dtypes.bfloat16), np.array([3, 4], ml_dtypes.bfloat16), (0.5, 1)),
        (np.float16([60000]), np.float16([-60000]), (2, 120000)),
        (np.array([2**62, 10**9]), np.array([2**62 + 1, 10**9]), (math.inf, 1)),
        (np.int8([-128]), np.int8([127]), (math.inf, 255)),
        (np.array([True]), np.array([False]), (math.inf, 1)),
        (np.array([b"a"], object), np.array([b"b"], object), (math.inf, math.inf)),
        (np.ones(2), np.ones(3), (math.inf, math.inf)),
        (np.r_[np.ones(100_000), 10], np.r_[2, np.ones(99_999), 10], (1, 1)),
        (np.array([-1e9, 2, 0.25]), np.array([-1e9, 2, 0.75]), (0.5, 0.5)),
        (np.array([640, 0.75]), np.array([640, 0.625]), (0.125, 0.125)),
        (np.array([0.5, 0]), np.array([0.5, 0.125]), (0.25, 0.125)),
        (np.r_[np.zeros(100_000), 0.5], np.r_[0.125, np.zeros(99_999), 0.5], (0.25, 0.125)),
        (np.array([np.inf, 0.5]), np.array([np.inf, 0.25]), (0.5, 0.25)),
        (np.array([np.inf, 4]), np.array([1.0, 4]), (math.inf, math.inf)),
        (np.array([4j]), np.array([3j]), (0.25, 1)),
        (np.zeros(0, int), np.zeros(0, int), (0, 0)),
        (np.ones(2), np.ones(2, np.float32), (math.inf, math.inf)),
    ],
)
def test_the_difference(unpadded, padded, expected):
    assert compare({"y": unpadded}, {"y": padded})["y"][:2] == expected


@pytest.mark.parametrize(
    ("alone", "other", "expected"),
    [
        (np.float32([1, np.nan, -np.inf]), np.float32([1.03125, np.nan, -np.inf]), 0.05),
        (np.array([1.0]), np.array([1.03125]), 0.05),
        (np.array([1], ml_dtypes.bfloat16), np.array([1.03], ml_dtypes.bfloat16), 0.05),
        (np.float32([1, 2]), np.float32([1.03, 2]), 0.02),
        (np.float16([1.001]), np.float16([1.03125]), 0.02),
        (np.array([1 + 1e-12]), np.array([1.03125]), 0.02),
        (np.r_[np.ones(100_000), 0.1], np.r_[1.03125, np.ones(99_999), 0.1], 0.02),
    ],
)
def test_the_tolerance_is_wider_only_where_both_answers_fit_bfloat16(alone, other, expected):
    differences = compare({"y": alone}, {"y": other})
    assert differences["y"].default_tolerance == expected
    assert (failing(differences, None) is None) == (expected == 0.05)
    assert failing(differences, 0.01)
    assert not failing(differences, 0.04)


def test_the_output_that_fails_need_not_be_the_one_that_differs_most():
    alone = {"coarse": np.float32([1]), "fine": np.float32([1])}
    other = {"coarse": np.float32([1.046875]), "fine": np.float32([1.03])}
    assert failing(compare(alone, other), None)[0] == "fine"
    assert failing(compare(alone, other), 0.02)[0] == "coarse"


def test_any_change_to_a_parameter_is_infinite_unless_it_is_ignored():
    alone, other = {"same": 1, "rows": 1, "ms": 3.5, "gone": None}, {"same": 1, "rows": 2, "ms": 4.5, "new": ""}
    differences = compare_parameters(alone, other, ["ms"])
    assert list(differences) == ["parameters.rows", "parameters.gone", "parameters.new"]
    assert {each.relative for each in differences.values()} == {math.inf}
