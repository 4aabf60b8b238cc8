"""The CUDA backend against numpy.pad and the reference. Inputs end where their memory does, and outputs have guards."""

import random
from functools import partial

import numpy as np
import pytest

from padserve.backends.gpu import letterboxes
from padserve.core.plan import MODES, Axis, BatchPlan
from tests.backends.opencl.cases import KINDS, draw_chain, is_small
from tests.support.letterboxes import (
    arrays_of,
    draw_antialiased,
    draw_frames,
    draw_letterboxes,
    expected_bytes,
    noise,
    plan_letterbox,
    storage_of,
)
from tests.support.needs import need_module
from tests.support.pillow import pillow_cases
from tests.support.plans import draw_batch, draw_plan, expected_output, make_plan, padded, random_input

need_module("cuda.bindings")
cuda = need_module("padserve.backends.cuda")


def check_written(place, expected, write, skew=0):
    guard = b"\x5a" * 64
    memory, address = place.put(guard + bytes(skew) + bytes(~np.frombuffer(expected, np.uint8)) + guard)
    write(address + len(guard) + skew)
    is_right = place.get(memory) == guard + bytes(skew) + expected + guard
    assert is_right


def check_chain(place, chain, skew=0):
    expected = source = random_input(chain[0])
    for plan in chain:
        expected = expected_output(plan, expected)
    _memory, address = place.put(bytes(skew) + source.tobytes())
    check_written(place, expected.tobytes(), lambda out: cuda.prepare(chain)(place.stream, address + skew, out), skew)


def check_batch(place, batch):
    sources = [random_input(plan, seed) for seed, plan in enumerate(batch.plans())]
    expected = b"".join(expected_output(*pair).tobytes() for pair in zip(batch.plans(), sources, strict=True))
    _memories, addresses = zip(*(place.put(source.tobytes()) for source in sources), strict=True)
    check_written(place, expected, lambda out: cuda.pad_batch(place.stream, batch, np.array(addresses), out))


def ragged(lengths, *inner):
    axes = [[Axis(length, 0, length, 0, max(lengths)), *inner] for length in lengths]
    return BatchPlan(2, "constant", b"ab", np.array(axes).transpose(2, 0, 1).copy())


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_plan_at_every_alignment(place, kind):
    for skew in range(17):
        check_chain(place, [KINDS[kind]], skew)


@pytest.mark.parametrize("part", range(4))
def test_random_plans_and_chains(place, part):
    between = random.Random(part).randint
    for index in range(place.cases // 4):
        chain = [draw_plan(between)] if index % 4 else draw_chain(between)
        if is_small(*chain):
            check_chain(place, chain, between(0, 4) * 4)


@pytest.mark.parametrize("part", range(4))
def test_random_batches(place, part):
    between = random.Random(part).randint
    for _ in range(place.cases // 8):
        check_batch(place, draw_batch(between))


@pytest.mark.parametrize("channels", [4, 5, 6, 1100])
def test_a_fill_too_long_for_the_argument(place, channels):
    fill = noise(4 * channels).tobytes()
    planes = make_plan(4, "constant", padded(channels), padded(3, 1, 2), fill=fill, channel_axis=-2)
    check_chain(place, [planes])
    check_chain(place, [make_plan(4, "constant", padded(2, 1, 1), padded(8 * channels), fill=fill * 8)])
    check_batch(place, BatchPlan(4, "constant", fill, np.array([planes.axes] * 2).transpose(2, 0, 1), -2))


def test_more_items_than_a_launch_holds(place):
    check_batch(place, ragged([index % 7 for index in range(2100)]))


def test_a_batch_takes_one_launch(host, emulated):
    before = emulated.launches
    check_batch(host, ragged([index % 5 for index in range(900)], padded(12)))
    assert emulated.launches == before + 1


def test_new_lengths_need_no_new_build(host, emulated, monkeypatch):
    def run(length):
        check_chain(host, [make_plan(4, "reflect", padded(3), padded(length, 2, length % 5))])
        check_batch(host, ragged([length, 1, length // 2], padded(2)))

    run(9)
    monkeypatch.delattr(type(emulated), "build")
    for length in range(10, 40):
        run(length)


def test_offsets_of_64_bits(place, monkeypatch):
    monkeypatch.setattr(cuda.pad_launches, "NARROW_LIMIT", 0)
    for mode in MODES:
        check_chain(place, [make_plan(2, mode, padded(40, 2, 1), padded(1031, 3, 20))], 2)
    check_batch(place, ragged([index % 7 for index in range(600)], padded(3, 1, 0)))


def check_letterbox(place, pixels, fields, expected=None):
    plan, stored = plan_letterbox(pixels, fields), list(map(storage_of, arrays_of(pixels)))
    there = [place.put(storage) for storage, _ in stored]
    addresses = [address + offset for (_, address), (_, offset) in zip(there, stored, strict=True)]
    stacks = [cuda.Pictures(plan, tuple(array.strides for array in arrays_of(pixels)), [addresses])]
    check_written(place, expected or expected_bytes(plan, pixels), partial(cuda.letterbox, place.stream, stacks))


def test_letterboxes(place):
    for case in (*draw_letterboxes(place.cases, seed=4), *draw_frames(2 * place.cases, seed=4)):
        check_letterbox(place, *case)


def test_antialiasing(place):
    for case in (*pillow_cases(2 * place.cases, seed=4), *draw_antialiased(place.cases // 2, seed=4)):
        check_letterbox(place, *case)


def test_antialiasing_a_few_canvases_at_a_time(place, monkeypatch):
    monkeypatch.setattr(letterboxes, "_NARROWED_BYTES_AT_ONCE", 2000)
    regions = [[index, 0, 30, 20 + index] for index in range(7)]
    check_letterbox(place, noise(30, 40), {"size": 8, "antialias": True, "regions": regions})
    check_stack(place, noise(150, 1, 4), {"size": [2, 9], "antialias": True})


@pytest.mark.parametrize(("count", "size"), [(600, [1, 2]), (2, [2, 9000])], ids=["many", "a long table"])
def test_stacks_of_pictures(place, count, size):
    check_stack(place, noise(count, 1, size[1] // 2), {"size": size})


def check_stack(place, pixels, fields):
    plan = plan_letterbox(pixels[0], fields)
    _memory, address = place.put(pixels.tobytes())
    addresses = [[address + index * pixels.strides[0]] for index in range(len(pixels))]
    stacks = [cuda.Pictures(plan, (pixels.strides[1:],), addresses)]
    expected = b"".join(expected_bytes(plan, picture) for picture in pixels)
    check_written(place, expected, partial(cuda.letterbox, place.stream, stacks))
