"""Each dialect against the runtime that it is named after, on seeded random cases."""

import random
from collections import Counter

import numpy as np
import pytest

import padserve
from tests.models import tflite_files
from tests.models.running import sample
from tests.peers import runtimes
from tests.support.needs import need_module

pytestmark = pytest.mark.peers
CASES = 500


def _cases(seed, ranks, crops=True):
    """A tensor, and a pair for each axis: narrow borders, wide ones and crops."""
    rng = random.Random(seed)
    for _ in range(CASES):
        shape = [rng.randint(1, 5) for _ in range(rng.choice(ranks))]
        least, most = rng.choice([0, 0, -1, -6] if crops else [0]), rng.choice([1, 2, 7])
        pairs = [[rng.randint(least, most), rng.randint(least, most)] if rng.random() < 0.7 else [0, 0] for _ in shape]
        yield sample(rng.choice(["float32", "int32", "uint8", "int64"]), shape), pairs


def _ours(tensor, **layer):
    try:
        return padserve.pad(tensor, **layer, backend="reference")
    except padserve.InvalidRequest:
        return None


def _compare(ours, theirs, case):
    assert (ours is None) == (theirs is None), f"only {'padserve' if ours is None else 'the runtime'} refuses {case}"
    if ours is None:
        return "refused"
    np.testing.assert_array_equal(ours, theirs, str(case), strict=True)
    return "equal"


def _is_empty(result):
    """Outside constant mode, ONNX Runtime and PyTorch refuse most empty outputs, which padserve gives."""
    return result is not None and result.size == 0


def _check_spread(outcomes):
    assert outcomes["equal"] > CASES // 5
    assert outcomes["refused"] > CASES // 50


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric"])
def test_tflite(mode):
    outcomes = Counter()
    operator = (
        {"kind": "PADV2", "value": 7}
        if mode == "constant"
        else {"kind": "MIRROR_PAD", "mode": int(mode == "symmetric")}
    )
    for tensor, pairs in _cases(mode, [1, 2, 3, 4]):
        graph = tflite_files.pad_graph(dtype=tensor.dtype.name, shape=tensor.shape, paddings=pairs, **operator)
        ours = _ours(tensor, paddings=pairs, mode=mode, pad_value=7, dialect="tflite")
        outcomes[_compare(ours, runtimes.litert(tflite_files.build(graph), tensor), (tensor.shape, pairs))] += 1
    _check_spread(outcomes)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_onnx(mode):
    need_module("onnx")
    from tests.models.onnx_files import build, ints

    outcomes, rng = Counter(), random.Random(0)
    for tensor, pairs in _cases(mode, [1, 2, 3, 4]):
        axes = [axis - rng.choice([0, tensor.ndim]) for axis in rng.sample(range(tensor.ndim), tensor.ndim)]
        amounts = [pairs[axis][side] for side in (0, 1) for axis in axes]
        kind = tensor.dtype.name.replace("float32", "float")
        body = ints("pads", *amounts) + ints("axes", *axes) + f'y = Pad <mode = "{mode}"> (x, pads, v, axes)'
        data = build(body, f"({kind}[] x) => ({kind}[] y)", 19, f"{kind} v = {{7}}")
        ours = _ours(tensor, paddings=amounts, axes=axes, mode=mode, pad_value=7, dialect="onnx")
        theirs = runtimes.onnx_runtime(data, tensor)
        if not (theirs is None and mode != "constant" and _is_empty(ours)):
            outcomes[_compare(ours, theirs, (tensor.shape, pairs))] += 1
    _check_spread(outcomes)


def _crop_leaves_less_than(needed, lengths, pairs):
    return any(
        min(pair) < 0 and length + min(pair[0], 0) + min(pair[1], 0) < needed(pair)
        for length, pair in zip(lengths, pairs, strict=True)
    )


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_torch(mode):
    outcomes = Counter()
    for item, pairs in _cases(mode, [1, 2, 3]):
        # PyTorch's circular mode copies from its own output here: it refuses, or returns memory that it never wrote.
        if mode == "wrap" and _crop_leaves_less_than(max, item.shape, pairs):
            continue
        tensor, amounts = np.stack([item, item + 1]), [amount for pair in reversed(pairs) for amount in pair]
        ours = _ours(tensor, paddings=amounts, mode=mode, pad_value=7, dialect="torch")
        theirs = runtimes.pytorch(tensor, amounts, mode, 7 if mode == "constant" else None)
        # In constant mode padserve lets a crop exceed its axis in every dialect.
        overcropped = mode == "constant" and _crop_leaves_less_than(lambda _: 0, item.shape, pairs)
        if not (theirs is None and ours is not None and (overcropped or (mode != "constant" and _is_empty(ours)))):
            outcomes[_compare(ours, theirs, (tensor.shape, pairs))] += 1
    _check_spread(outcomes)
