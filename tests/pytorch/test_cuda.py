"""Streams, graphs, threads and large tensors, where there is a GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.tensors import pt, torch

pytestmark = pytest.mark.usefixtures("cuda")


def every_call(x, picture):
    return [
        pt.pad(x, 2, mode="reflect"),
        pt.pad(x.T, layers=[{"paddings": 1, "mode": "wrap"}, {"paddings": 1, "pad_value": 3}]),
        pt.pad(x, [[0, 0], [1, 1]], channel_values=range(len(x)), channel_axis=0),
        *pt.collate([x[:3], x[5:], x[1:2]], mask=True),
        pt.tile(x, 16, halo=1, mode="edge"),
        pt.letterbox([picture, picture[:9]], 32, dtype="float32")[0],
    ]


def inputs():
    return torch.randn(40, 50), torch.randint(0, 256, (30, 70, 3), dtype=torch.uint8)


def assert_same(results, given):
    torch.testing.assert_close([result.cpu() for result in results], every_call(*given), rtol=0, atol=0)


def test_calls_queue_on_the_current_stream_and_never_wait():
    given, there = inputs(), [tensor.cuda() for tensor in inputs()]
    later, stream = [tensor.cuda() for tensor in given], torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda.synchronize()
        every_call(*there)
        torch.cuda._sleep(1 << 30)
        torch._foreach_copy_(there, later)
        results = every_call(*there)
        assert not stream.query()
        assert_same(results, given)


def test_a_cuda_graph_even_at_the_first_call():
    from padserve.backends.cuda.streams import build

    build.cache_clear()
    there, graph = [tensor.cuda() for tensor in inputs()], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = every_call(*there)
    for _ in range(3):
        given = inputs()
        every_call(torch.ones(7, 7, device="cuda"), there[1][:11])
        for target, tensor in zip(there, given, strict=True):
            target.copy_(tensor)
        graph.replay()
        assert_same(results, given)


def test_threads_that_have_no_context_yet():
    given = [inputs() for _ in range(16)]
    there = [[tensor.cuda() for tensor in pair] for pair in given]
    with ThreadPoolExecutor(4) as pool:
        for results, pair in zip(pool.map(lambda pair: every_call(*pair), there), given, strict=True):
            assert_same(results, pair)


def test_pinned_tensors():
    given = inputs()
    assert_same(every_call(*(tensor.pin_memory() for tensor in given)), given)


def test_past_2_to_the_32_elements():
    if torch.cuda.mem_get_info()[0] < 30 << 30:
        pytest.skip("needs 30 GiB on the device")
    x = torch.randint(0, 256, (66_000, 65_521), dtype=torch.uint8, device="cuda")
    assert x.numel() > 1 << 32
    y = pt.pad(x, [[2, 3], [5, 4]], mode="reflect")
    assert torch.equal(y[2:-3, 5:-4], x)
    assert torch.equal(y[2:-3, :5], x[:, 1:6].flip(1))
    assert torch.equal(y[-3:], y[-7:-4].flip(0))
    y = pt.pad(x.view(-1), 3, pad_value=9)
    assert torch.equal(y[3:-3], x.view(-1))
    assert y[:3].tolist() + y[-3:].tolist() == [9] * 6
    for items in ([x[:7], x], [x[:7], x[:30_000], x[-33_000:]]):  # A slot past 2^32, and then only the batch.
        y = pt.collate(items, pad_value=9)
        assert torch.equal(y[-1], items[-1])
        assert y[0, 7:].min() == y[0, 7:].max() == 9
    y = pt.letterbox(x.view(660, 100, 65_521, 1), [100, 65_521])[0]
    assert torch.equal(y.view_as(x), x)
