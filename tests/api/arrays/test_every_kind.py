"""Every call gives the same values on every kind of array, and gives them where its input was."""

import random

import numpy as np
import pytest

import padserve
from padserve.core.plan import MODES
from tests.support.letterboxes import noise

GRID = np.arange(1, 36, dtype=np.int16).reshape(5, 7)
ROWS = [np.array(row, np.int32) for row in ([5, 6, 7], [8], [], [9, 10])]
BATCH = np.array([[5, 6, 7], [8, 0, 0], [0, 0, 0], [9, 10, 0]], np.int32)
FOR_A_MODEL = {"size": [20, 33], "pad_value": 114, "layout": "chw", "dtype": "float32"}
only_on_devices = pytest.mark.parametrize("kind", ["pyopencl", "emulated", "cupy", "torch-cuda"], indirect=True)
only_on_opencl = pytest.mark.parametrize("kind", ["pyopencl"], indirect=True)


def check(kind, result, expected):
    np.testing.assert_array_equal(kind.get(result), expected, strict=True)


def refused(message):
    return pytest.raises(padserve.InvalidRequest, match=message)


def test_pad_and_unpad(kind):
    padded, paddings = kind.calls.pad(kind.put(GRID), [[1, 2], [0, 0]], mode="reflect", return_paddings=True)
    check(kind, padded, np.pad(GRID, [[1, 2], [0, 0]], "reflect"))
    check(kind, kind.calls.unpad(padded, paddings), GRID)


def test_collate_with_a_mask_and_back(kind):
    batch, mask, paddings = kind.calls.collate(list(map(kind.put, ROWS)), mask=True, return_paddings=True)
    check(kind, batch, BATCH)
    check(kind, mask, BATCH > 0)
    check(kind, kind.calls.unpad(batch, paddings)[3], ROWS[3])


@pytest.mark.parametrize("mode", MODES)
def test_items_ragged_on_two_axes(kind, mode):
    between = random.Random(mode).randint
    for align in ("start", "center", "end"):
        items = [noise(between(1, 12), between(1, 12), 3, seed=seed) for seed in range(between(1, 5))]
        keywords = {"fit": {"shape": [8, 9], "crop": True, "align": align}, "axes": [0, 1], "mode": mode}
        results = kind.calls.collate(list(map(kind.put, items)), **keywords, mask="float16")
        expected = padserve.collate(items, **keywords, mask="float16", backend="reference")
        for pair in zip(results, expected, strict=True):
            check(kind, *pair)


def test_values_and_quantization(kind):
    items = [kind.put(np.ones((length, 2), np.uint8)) for length in (1, 2)]
    assert kind.get(kind.calls.collate(items, channel_values=[3, 4]))[0].tolist() == [[1, 1], [3, 4]]
    batch = kind.calls.collate(items, dtype="qasymm8", quantization={"scale": 1, "zero_point": 9})
    assert kind.get(batch)[0].tolist() == [[1, 1], [9, 9]]
    with refused("zero_point 300 does not fit"):
        kind.calls.collate(items, quantization={"scale": 1, "zero_point": 300}, pad_value=0)


def test_items_that_lie_end_to_end(kind):
    values, offsets = kind.put(np.concatenate([[1, 2], *ROWS], dtype=np.int32)), np.array([2, 5, 6, 6, 8])
    for given in (offsets.tolist(), kind.put(offsets)):
        check(kind, kind.calls.collate(values, offsets=given), BATCH)
    check(kind, kind.calls.collate([values[6:], values[2:5], kind.put(ROWS[1]), values[2:5]]), BATCH[[3, 0, 1, 0]])


def test_empty_lists_and_empty_batches(kind):
    check(kind, kind.calls.collate([[], kind.put(GRID[:1])]), np.stack([0 * GRID[:1], GRID[:1]]))
    batch, mask = kind.calls.collate([kind.put(ROWS[2])] * 2, mask=True)
    check(kind, batch, BATCH[:2, :0])
    check(kind, mask, BATCH[:2, :0] > 0)
    check(kind, kind.calls.collate([kind.put(ROWS[2])], fit={"shape": 2}, pad_value=3), np.full((1, 2), 3, np.int32))
    assert kind.get(kind.calls.tile(kind.put(GRID[:0]), 2)).shape == (0, 2, 2)


@pytest.mark.parametrize("own", [None, bool, np.int32])
def test_mappings(kind, own):
    items = [
        {"ids": kind.put(row), "text": "a"} | ({"seen": kind.put((row > 5).astype(own))} if own else {}) for row in ROWS
    ]
    batch = kind.calls.collate(items, pad_value={"ids": -1}, mask={"ids": "seen"})
    check(kind, batch["ids"], np.where(BATCH, BATCH, -1))
    check(kind, batch["seen"], ((5 if own else 0) < BATCH).astype(np.int64))
    assert batch["text"] == ["a"] * 4


@pytest.mark.parametrize("mode", MODES)
def test_tiles(kind, mode):
    padded = np.pad(GRID, [[1, 2], [2, 4]], mode)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (4, 7))[::2, ::3].reshape(9, 4, 7)
    check(kind, kind.calls.tile(kind.put(GRID), [2, 3], halo=[1, 2], mode=mode), expected)


def test_tuples(kind):
    items = [(kind.put(row), kind.put(row.astype(np.float16)), None) for row in ROWS]
    ids, weights, nothing, mask = kind.calls.collate(items, pad_value={1: 2}, mask={0: True})
    check(kind, ids, BATCH)
    check(kind, weights, np.where(BATCH, BATCH, 2).astype(np.float16))
    check(kind, mask, (BATCH > 0).astype(np.int64))
    assert nothing == [None] * 4


def test_concat(kind):
    joined = kind.calls.collate([{"x": kind.put(row)} for row in ROWS] + [{"x": []}], concat=["x"])["x"]
    check(kind, joined, np.concatenate(ROWS))


def test_origins(kind):
    _, origins = kind.calls.tile(kind.put(GRID), [4, 3], halo=[0, 1], axes=[1, 0], return_origins=True)
    check(kind, origins, np.array([[0, -1], [4, -1], [0, 2], [4, 2]]))
    with refused("axes"):
        kind.calls.tile(kind.put(GRID[:1]), 16)


@pytest.mark.parametrize("kind", ["numpy", "emulated", "cupy", "torch-cpu", "torch-cuda"], indirect=True)
def test_blended_and_shrunk_tiles(kind):
    tiles = kind.put(np.array([[0] * 6, [6] * 6], np.float16))
    check(kind, kind.calls.untile(tiles, 8, halo=1, blend=True), np.array([0, 0, 0, 3, 3, 6, 6, 6], np.float16))
    _, tiling = kind.calls.tile(kind.put(np.zeros(8)), 4, halo=1, return_tiling=True)
    check(kind, kind.calls.untile(tiles, tiling, blend="linear"), np.float16([0, 0, 0, 1.5, 4.5, 6, 6, 6]))
    check(kind, kind.calls.untile(tiles, 9, halo=2, scale=0.5), np.array([0, 0, 0, 0, 6], np.float16))


def test_untile_and_pack(kind):
    tiles, batch = kind.put(padserve.tile(GRID, [2, 3], halo=1)), kind.put(BATCH)
    if not kind.copies_strided:
        with refused("untile takes no pyopencl array"):
            kind.calls.untile(tiles, GRID.shape, halo=1)
        with refused("pack takes no pyopencl array"):
            kind.calls.pack(batch, BATCH)
        return
    check(kind, kind.calls.untile(tiles, GRID.shape, halo=1), GRID)
    for mask in (BATCH > 0, kind.put(BATCH)):
        values, offsets, positions = kind.calls.pack(batch, mask, return_positions=True)
        check(kind, positions, np.concatenate([np.arange(len(row)) for row in ROWS]))
        check(kind, values, np.concatenate(ROWS))
        check(kind, offsets, np.array([0, 3, 4, 4, 6], np.int32))


def test_letterboxes(kind):
    stack, wide = noise(4, 13, 17, 3), noise(13, 34, 3)
    mixed = [stack[0], stack[1], wide[:, ::2], noise(40, 9, 3), stack[2]]
    mixed_there = [*map(kind.put, mixed[:2]), kind.put(wide)[:, ::2], *map(kind.put, mixed[3:])]
    for given, there in (
        (stack[0], kind.put(stack[0])),
        (stack[::2], kind.put(stack)[::2]),
        (stack[:1], kind.put(stack[:1])),
        ([stack[0]], [kind.put(stack[0])]),
        (mixed, mixed_there),
        ([wide, wide[:5]], [kind.put(wide), kind.put(wide[:5])]),
    ):
        expected, placed = padserve.letterbox(given, **FOR_A_MODEL, backend="reference")
        result, placed_there = kind.calls.letterbox(there, **FOR_A_MODEL)
        check(kind, result, expected)
        assert placed_there == placed
        if result.ndim == 4:
            assert len(placed_there) == len(result)
            placed_there.clear()  # The list is the caller's own.
            assert kind.calls.letterbox(there, **FOR_A_MODEL)[1] == placed != []


def test_a_letterboxs_mask(kind):
    pictures = [noise(4, 8, 3), noise(8, 2, 3)]
    _, _, mask = kind.calls.letterbox(list(map(kind.put, pictures)), 8, antialias=True, return_mask=True)
    expected = np.zeros((2, 8, 8), bool)
    expected[0, 2:6] = expected[1, :, 3:5] = True
    check(kind, mask, expected)


def test_camera_frames_and_regions(kind):
    frames, planar = noise(3, 18, 20), noise(2, 3, 9, 14)
    y, uv, u, v = frames[0, :12], frames[0, 12:], noise(6, 10), noise(6, 10, seed=1)
    boxes = np.array([[1.5, 2, 9, 7.2, 0.9], [-4, -4, 30, 8, 0.8], [50, 50, 60, 60, 0.1]], np.float32)
    for make, fields in (
        (lambda put: put(frames), {"format": "nv21"}),
        (lambda put: put(frames)[1], {"format": "i420", "visible": [4, 6], "resize": "cover"}),
        (lambda put: put(frames), {"format": "i420", "visible": [6, 4]}),
        (lambda put: put(frames), {"format": "nv21", "visible": [2, 4]}),
        (lambda put: put(planar), {"format": "planar", "interpolation": "nearest"}),
        (lambda put: padserve.Planes(put(y), put(uv)), {"matrix": "bt709"}),
        (lambda put: [padserve.Planes(put(y), put(u), put(v)), padserve.Planes(put(y), put(v), put(u))], {}),
        (lambda put: put(frames[0]), {"format": "nv12", "regions": boxes}),
        (lambda put: put(frames[0]), {"format": "nv12", "regions": boxes[:1]}),
    ):
        expected, placed = padserve.letterbox(make(np.array), **FOR_A_MODEL, **fields, backend="reference")
        there = {name: kind.put(value) if name == "regions" else value for name, value in fields.items()}
        result, placed_there = kind.calls.letterbox(make(kind.put), **FOR_A_MODEL, **there)
        check(kind, result, expected)
        assert placed_there == placed
    result, placed = kind.calls.letterbox(kind.put(y), 8, regions=[])
    assert (tuple(result.shape), placed) == ((0, 8, 8), [])


@pytest.mark.parametrize("kind", ["numpy", "pyopencl", "cupy", "torch-cpu", "torch-cuda"], indirect=True)
def test_the_ways_back_keep_the_kind(kind):
    [placed] = padserve.letterbox(noise(40, 60), 16, resize="cover", regions=[[5, -3, 55, 30]])[1]
    rows, logits = noise(2, 3, 6).astype(np.float32) / 16, noise(2, 5, 7).astype(np.float32)
    for call, given in (
        (placed.boxes, rows),
        (lambda rows: placed.boxes(rows, "cxcywh"), rows),
        (placed.points, rows.astype(np.int32)),
        (placed.maps, logits),
        (placed.maps, logits.astype(np.int64)),
        (placed.maps, logits > 128),
    ):
        expected, result = call(given), kind.get(call(kind.put(given)))
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(result, expected, atol=1e-4)


SQUARE = noise(16, 16)
INTO_A_SQUARE = {
    "pad": lambda calls, x, out: calls.pad(x[:9], [[7, 0], [0, 0]], out=out),
    "collate": lambda calls, x, out: calls.collate([x[15 - n][: n + 1] for n in range(16)], out=out),
    "tile": lambda calls, x, out: calls.tile(x.reshape(-1)[:128], 8, halo=4, out=out),
    "letterbox": lambda calls, x, out: calls.letterbox(x[:5], 16, out=out)[0],
}


@pytest.mark.parametrize("call", INTO_A_SQUARE.values(), ids=INTO_A_SQUARE)
def test_out_is_a_slot_or_strided_or_the_input(kind, call):
    expected, x, slots = call(padserve, SQUARE, None), kind.put(SQUARE), kind.put(np.zeros((3, 16, 16), np.uint8))
    slot = slots[1]
    assert call(kind.calls, x, slot) is slot
    check(kind, slots, np.stack([0 * expected, expected, 0 * expected]))
    for out, cause in ((slots[0].T, "out must be C-contiguous"), (x, "out overlaps the input")):
        if kind.copies_strided:
            assert call(kind.calls, x, out) is out
            check(kind, out, expected)
        else:
            with refused(cause):
                call(kind.calls, x, out)


@pytest.mark.parametrize("call", INTO_A_SQUARE.values(), ids=INTO_A_SQUARE)
def test_a_wrong_out(kind, call):
    for out in (kind.put(SQUARE[:15]), kind.put(SQUARE.astype(np.int8)), SQUARE.tolist()):
        with refused("out must be") as caught:
            call(kind.calls, kind.put(SQUARE), out)
        assert caught.value.field == "out"


def test_out_holds_a_later_item_alone(kind):
    out = kind.put(GRID[:2])
    items = [kind.put(GRID[4]), out[0]]
    if kind.copies_strided:
        check(kind, kind.calls.collate(items, out=out), GRID[[4, 0]])
    else:
        with refused("out overlaps the input"):
            kind.calls.collate(items, out=out)


def test_strided_inputs(kind):
    for call in (
        lambda calls, x: calls.pad(x.T, 1),
        lambda calls, x: calls.collate([x, x.T]),
        lambda calls, x: calls.tile(x.T, 3),
    ):
        if kind.copies_strided:
            check(kind, call(kind.calls, kind.put(GRID)), call(padserve, GRID))
        else:
            with refused("the input must be C-contiguous"):
                call(kind.calls, kind.put(GRID))


def test_items_that_are_not_alike(kind):
    x = kind.put(GRID)
    for items, keywords, message in (
        ([x, kind.put(GRID.astype(np.float16))], {}, "tensor 1 has dtype float16"),
        ([x, x[0]], {}, "another rank"),
        ([x, x], {"dtype": "float16"}, "never converts"),
    ):
        with refused(message):
            kind.calls.collate(items, **keywords)
    with refused("never converts"):
        kind.calls.tile(x, 2, dtype="float16")


@only_on_devices
def test_a_device_takes_no_other_backend_and_no_host_array(kind):
    x = kind.put(SQUARE)
    for call in (
        lambda: kind.calls.pad(x, 1, backend="cpu"),
        lambda: kind.calls.collate([x], backend="cpu"),
        lambda: kind.calls.tile(x, 4, backend="reference"),
        lambda: kind.calls.letterbox(x, 4, backend="cpu"),
    ):
        with refused("needs backend"):
            call()
    for call in (kind.calls.collate, lambda pictures: kind.calls.letterbox(pictures, 4)):
        with refused(r"\.1 is (not|on cpu)"):
            call([x, SQUARE])


@pytest.mark.parametrize("kind", ["emulated"], indirect=True)
def test_arrays_on_two_cuda_devices(kind):
    here, there = kind.put(SQUARE), kind.put(SQUARE)
    there.device = "the other"
    with refused(r"tensors\.1 is on the other"):
        padserve.collate([here, there])
    with refused("out is on the other"):
        padserve.pad(here, 0, out=there)


@pytest.mark.parametrize("kind", ["pyopencl", "cupy", "torch-cuda"], indirect=True)
def test_more_tiles_than_a_grid_has_rows(kind):
    line = np.arange(70_000, dtype=np.int32)
    check(kind, kind.calls.tile(kind.put(line), 1), line[:, None])
