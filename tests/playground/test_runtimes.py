"""The playground's warnings against the runtimes that they speak of."""

from ast import literal_eval
from collections import Counter

import numpy as np
import pytest

import padserve
from tests.models import onnx_files, tflite_files
from tests.peers import runtimes

pytestmark = pytest.mark.peers

_COMPARE = """async pad => {
    const { compareDialects } = await import("./static/dialects.js");
    const rows = await compareDialects(() => pad, new AbortController().signal);
    return Object.fromEntries(rows.map(row => [row.dialect, row]));
}"""
_DTYPES = ["float32", "float32", "float64", "uint8", "int16", "uint16", "int64", "uint64"]


def in_onnx(x, amounts, mode):
    kind = {"float32": "float", "float64": "double"}.get(x.dtype.name, x.dtype.name)
    signature = f"({kind}{list(x.shape)} x) => ({kind}[{','.join('?' * x.ndim)}] y)"
    body = onnx_files.ints("pads", *amounts) + f'y = Pad <mode = "{mode}"> (x, pads)'
    return runtimes.onnx_runtime(onnx_files.build(body, signature, opset=19), x)


def in_litert(x, amounts, mode):
    kind, options = ("PAD", {}) if mode == "constant" else ("MIRROR_PAD", {"mode": int(mode == "symmetric")})
    return runtimes.litert(
        tflite_files.build(tflite_files.pad_graph(kind, x.dtype.name, x.shape, amounts, **options)), x
    )


def test_a_row_without_a_warning_gives_the_pages_result_in_its_runtime(visit, server):
    page, random, unwarned = visit(server.url), np.random.default_rng(0), []
    for _ in range(300):
        shape = random.integers(2, 5, random.integers(1, 7)).tolist()
        pairs = random.integers(-1 if random.random() < 0.3 else 0, 4, (len(shape), 2))
        pairs[: random.integers(len(shape))] = 0
        x = random.integers(1, 99, shape).astype(random.choice(_DTYPES))
        mode = str(random.choice(["constant", "edge", "reflect", "symmetric", "wrap"]))
        try:
            expected = padserve.pad(x, pairs, mode=mode)
        except padserve.InvalidRequest:
            continue
        rows = page.evaluate(_COMPARE, {"dtype": x.dtype.name, "shape": shape, "pairs": pairs.tolist(), "mode": mode})
        for dialect, run in {
            "numpy": np.pad,
            "torch": lambda *arguments: runtimes.pytorch(*arguments, None),
            "onnx": in_onnx,
            "tflite": in_litert,
        }.items():
            if not rows[dialect]["warning"]:
                unwarned.append(dialect)
                result = run(x, literal_eval(rows[dialect]["amounts"]), mode)
                assert np.array_equal(result, expected), (dialect, x.dtype, shape, pairs.tolist(), mode)
    assert min(Counter(unwarned).values()) > 30
