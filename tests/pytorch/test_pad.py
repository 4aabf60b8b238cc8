import inspect
import random
import subprocess
import sys

import numpy as np
import pytest

import padserve
from padserve.core.dtypes import DTYPES
from tests.support.tensors import assert_holds, pt, random_array, tensor_of, torch


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_values_equal_torchs_own(device, mode):
    between = random.Random(mode).randint
    for _ in range(100):
        lengths = [between(3, 12) for _ in range(between(1, 3))]
        x = torch.randn(between(1, 3), 2, *lengths, dtype=[torch.float32, torch.float16][between(0, 1)])
        amounts = [between(-(mode != "circular"), length - 2) for length in reversed(lengths) for _ in range(2)]
        value = 1.5 if mode == "constant" else None
        result = pt.pad(x.to(device), amounts, dialect="torch", mode=mode, pad_value=value)
        assert torch.equal(result.cpu(), torch.nn.functional.pad(x, amounts, mode, value))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_strided_or_not(device, dtype):
    array = random_array((6, 6), dtype)
    for view in (lambda x: x, lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[2:], lambda x: x[:0]):
        result = pt.pad(view(tensor_of(array, device)), [[1, 2], [3, -1]], pad_value=1, dtype=getattr(torch, dtype))
        assert_holds(result, padserve.pad(view(array), [[1, 2], [3, -1]], pad_value=1), device)


KEYWORDS = [
    {"fit": {"multiple": 8, "align": "center"}, "axes": [-2, -1], "mode": "symmetric"},
    {"paddings": {0: (1, 2)}, "channel_values": [1, 2, 3], "channel_axis": 1},
    {"paddings": [[0, 0, 0], [1, -1, 2], [0, 1, 1]], "dialect": "xla"},
    {"paddings": 1, "dtype": "qasymm8", "quantization": {"scale": 0.5, "zero_point": 3}, "real_pad_value": 2},
    {"layers": [padserve.PadLayer(fit={"shape": [5, 6, 7]}, mode="wrap"), {"paddings": [1, -1], "pad_value": 9}]},
    {"paddings": [[-4, 0], [0, 0], [1, 1]]},
]


@pytest.mark.parametrize("keywords", KEYWORDS)
def test_padserves_own_keywords(device, keywords):
    array = random_array((4, 3, 5), "uint8")
    result, paddings = pt.pad(tensor_of(array, device), **keywords, return_paddings=True)
    expected, expected_paddings = padserve.pad(array, **keywords, return_paddings=True)
    assert_holds(result, expected, device)
    assert paddings == expected_paddings
    on_meta, paddings = pt.pad(tensor_of(array, "meta"), **keywords, return_paddings=True)
    assert (on_meta.shape, paddings) == (expected.shape, expected_paddings)


@pytest.mark.parametrize("name", pt.__all__)
def test_the_signatures_are_padserves_own(name):
    ours, theirs = (inspect.signature(getattr(owner, name)).parameters.values() for owner in (pt, padserve))
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]


def test_tensors_that_torch_has_yet_to_work_out(device):
    x = torch.randn(3, 4, dtype=torch.complex64, device=device)
    for lazy in (x.conj(), x.conj().imag, x[:1].expand(3, 4), torch.nn.Parameter(x)):
        assert torch.equal(pt.pad(lazy, 1), torch.nn.functional.pad(lazy, [1] * 4))
        assert torch.equal(pt.collate([lazy.clone(), lazy]), torch.stack([lazy, lazy]))


def test_an_out_that_torch_would_conjugate(device):
    x = torch.randn(3, dtype=torch.complex64, device=device)
    assert torch.equal(pt.pad(x, 0, out=torch.empty_like(x).conj()), x)


def test_lists_and_arrays_become_cpu_tensors():
    assert_holds(pt.pad([1, 2], 1, dtype=torch.int16), np.array([0, 1, 2, 0], np.int16), "cpu")
    assert pt.pad([1.5], 1, dtype=torch.bfloat16).tolist() == [0, 1.5, 0]
    assert pt.pad(np.broadcast_to(np.arange(3)[::-1], 3), 1).tolist() == [0, 2, 1, 0, 0]
    assert pt.pad(torch.tensor(3), []).tolist() == 3
    assert pt.unpad([0, 1, 0], [[1, 1]]).tolist() == [1]


def test_the_input_stays_resizable():
    x = torch.ones(3)
    pt.pad(x, 1), pt.collate([x])
    assert len(x.resize_(99)) == 99


def test_out(device):
    x, line = torch.randn(3, 4, device=device), torch.arange(100_000, device=device)
    for out in (torch.ones(5, 6, device=device), torch.ones(6, 5, device=device).T):
        version = out._version
        assert pt.pad(x, 1, out=out) is out
        assert torch.equal(out, torch.nn.functional.pad(x, [1] * 4))
        assert out._version > version
    expected = torch.nn.functional.pad(line[:60_000], [40_000, 0])
    assert torch.equal(pt.pad(line[:60_000], [[40_000, 0]], out=line), expected)
    with torch.inference_mode():
        assert pt.pad(x, 1, out=torch.ones(5, 6, device=device))[0, 0] == 0


def test_unpad_gives_a_view(device):
    x = torch.randn(3, 5, device=device)
    y, paddings = pt.pad(x, fit={"multiple": [4, 4], "align": "end"}, return_paddings=True)
    for given in (paddings, torch.tensor(paddings, device=device)):
        assert torch.equal(pt.unpad(y, given), x)
        assert pt.unpad(y, given)._base is y


def test_refusals(device):
    x = torch.ones(3, device=device)
    for tensor, keywords, message in (
        (x, {"dtype": torch.int64}, "never converts"),
        (x, {"out": np.ones(5, "f")}, "must be a torch tensor"),
        (x, {"out": torch.ones(4, device=device)}, r"shape \(5,\)"),
        (x, {"out": torch.ones(5, device="meta")}, "on meta"),
        (x, {"backend": "cuda" if device == "cpu" else "cpu"}, "backend cuda"),
        (x, {"value": 1}, "value"),
        (x.to_sparse(), {}, "dense"),
        (torch.empty(3, dtype=torch.float8_e4m3fnuz, device=device), {}, "not supported"),
    ):
        with pytest.raises(padserve.InvalidRequest, match=message):
            pt.pad(tensor, 1, **keywords)


def test_padserve_itself_returns_arrays_or_names_this_module(device):
    assert padserve.pad(torch.ones(2), 1, dtype=torch.float32).tolist() == [0, 1, 1, 0]
    assert padserve.collate([[1]], dtype=torch.int8, mask=torch.int32)[1].dtype == np.int32
    assert padserve.plan([1], torch.bfloat16, 1)["tensor"]["dtype"] == "bfloat16"
    for x in (torch.ones(2, 2, dtype=torch.bfloat16), torch.ones(2, 2, requires_grad=True)):
        for call in (padserve.pad, padserve.tile, padserve.letterbox, lambda x, _: padserve.collate([x])):
            with pytest.raises(padserve.InvalidRequest, match=r"padserve\.torch"):
                call(x.to(device), 1)


def test_the_client_reads_torch_dtypes(server):
    with padserve.Client(server.url) as remote:
        assert remote.pad([1], 1, dtype=torch.int8).dtype == np.int8
        assert remote.collate([[1]], dtype=torch.int8, mask=torch.int32)[1].dtype == np.int32
        assert remote.letterbox(np.zeros((2, 2), np.uint8), 2, dtype=torch.float16)[0].dtype == np.float16


def test_each_import_waits_for_its_first_use():
    script = """
import sys, padserve
padserve.pad([1], 1), padserve.collate([[1]])
assert "torch" not in sys.modules
padserve.torch.pad([1], 1), padserve.torch.collate([[1]])
assert not {"torch._dynamo", "sympy", "padserve.backends.cuda"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
