"""`pad` in a recorded graph. On the CPU it stops short of Inductor, whose C++ compiler would take a minute."""

import math

import pytest

from padserve import InvalidRequest
from tests.pytorch.test_pad import KEYWORDS
from tests.support.tensors import pt, torch


@pytest.fixture
def compiled(device):
    torch.compiler.reset()
    backend = "aot_eager" if device == "cpu" else "inductor"
    return lambda function, **options: torch.compile(function, backend=backend, **{"fullgraph": True} | options)


@pytest.mark.parametrize("keywords", KEYWORDS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_padserves_own_keywords(device, compiled, keywords, dynamic):
    def function(x):
        y, paddings = pt.pad(x + 1, **keywords, return_paddings=True)
        return y * 2, paddings

    x = torch.randint(0, 99, (4, 3, 5), dtype=torch.uint8, device=device)
    torch.testing.assert_close(compiled(function, dynamic=dynamic)(x), function(x))


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_one_graph_serves_every_length_with_its_gradient(device, compiled, mode):
    def function(x):
        y = pt.pad(x.sin(), fit={"multiple": 8}, axes=-1, mode=mode)
        return pt.pad(y, [[1, x.shape[1] // 2], [-1, 0]], mode=mode, dtype=torch.float32).cos()

    run = compiled(function, dynamic=True)
    for length in (5, 9, 16, 27):
        x = torch.randn(3, length, device=device, requires_grad=True)
        with torch.compiler.set_stance("default" if length == 5 else "fail_on_recompile"):
            results = run(x), function(x)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(result.sum(), x) for result in results))


def test_a_changed_keyword_is_noticed(device, compiled):
    run = compiled(lambda x, amount, value, out: pt.pad(x, [amount, 0], pad_value=value, out=out))
    for amount, value in ((1, 0.5), (2, 1.5), (3, 2.5), (3, -math.inf), (3, 7)):
        out = torch.ones(amount + 2, device=device)
        run(torch.ones(2, device=device), amount, value, out)
        assert out.tolist() == [value] * amount + [1, 1]


def test_the_other_calls_break_the_graph(device, compiled):
    def function(x):
        batch, paddings = pt.collate([x + 1, x[:2]], return_paddings=True)
        return pt.untile(pt.tile(pt.unpad(batch * 2, paddings)[0], 2), 5)

    x = torch.randn(5, device=device)
    assert torch.equal(compiled(function, fullgraph=False)(x), function(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_other_recorders_see_the_operator():
    class Model(torch.nn.Module):
        def forward(self, x):
            return pt.pad(x, 1, mode="edge")

    example, model = torch.zeros(2), Model()
    make_fx = torch.fx.experimental.proxy_tensor.make_fx
    for run in (
        torch.export.export(model, (example,)).module(),
        torch.jit.trace(model, example),
        make_fx(model)(example),
    ):
        assert run(torch.tensor([1.0, 2.0])).tolist() == [1, 1, 2, 2]
    with pytest.raises(ValueError, match="can record only pad"):
        torch.jit.trace(lambda x: pt.collate([x]), example)
    with pytest.raises(ValueError, match="can record only pad"):
        torch.jit.trace(lambda x: pt.letterbox(x, 4)[0], torch.zeros(2, 2, dtype=torch.uint8))


def test_the_operator_keeps_torchs_rules(device):
    x = torch.randn(3, 4, device=device, requires_grad=True)
    for mode in ("constant", "wrap"):
        torch.library.opcheck(torch.ops.padserve.pad.default, (x, f"{{'paddings':1,'mode':'{mode}'}}", [0, 2]))


def test_the_paddings_of_a_compiled_pad_remember_their_lengths():
    def pad(x):
        return pt.pad(x, fit={"multiple": 8}, return_paddings=True)

    compiled = torch.compile(pad, fullgraph=True, dynamic=True, backend="eager")
    for length in (5, 11):
        padded, paddings = compiled(torch.ones(length))
        assert len(pt.unpad(padded, paddings)) == length
        with pytest.raises(InvalidRequest, match="scale"):
            pt.unpad(padded.repeat(2), paddings)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_may_return_paddings(strict):
    class Padder(torch.nn.Module):
        def forward(self, x):
            return pt.pad(x, fit={"multiple": 8}, return_paddings=True)

    assert torch.export.export(Padder(), (torch.ones(5),), strict=strict).module()(torch.ones(5))[1] == [[0, 3]]
