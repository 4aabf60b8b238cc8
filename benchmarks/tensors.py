"""Times padserve.torch against PyTorch on CPU tensors, on one thread, after checking every result."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from timing import geometric_mean, processor, race, show
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, default_collate

import padserve.torch

RAGGED = {
    "128 sequences of 8 to 128 tokens": (128, 8, 128, (), torch.int64),
    "128 sequences of 16 to 512 tokens": (128, 16, 512, (), torch.int64),
    "32 features of [200 to 1500, 80]": (32, 200, 1500, (80,), torch.float32),
}
PICTURES = [(16, (3, 640, 640), torch.float32), (16, (3, 640, 640), torch.uint8), (64, (3, 224, 224), torch.float32)]
BATCHES = 4
SHAPES = {"one row": (1, -1), "rows of 128": (1, -1, 128), "planes of 16x16": (-1, 16, 16)}
DTYPES = (torch.uint8, torch.bfloat16, torch.float32, torch.float64)
MODES = ("constant", "reflect", "replicate", "circular")


def ragged_items(count: int, least: int, most: int, inner: tuple[int, ...], dtype: torch.dtype, device: str) -> Any:
    lengths = np.random.default_rng(0).integers(least, most + 1, count).tolist()
    return [torch.randint(0, 100, (length, *inner), device=device).to(dtype) for length in lengths]


def race_checked(ours: Any, theirs: Any) -> dict[str, float]:
    if not torch.equal(ours(), theirs()):
        raise SystemExit("the results differ")
    return race({"padserve": ours, "PyTorch": theirs}, seconds=0.004)


def collate_row(name: str) -> dict[str, Any]:
    items = ragged_items(*RAGGED[name], "cpu")
    times = race_checked(partial(padserve.torch.collate, items, threads=1), partial(pad_sequence, items, True))
    return {"collate": name, **times, "x pad_sequence": times["PyTorch"] / times["padserve"]}


def loader_row(count: int, shape: tuple[int, ...], dtype: torch.dtype) -> dict[str, Any]:
    """From a worker's list of items to a batch in the main process."""
    pictures = [torch.randint(0, 100, shape).to(dtype) for _ in range(count)]

    def epoch(loader: DataLoader) -> None:
        for _ in loader:
            pass

    epochs = {}
    for name, collate in (("padserve", partial(padserve.torch.collate, threads=1)), ("PyTorch", default_collate)):
        loader = DataLoader(pictures * BATCHES, count, collate_fn=collate, num_workers=1, persistent_workers=True)
        if not all(torch.equal(batch, torch.stack(pictures)) for batch in loader):
            raise SystemExit("the results differ")
        epochs[name] = partial(epoch, loader)
    times = {name: time / BATCHES / 1000 for name, time in race(epochs).items()}
    items = f"{count} of {list(shape)} {str(dtype).removeprefix('torch.')}"
    return {"items": items, **times, "x default_collate": times["PyTorch"] / times["padserve"]}


def pad_row(kilobytes: int) -> dict[str, Any]:
    ratios = {}
    for (name, shape), dtype, mode in product(SHAPES.items(), DTYPES, MODES):
        x = torch.randint(0, 100, (1024 * kilobytes // dtype.itemsize,)).to(dtype).view(shape)
        amounts = (1, 2) * (x.ndim - 1)
        ours = partial(padserve.torch.pad, x, amounts, dialect="torch", mode=mode, threads=1)
        times = race_checked(ours, partial(pad, x, amounts, mode))
        ratios[f"{name}, {str(dtype).removeprefix('torch.')}, {mode}"] = times["PyTorch"] / times["padserve"]
    worst = min(ratios, key=ratios.__getitem__)
    return {"KB": kilobytes, "x F.pad": geometric_mean(ratios.values()), "least": ratios[worst], "at": worst}


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"{processor()}, PyTorch {torch.__version__}")
    show("Collate (microseconds)", [collate_row(name) for name in RAGGED])
    show("Collate in a DataLoader's worker (ms a batch)", [loader_row(*pictures) for pictures in PICTURES])
    show("Pad", [pad_row(kilobytes) for kilobytes in (64, 256, 4096)])
