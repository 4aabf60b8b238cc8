import numpy as np
import pytest

import padserve

SIZES = [
    ([2, 6], {"min_shape": [4, 4]}, [4, 6]),
    ([2, 6], {"square": True}, [6, 6]),
    ([2, 6], {"shape": [9, None], "square": True, "multiple": [4, 5], "max_shape": [11, None]}, [11, 10]),
    ([2, 6], {"min_shape": [7, -1], "square": True}, [7, 7]),
    ([0, 33, 34], {"multiple": [32] * 3, "remainder": [1] * 3}, [1, 33, 65]),
    ([3, 5], {"multiple": [8, None], "remainder": [7, None]}, [7, 5]),
    ([9], {"buckets": [64, 8, 16]}, [16]),
    ([16], {"buckets": np.array([64, 8, 16])}, [16]),
    ([70], {"buckets": [64, 8], "crop": True}, [64]),
    ([3], {"buckets": [8, 64], "min_shape": 9, "max_shape": 40}, [40]),
]


@pytest.mark.parametrize(("shape", "fit", "expected"), SIZES)
def test_sizes_on_every_door(server, shape, fit, expected):
    x = np.ones(shape, np.uint8)
    assert padserve.plan(shape, "uint8", fit=fit)["tensor"]["shape"] == expected
    assert list(padserve.collate([x], fit=fit).shape[1:]) == expected
    with padserve.Client(server.url) as client:
        assert list(client.pad(x, fit=fit).shape) == expected
        assert client.plan(shape, "uint8", fit=fit) == padserve.plan(shape, "uint8", fit=fit)
    query = {f"fit_{key}": ",".join(map(str, np.ravel(value))) for key, value in fit.items()}
    reply = server.http.post("/v1/pad/raw", params={"dtype": "uint8", "shape": shape, **query}, content=x.tobytes())
    assert reply.headers["padserve-shape"] == ",".join(map(str, expected))


def test_one_number_for_axes():
    assert padserve.pad(np.ones((2, 3, 9)), fit={"buckets": [4, 16]}, axes=1).shape == (2, 4, 9)


@pytest.mark.parametrize(
    ("shape", "fit", "field", "words"),
    [
        ([3], {"buckets": []}, "fit.buckets", "0 lengths"),
        ([3], {"buckets": [-4]}, "fit.buckets", "-4"),
        ([3], {"buckets": [4], "multiple": 2}, "fit.buckets", "not both"),
        ([3, 3], {"buckets": [4, 8]}, "fit.buckets", "2 axes: give axes"),
        ([9], {"buckets": [4, 8]}, "fit", "length 9, past its target of 8"),
        ([3], {"remainder": 1}, "fit.remainder", "needs a multiple"),
        ([3], {"multiple": 4, "remainder": 4}, "fit.remainder", "4 must be less than its multiple, 4"),
        ([3, 3], {"min_shape": 4}, "fit.min_shape", "give axes, or a list"),
        ([3], {"square": 1}, "fit.square", "true or false"),
    ],
)
def test_refusals(shape, fit, field, words):
    with pytest.raises(padserve.InvalidRequest, match=words) as caught:
        padserve.plan(shape, "uint8", fit=fit)
    assert caught.value.field == field
