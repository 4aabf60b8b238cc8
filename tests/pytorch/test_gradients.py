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


def constant(x, values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=x.device)


OF_FOUR_NUMBERS = {
    "pad": lambda x: pt.pad(x, 1, mode="reflect"),
    "pad of a constant": lambda x: pt.pad(constant(x, [1.0, 2.0]), 1) * x,
    "collate with a mask": lambda x: torch.mul(*pt.collate([x, x[:2]], mask=True, pad_value=3)),
    "collate of lists": lambda x: pt.collate([[1, 2, 3, 4], [5]]).to(x.device) * x,
    "collate of whole numbers": lambda x: pt.collate([x.long(), x[:1].long()]) * x,
    "collate by offsets": lambda x: pt.collate(x, offsets=constant(x, [0, 1, 4])),
    "collate of tuples": lambda x: torch.mul(*pt.collate([(x,), (x[:1],)], tuples=True, mask={0: True})),
    "pack": lambda x: pt.pack(x.view(2, 2), constant(x, [[1, 1], [1, 0]]))[0],
    "tile": lambda x: pt.tile(x, 2, halo=1, mode="edge"),
    "blend": lambda x: pt.untile(pt.tile(x, 1, halo=1) ** 2, 4, halo=1, blend=True),
    "letterbox": lambda x: pt.letterbox(constant(x, [[9]], torch.uint8), 4)[0] * x,
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("call", OF_FOUR_NUMBERS.values(), ids=OF_FOUR_NUMBERS)
def test_the_transforms_of_torch_func(device, call):
    def loss(x):
        return (call(x) ** 2).sum()

    rows = torch.arange(1.5, 9.5, dtype=torch.float64, device=device).view(2, 4)
    assert torch.autograd.gradcheck(loss, rows[0].clone().requires_grad_(), nondet_tol=1e-9)
    expected = torch.stack([torch.autograd.functional.jacobian(loss, row) for row in rows])
    torch.testing.assert_close(torch.func.grad(loss)(rows[0]), expected[0])
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(loss), 1)(rows.T), expected)


@pytest.mark.parametrize("call", OF_FOUR_NUMBERS.values(), ids=OF_FOUR_NUMBERS)
def test_a_gradient_that_only_an_outer_transform_tracks(call):
    def inner_gradient(x):
        return torch.func.grad(lambda factor: call(x * 1).sum() * factor)(x.new_ones(()))

    x = torch.arange(1.0, 5.0)
    expected = torch.autograd.functional.jacobian(lambda x: call(x).sum(), x)
    torch.testing.assert_close(torch.func.grad(inner_gradient)(x), expected)
