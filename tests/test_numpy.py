import inspect
import random
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import padserve.numpy
from padserve.core.plan import MODES
from tests.kernels.cases import restride
from tests.support.needs import ROOT

DTYPES = ["?", "u1", ">i2", "f2", "i8", "g", "c8", "c16", "M8[s]", "m8[ms]", "S3", "U5", "V7", "i2,f8,S3", "O", "T"]


def test_numpys_own_tests_pass(tmp_path):
    suite = Path(np.__file__).parent / "lib/tests/test_arraypad.py"
    (tmp_path / "pytest.ini").touch()
    options = [
        "-q",
        "--noconftest",
        "-c",
        tmp_path / "pytest.ini",
        "-p",
        "no:cacheprovider",
        "-p",
        "tests.support.as_numpy_pad",
    ]
    done = subprocess.run([sys.executable, "-m", "pytest", suite, *options], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 500
    assert int(re.search(r"(\d+) calls on the kernels", done.stdout)[1]) > 100


def outcome(pad, *arguments, **keywords):
    try:
        with warnings.catch_warnings(action="error"):
            result = pad(*arguments, **keywords)
    except Exception as error:
        return type(error), str(error)
    content = result.tolist() if result.dtype.kind in "OT" or result.dtype.char == "g" else result.tobytes()
    return type(result), result.dtype, result.shape, result.strides, result.flags.owndata, repr(content)


@pytest.mark.parametrize("dtype", DTYPES)
def test_equals_numpy_in_results_order_and_exceptions(dtype):
    generator = random.Random(dtype)
    for _ in range(400):
        shape = [generator.randint(generator.random() > 0.05, 4) for _ in range(generator.choice([0, 1, 1, 2, 2, 3]))]
        numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        x = restride(
            numbers.astype("S7").view(dtype) if dtype == "V7" else numbers.astype(dtype), generator.randrange(8)
        )
        rows = [(generator.randrange(7), generator.randrange(7)) for _ in shape]
        wrong = [
            -1,
            1.0,
            True,
            (1, 2, 3),
            [(1, 2), (3,)],
            [],
            np.uint8(1),
            {5: 1},
            {0: [1, 1]},
            [[[1]]],
            None,
            (1, [2]),
        ]
        right = [
            rows,
            rows,
            np.array(rows, np.int32),
            list(np.array(rows)),
            2,
            (1, 9),
            [[1]] * len(shape),
            {-1: (0, 2)},
        ]
        width, mode = generator.choice(wrong if generator.random() < 0.15 else right), generator.choice(MODES)
        values = [7, 300, -1.5, np.nan, 1j, "x", None, (2, 2), (1, 2), [[3]], 2**70]
        options = [{}, {}, {"reflect_type": generator.choice(["even", "odd"])}]
        keywords = generator.choice(
            options + [{"constant_values": generator.choice(values)}] * (6 if mode == "constant" else 0)
        )
        case = (x, width, mode)
        assert outcome(padserve.numpy.pad, *case, **keywords) == outcome(np.pad, *case, **keywords), (case, keywords)


@pytest.mark.parametrize("dtype", DTYPES[:-2])
@pytest.mark.parametrize("mode", MODES)
def test_plain_bytes_run_on_the_kernels(monkeypatch, dtype, mode):
    monkeypatch.setattr(padserve.numpy, "_numpy_pad", None)
    x = np.zeros((3, 4), dtype, "F")
    result = padserve.numpy.pad(x, 2, mode, **({"constant_values": x[0, 0]} if mode == "constant" else {}))
    assert (result.shape, result.flags.f_contiguous) == ((7, 8), True)


def test_the_signature_and_overrides():
    class Own:
        def __array_function__(self, function, types, arguments, keywords):
            return function

    assert padserve.numpy.pad(Own(), 1) is np.pad
    ours, theirs = (inspect.signature(pad).parameters.values() for pad in (padserve.numpy.pad, np.pad))
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]
