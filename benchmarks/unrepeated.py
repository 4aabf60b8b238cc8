"""Calls that no cache has seen, against what a user would write with NumPy. One thread."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from timing import processor, race, show

os.environ["PADSERVE_THREADS"] = "1"
import padserve

Call = Callable[[], Any]
DISTINCT = 20_000
"""Calls before one comes again: far more than any cache of padserve's holds."""
rng = np.random.default_rng(0)


def in_turn(call: Callable[[Any], Any], cases: list[Any]) -> Call:
    stream = cycle(cases)
    return lambda: call(next(stream))


def compare(name: str, theirs: Callable[[Any], Any], ours: Callable[[Any], Any], cases: list[Any]) -> dict[str, Any]:
    for case in cases[:20]:
        np.testing.assert_array_equal(ours(case), theirs(case), strict=True)
    times = race({"NumPy": in_turn(theirs, cases), "padserve": in_turn(ours, cases)}, rounds=15)
    return {
        "call": name,
        "NumPy us": times["NumPy"],
        "padserve us": times["padserve"],
        "x": times["NumPy"] / times["padserve"],
    }


def pads() -> Iterator[dict[str, Any]]:
    for shape, widest, dtype in (
        ((5,), 200, "int64"),
        ((4, 4), 16, "float32"),
        ((4, 4, 3), 7, "uint8"),
        ((1, 3, 4, 4), 4, "float32"),
    ):
        x, amounts = np.ones(shape, dtype), rng.integers(0, widest, (DISTINCT, len(shape), 2)).tolist()
        name = f"{dtype} {list(shape)}, new amounts"
        yield compare(name, partial(np.pad, x), partial(padserve.pad, x), amounts)
        yield compare(
            f"{name}, a value", partial(np.pad, x, constant_values=7), partial(padserve.pad, x, pad_value=7), amounts
        )
        yield compare(
            f"{name}, reflect", partial(np.pad, x, mode="reflect"), partial(padserve.pad, x, mode="reflect"), amounts
        )
    x, amounts = np.ones((4, 4), "float32"), rng.integers(0, 16, (DISTINCT, 4)).tolist()
    as_torch = partial(padserve.pad, x, dialect="torch")
    yield compare(
        "float32 [4, 4], new amounts in torch's order", lambda a: np.pad(x, (a[2:], a[:2])), as_torch, amounts
    )
    ragged = [np.ones(shape, "uint8") for shape in rng.integers(1, 100, (DISTINCT, 2))]
    yield compare("new shapes", lambda x: np.pad(x, 2), lambda x: padserve.pad(x, 2), ragged)
    yield compare(
        "new shapes, to a multiple",
        lambda x: np.pad(x, [(0, -length % 8) for length in x.shape]),
        lambda x: padserve.pad(x, fit={"multiple": [8, 8]}),
        ragged,
    )


def zeros_and_a_loop(lists: list[list[Any]], dtype: str) -> np.ndarray:
    batch = np.zeros((len(lists), max(map(len, lists))), dtype)
    for row, values in zip(batch, lists, strict=True):
        row[: len(values)] = values
    return batch


def collates() -> Iterator[dict[str, Any]]:
    for count, longest, dtype in ((32, 128, "int64"), (32, 512, "int32"), (32, 32, "int64"), (32, 128, "float32")):
        make = rng.random if dtype == "float32" else partial(rng.integers, 0, 30_000)
        batches = [[make(n).tolist() for n in rng.integers(1, longest + 1, count)] for _ in range(50)]
        name = f"collate {count} lists of up to {longest} as {dtype}"
        yield compare(name, partial(zeros_and_a_loop, dtype=dtype), partial(padserve.collate, dtype=dtype), batches)
    batches = [[rng.integers(0, 30_000, n).tolist() for n in rng.integers(1, 129, 32)] for _ in range(50)]
    yield compare(
        "collate 32 lists of up to 128, no dtype", partial(zeros_and_a_loop, dtype="int64"), padserve.collate, batches
    )


if __name__ == "__main__":
    show(processor(), [*pads(), *collates()])
