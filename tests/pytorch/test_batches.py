"""Collate, pack, tiles and letterbox give what padserve's own do."""

import random
from functools import partial

import numpy as np
import pytest

import padserve
from padserve.core.dtypes import DTYPES
from padserve.core.plan import MODES
from tests.support.letterboxes import draw_letterboxes, noise
from tests.support.tensors import assert_holds, pt, random_array, tensor_of, torch


@pytest.mark.parametrize("side", ["right", "left"])
def test_values_equal_pad_sequence(device, side):
    between = random.Random(side).randint
    for _ in range(50):
        inner = [between(1, 5) for _ in range(between(0, 2))]
        items = [torch.randn(between(0, 40), *inner, device=device) for _ in range(between(1, 9))]
        result = pt.collate(items, pad_value=-1, fit={"align": "start" if side == "right" else "end"})
        assert torch.equal(result, torch.nn.utils.rnn.pad_sequence(items, True, -1, side))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_there_and_back(device, dtype):
    arrays = [random_array((3, length), dtype, length) for length in (4, 0, 7)]
    items = [tensor_of(array, device).T for array in arrays]
    batch, mask, paddings = pt.collate(items, axes=0, mask=getattr(torch, dtype), return_paddings=True)
    expected = padserve.collate([array.T for array in arrays], axes=0, mask=dtype, return_paddings=True)
    assert_holds(batch, expected[0], device)
    assert_holds(mask, expected[1], device)
    assert paddings == expected[2]
    values, offsets = pt.pack(batch, mask)
    assert_holds(values, np.concatenate(arrays, axis=1).T, device)
    assert_holds(offsets, np.array([0, 4, 4, 11], np.int32), device)
    assert_holds(pt.collate(values, offsets=offsets), expected[0], device)
    assert_holds(pt.untile(pt.tile(values, 2, halo=1), values.shape, halo=1), np.concatenate(arrays, axis=1).T, device)
    assert [item.shape for item in pt.unpad(batch, paddings)] == [item.shape for item in items]


@pytest.mark.parametrize("mode", MODES)
def test_items_ragged_on_two_axes_and_tiles(device, mode):
    arrays = [random_array((3, *shape), "float16") for shape in ((5, 9), (12, 2), (1, 14))]
    keywords = {"fit": {"max_shape": [10, 11], "crop": True, "align": "center"}, "axes": [1, 2], "mode": mode}
    results = pt.collate([tensor_of(array, device) for array in arrays], **keywords, mask=True)
    for result, expected in zip(results, padserve.collate(arrays, **keywords, mask=True), strict=True):
        assert_holds(result, expected, device)
    for array in (*arrays, arrays[0][:, :0]):
        keywords = {"size": [4, 3], "halo": [2 * bool(array.size), 5], "axes": [1, 2], "mode": mode}
        assert_holds(pt.tile(tensor_of(array, device), **keywords), padserve.tile(array, **keywords), device)


def test_mappings(device):
    ids = [torch.tensor(each, device=device) for each in ([5, 6, 7], [8])]
    items = [{"ids": each, "labels": each.tolist(), "score": 0.5, "n": each[0], "text": "a"} for each in ids]
    batch = pt.collate(items, pad_value={"labels": -100}, mask={"ids": "attention_mask"})
    assert batch.pop("text") == ["a", "a"]
    assert {key: (value.tolist(), value.device.type) for key, value in batch.items()} == {
        "ids": ([[5, 6, 7], [8, 0, 0]], device),
        "labels": ([[5, 6, 7], [8, -100, -100]], "cpu"),
        "score": ([0.5, 0.5], "cpu"),
        "n": ([5, 8], device),
        "attention_mask": ([[1, 1, 1], [1, 0, 0]], device),
    }
    assert batch["attention_mask"].dtype == torch.int64


def test_lists_alone_and_among_tensors(device):
    batch, mask, paddings = pt.collate([[1, 2], [3]], dtype=torch.bfloat16, mask=True, return_paddings=True)
    assert (batch.dtype, batch.tolist(), mask.dtype, paddings[1]) == (
        torch.bfloat16,
        [[1, 2], [3, 0]],
        torch.bool,
        [[0, 1]],
    )
    assert pt.collate([[], torch.ones(1, 2, device=device)]).tolist() == [[[0, 0]], [[1, 1]]]
    assert pt.collate([[2, 3], torch.ones(1, dtype=torch.int8)]).dtype == torch.int8


def test_out_may_hold_the_items(device):
    for out in (torch.arange(60_000, device=device).view(2, -1), torch.arange(60_000, device=device).view(-1, 2).T):
        items = [out[1], out[0, :7]]
        expected = torch.nn.utils.rnn.pad_sequence(items, True)
        assert torch.equal(pt.collate(items, out=torch.ones_like(out)), expected)
        assert pt.collate(items, out=out) is out
        assert torch.equal(out, expected)


def test_refusals(device):
    x = torch.ones(3, device=device)
    for items, message in (
        ([], "empty"),
        ([x, x.int()], "tensor 1 has dtype int32"),
        ([x, x[None]], "another rank"),
        ([x, x.to_sparse()], "tensors.1 must be a dense"),
        ([x, x.to("meta")], "tensors.1 .*meta"),
        ([x.to("meta"), x], "tensors.0 .*meta"),
        *[([x, x.cpu()], "is on cpu"), ([x.cpu(), x], "is on cuda")] * (device == "cuda"),
    ):
        with pytest.raises(padserve.InvalidRequest, match=message):
            pt.collate(items)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_collate_fn(start):
    data = [{"input_ids": list(range(1, n + 1)), "audio": torch.full((n * 200_000,), float(n))} for n in (1, 3, 2, 2)]
    collate = partial(pt.collate, mask={"input_ids": "attention_mask"}, threads=2)
    expected = [collate(data[:2]), collate(data[2:])]  # So the parent has started its threads before a fork.
    loader = torch.utils.data.DataLoader(data, 2, collate_fn=collate, num_workers=1, multiprocessing_context=start)
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
    assert expected[0]["attention_mask"].tolist() == [[1, 0, 0], [1, 1, 1]]


def test_letterboxes(device):
    for pixels, fields in draw_letterboxes(60, seed=5):
        result, placed = pt.letterbox(tensor_of(pixels.T, device).permute(*range(pixels.ndim)[::-1]), **fields)
        expected, expected_place = padserve.letterbox(pixels, **fields, backend="reference")
        assert_holds(result, expected, device)
        assert placed == expected_place


def test_batches_of_pictures(device):
    stack, mixed = noise(5, 13, 17, 3), [noise(40, 9, 3), noise(40, 9, 3, seed=1), noise(1, 1, 3)]
    fields = {"size": [20, 33], "pad_value": 114, "layout": "chw", "dtype": torch.bfloat16}
    for given, there in ((stack[::2], tensor_of(stack, device)[::2]), (mixed, [tensor_of(p, device) for p in mixed])):
        expected, placed = padserve.letterbox(given, **fields)
        for out in (None, torch.ones(3, 3, 20, 33, dtype=torch.bfloat16, device=device)):
            result, placed_there = pt.letterbox(there, **fields, out=out)
            assert_holds(result, expected, device)
            assert placed_there == placed
            assert out is None or result is out
    picture = tensor_of(noise(300, 300, 3), device)
    expected = picture.flip(2)
    assert torch.equal(pt.letterbox(picture, 300, reverse_channels=True, out=picture)[0], expected)
    with pytest.raises(padserve.InvalidRequest, match="must be uint8"):
        pt.letterbox(picture.float(), 8)
    assert_holds(pt.letterbox(mixed[0], 8)[0], padserve.letterbox(mixed[0], 8)[0], "cpu")


def test_tuples_of_one_shape_are_collated_as_by_default(device):
    samples = [(torch.rand(3, 4, device=device), torch.tensor([n]), n, 0.5, True, {"x": n}) for n in range(3)]
    expected = tuple(torch.utils.data.default_collate(samples))
    torch.testing.assert_close(pt.collate(samples), expected, rtol=0, atol=0)


def test_gradients_flow_through_concat(device):
    patches = [torch.ones(count, 2, device=device, requires_grad=True) for count in (1, 2)]
    joined = pt.collate([{"x": each} for each in patches], concat=["x"])["x"]
    (joined * torch.arange(3, device=device)[:, None]).sum().backward()
    assert [each.grad[:, 0].tolist() for each in patches] == [[0], [1, 2]]
    assert pt.collate([([1],), ([2, 3],)], concat=0)[0].equal(torch.tensor([1, 2, 3]))


def collate_and_say_where(samples):
    batch = pt.collate(samples, tuples=True, mask={0: True})
    return batch, [each.is_shared() for each in batch]


def test_a_worker_writes_straight_into_shared_memory():
    samples = [(torch.arange(n), np.ones(n, np.float32), n, []) for n in (1, 3)]
    [(batch, shared)] = torch.utils.data.DataLoader(samples, 2, collate_fn=collate_and_say_where, num_workers=1)
    expected, shared_here = collate_and_say_where(samples)
    torch.testing.assert_close(batch, expected, rtol=0, atol=0)
    assert (shared, shared_here) == ([True, True, True, False, True], [False] * 5)


def test_pack_takes_views_that_torch_has_not_worked_out(device):
    x, mask = torch.tensor([[1 + 2j, 3j], [4j, 5]], device=device), torch.tensor([[1, 1], [1, 0]], device=device)
    assert pt.pack(x.conj(), (mask * 1j).conj())[0].tolist() == [1 - 2j, -3j, -4j]
    assert pt.pack(x.conj().imag, mask)[0].tolist() == [-2, -3, -4]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_nested_tensor_is_a_list_of_items(device, layout):
    nested = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 3)], layout=layout, device=device)
    assert torch.equal(pt.collate(nested), nested.to_padded_tensor(0, (2, 2, 3)))
    dense = torch.ones(2, 2, device=device)
    for call in (
        lambda: pt.pad(nested, 1),
        lambda: pt.pad(dense, 1, out=nested),
        lambda: pt.collate([nested]),
        lambda: pt.collate(nested, offsets=[0, 1]),
        lambda: pt.pack(nested, dense),
        lambda: pt.pack(dense, nested),
        lambda: pt.unpad(nested, [[0, 1]]),
        lambda: pt.tile(nested, 2),
        lambda: pt.untile(nested, [2, 3]),
        lambda: pt.letterbox(nested, 2),
    ):
        with pytest.raises(padserve.InvalidRequest, match="nested tensor"):
            call()
