from functools import partial

import pytest

from padserve.core.plan import MODES
from tests.support.tensors import pt, torch

AMOUNTS = [[[1, 2], [2, 0]], [[7, 8], [0, 11]], [[-1, 4], [3, -2]], [[-1, -1], [0, 0]], [[0, 0], [0, 0]]]
gradcheck = partial(torch.autograd.gradcheck, nondet_tol=1e-12)


def leaf(device, *shape):
    return torch.randn(*shape, dtype=torch.float64, device=device, requires_grad=True)


@pytest.mark.parametrize("mode", MODES)
def test_pad_with_crops_and_wide_borders(device, mode):
    for amounts in AMOUNTS:
        assert gradcheck(partial(pt.pad, paddings=amounts, mode=mode), leaf(device, 3, 4))
    assert gradcheck(partial(pt.pad, paddings=3, mode=mode), leaf(device, 1, 2))
    assert torch.autograd.gradgradcheck(partial(pt.pad, paddings=[4, -1], mode=mode), leaf(device, 3), nondet_tol=1e-12)


@pytest.mark.parametrize(
    "keywords",
    [
        {"paddings": [3, -2], "dialect": "torch", "mode": "reflect"},
        {"paddings": [-5, 3], "dialect": "torch", "mode": "edge"},
        {"paddings": [[1, -2, 2], [-1, 1, 1]], "dialect": "xla"},
        {"paddings": [[-3, 2], [0, 0]], "channel_values": [1, 2, 3, 4]},
        {"paddings": [[-3, 0], [1, 1]]},
        {"layers": [{"paddings": 2, "mode": "wrap"}, {"paddings": [-1, 3], "mode": "reflect"}, {"paddings": 1}]},
    ],
)
def test_pad_in_other_forms(device, keywords):
    assert gradcheck(partial(pt.pad, **keywords), leaf(device, 3, 4))


@pytest.mark.parametrize("mode", MODES)
def test_collate_and_tiles(device, mode):
    keywords = {"fit": {"shape": [4, 3], "crop": True, "align": "center"}, "mode": mode}
    items = [leaf(device, 1, 2), leaf(device, 6, 3), torch.ones(2, 5, dtype=torch.float64, device=device)]
    assert gradcheck(lambda *items: pt.collate(items, **keywords, mask=True)[0], items)
    assert gradcheck(partial(pt.collate, offsets=[1, 2, 5], mode=mode), leaf(device, 6, 2))
    assert gradcheck(partial(pt.tile, size=2, halo=[1, 0], mode=mode), leaf(device, 3, 3))


def test_the_ways_back(device):
    assert gradcheck(partial(pt.unpad, paddings=[[1, 2]]), leaf(device, 5))
    assert gradcheck(lambda y: tuple(pt.unpad(y, [[[1, 0]], [[0, 2]]])), leaf(device, 2, 3))
    assert gradcheck(lambda y: pt.pack(y, [[1, 1, 0], [0, 1, 0]])[0], leaf(device, 2, 3))
    assert gradcheck(partial(pt.untile, shape=[3, 3], halo=[1, 0]), leaf(device, 4, 4, 2))


def test_out_no_grad_and_in_place(device):
    x, out = leaf(device, 3), torch.empty(5, dtype=torch.float64, device=device)
    pt.pad(x, 1, mode="edge", out=out).sum().backward()
    pt.pad(x, 1).mul_(10).sum().backward()
    assert x.grad.tolist() == [12, 11, 12]
    with torch.no_grad():
        assert not pt.pad(x, 1).requires_grad


def test_function_transforms():
    x, edge = torch.ones(2, 3), partial(pt.pad, paddings=1, mode="edge")
    assert torch.func.grad(lambda x: edge(x).sum())(x[0]).tolist() == [2, 1, 2]
    assert torch.func.grad(lambda y: (y * edge(x[0] * 2)).sum())(torch.ones(5)).tolist() == [2] * 5
    assert torch.func.vmap(edge)(x).shape == (2, 5)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        edge(torch.autograd.forward_ad.make_dual(x, x))


def test_complex_items(device):
    x = torch.randn(3, dtype=torch.complex128, device=device, requires_grad=True)
    assert gradcheck(lambda x: pt.collate([x, x[:1]], mode="edge"), x)


def test_autograd_sees_what_out_overwrites(device):
    x = leaf(device, 5)
    out = pt.pad(torch.ones(3, dtype=x.dtype, device=device), 1, out=x * 2)
    out.sum().backward()
    assert (out.tolist(), x.grad.tolist()) == ([0, 1, 1, 1, 0], [0] * 5)
    with pytest.raises(ValueError, match=r"out must be float64 of shape \(7,\)"):
        pt.pad(x, 1, out=torch.empty(2, 7, dtype=x.dtype, device=device))
