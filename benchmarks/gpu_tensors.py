"""Times padserve.torch against PyTorch on CUDA tensors, after checking every result.

Times are by the wall clock, for calls made back to back, so a library's own overhead counts if the device has to wait.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np
import torch
from gpu_workloads import VARIANTS, Workload, read_suite
from tensors import ragged_items
from timing import HERE, geometric_mean, processor, race, show
from torch import Tensor
from torch.nn.functional import interpolate, pad
from torch.nn.utils.rnn import pad_sequence

import padserve.torch

Row = dict[str, Any]

SMALL = [
    Workload("[1, 3, 640, 480] to a square", "float32", (1, 3, 640, 480), [(0, 0)] * 3 + [(80, 80)], "constant", 0),
    Workload("[8, 100] tokens to 128", "int64", (8, 100), [(0, 0), (0, 28)], "constant", 0),
    Workload("[1, 64, 56, 56], reflect", "float16", (1, 64, 56, 56), [(0, 0)] * 2 + [(1, 1)] * 2, "reflect", 0),
]
RAGGED = {
    "256 of [16 to 512, 768] float16": (256, 16, 512, (768,), torch.float16),
    "256 of [16 to 512, 768] float32": (256, 16, 512, (768,), torch.float32),
    "128 sequences of 16 to 512 tokens": (128, 16, 512, (), torch.int64),
}
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def microseconds(calls: dict[str, Callable[[], Any]], in_flight: int = 20) -> dict[str, float]:
    def burst(call: Callable[[], Any]) -> None:
        for _ in range(in_flight):
            call()
        torch.cuda.synchronize()

    times = race({name: partial(burst, call) for name, call in calls.items()}, rounds=5, seconds=0)
    return {name: time / in_flight for name, time in times.items()}


def check(is_right: Any, what: str) -> None:
    if not is_right:
        raise SystemExit(f"wrong result for {what}")


def contenders(workload: Workload) -> tuple[Tensor, dict[str, Callable[[], Tensor]]]:
    """The output, and the calls that make it. PyTorch has no symmetric mode."""
    x = torch.randint(0, 100, workload.shape, dtype=torch.uint8, device="cuda").to(getattr(torch, workload.dtype))
    ours = partial(padserve.torch.pad, x, workload.paddings, mode=workload.mode, pad_value=workload.pad_value)
    if workload.mode == "symmetric":
        check(np.array_equal(ours().cpu().numpy(), workload.padded_by(np, x.cpu().numpy())), workload.name)
        return ours(), {"padserve": ours}
    mode, amounts, value, needs_axis = workload.for_torch()
    eager = partial(pad, x[None] if needs_axis else x, amounts, mode, value)
    check(torch.equal(ours().view(-1), eager().reshape(-1)), workload.name)
    return ours(), {"padserve": ours, "eager": eager}


def large_pads() -> Iterator[Row]:
    rows = []
    for workload in [*read_suite(HERE / "workloads.jsonl"), *VARIANTS]:
        y, calls = contenders(workload)
        if "eager" in calls:
            torch.compiler.reset()
            calls["compiled"] = torch.compile(calls["eager"], fullgraph=True, dynamic=False)
        times = microseconds({"copy": partial(torch.empty_like(y).copy_, y), **calls})
        rows.append({f"x {name}": time / times["padserve"] for name, time in times.items() if name != "padserve"})
        yield {"workload": workload.name, "padserve": times["padserve"], **rows[-1]}
    for name, summary in (("geometric mean", geometric_mean), ("least", min)):
        yield {"workload": name} | {key: summary([row[key] for row in rows if key in row]) for key in rows[0]}


def small_pads() -> Iterator[Row]:
    for workload in SMALL:
        times = microseconds(contenders(workload)[1], in_flight=500)
        yield {"workload": workload.name, **times, "time over eager": times["padserve"] / times["eager"]}


def new_shapes() -> Iterator[Row]:
    """Each tensor is padded to a multiple of 32. No cache is large enough to see a shape again."""
    sides = np.random.default_rng(0).permutation(list(product(range(33, 161), repeat=2))).tolist()
    memory = torch.rand(3 * 160 * 160, device="cuda")
    take = cycle([memory[: 3 * height * width].view(1, 3, height, width) for height, width in sides]).__next__

    def amounts(x: Tensor) -> tuple[int, ...]:
        height, width = x.shape[-2:]
        return 0, -width % 32, 0, -height % 32

    for mode in ("constant", "reflect"):
        ways = {
            "eager": lambda x, mode=mode: pad(x, amounts(x), mode),
            "fit": lambda x, mode=mode: padserve.torch.pad(x, fit={"multiple": 32}, axes=[-2, -1], mode=mode),
            "amounts": lambda x, mode=mode: padserve.torch.pad(x, amounts(x), dialect="torch", mode=mode),
        }
        for x in [take() for _ in range(100)]:
            check(all(torch.equal(way(x), ways["eager"](x)) for way in ways.values()), f"{list(x.shape)}")
        times = microseconds({name: lambda way=way: way(take()) for name, way in ways.items()}, in_flight=500)
        yield {
            "mode": mode,
            **times,
            **{f"{name}, x eager": times["eager"] / times[name] for name in ("fit", "amounts")},
        }


def collates() -> Iterator[Row]:
    for name, ragged in RAGGED.items():
        items = ragged_items(*ragged, "cuda")
        calls = {"padserve": partial(padserve.torch.collate, items), "pad_sequence": partial(pad_sequence, items, True)}
        check(torch.equal(*(call() for call in calls.values())), name)
        times, alone = microseconds(calls), microseconds(calls, in_flight=1)
        ratios = [each["pad_sequence"] / each["padserve"] for each in (times, alone)]
        yield {"items": name, **times, "x pad_sequence": ratios[0], "x, waiting for each": ratios[1]}


def letterboxes() -> Iterator[Row]:
    mean, std = (255 * torch.tensor(values, device="cuda").view(3, 1, 1) for values in (MEAN, STD))
    ours = partial(padserve.torch.letterbox, size=640, pad_value=114, layout="chw", dtype="float32", mean=MEAN, std=STD)

    def steps(frames: Tensor, scaled: list[int], amounts: list[int]) -> Tensor:
        resized = interpolate(frames.permute(0, 3, 1, 2).float(), scaled, mode="bilinear")
        return pad(resized, amounts, value=114).sub_(mean).div_(std)

    for height, width in ((1080, 1920), (1078, 1918), (720, 1280)):
        frames = torch.randint(0, 256, (32, height, width, 3), dtype=torch.uint8, device="cuda")
        result, (placed, *_) = ours(frames)
        rows, columns = placed.paddings
        eager = partial(steps, frames, [640 - sum(rows), 640 - sum(columns)], columns + rows)
        check(((result - eager()) * std).abs().max() < 1, f"{width}x{height}")
        torch.compiler.reset()
        calls = {"padserve": partial(ours, frames), "as a list": partial(ours, list(frames)), "eager": eager}
        times = microseconds(calls | {"compiled": torch.compile(eager, fullgraph=True, dynamic=False)})
        ratios = {f"x {name}": times[name] / times["padserve"] for name in ("eager", "compiled")}
        yield {"32 frames of": f"{width}x{height}", **times, **ratios}


def antialiased() -> Iterator[Row]:
    """torchvision gets the same frames as [32, 3, height, width], in whichever memory format is the quicker for it."""
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2 import functional as vision

    fields = {"antialias": True, "layout": "chw", "dtype": "float32", "mean": MEAN, "std": STD}
    ways = {"cropped": {"short_side": 256}, "stretched": {"resize": "stretch"}}
    modes = {"cubic": InterpolationMode.BICUBIC, "linear": InterpolationMode.BILINEAR}
    frames = torch.randint(0, 256, (32, 1080, 1920, 3), dtype=torch.uint8, device="cuda")
    last, planar = frames.permute(0, 3, 1, 2), frames.permute(0, 3, 1, 2).contiguous()
    nv12 = torch.randint(0, 256, (32, 1620, 1920), dtype=torch.uint8, device="cuda")

    def steps(x: Tensor, way: str, mode: Any) -> Tensor:
        x = vision.resize(x, [256] if way == "cropped" else [224, 224], mode, antialias=True)
        return vision.normalize(vision.to_dtype(vision.center_crop(x, [224, 224]), scale=True), MEAN, STD, inplace=True)

    for way, interpolation in product(ways, modes):
        ours = partial(padserve.torch.letterbox, size=224, interpolation=interpolation, align="center_even", **fields)
        ours = partial(ours, **ways[way])
        theirs = [partial(steps, x, way, modes[interpolation]) for x in (last, planar)]
        result = ours(frames)[0]
        check(torch.equal(result.cpu(), ours(frames.cpu())[0]), f"{way}, {interpolation}")
        check(torch.equal(result, ours(planar, format="planar")[0]), f"{way}, {interpolation}, planar")
        check((result - theirs[0]()).abs().max() * 255 * max(STD) < 2, f"{way}, {interpolation}, against torchvision")
        calls = {"padserve": partial(ours, frames), "planar": partial(ours, planar, format="planar")}
        calls |= {"nv12": partial(ours, nv12, format="nv12"), "one frame": partial(ours, frames[0])}
        times = microseconds(calls | {"last": theirs[0], "first": theirs[1]})
        best = min(times.pop("last"), times.pop("first"))
        yield {
            "32 frames of 1080p": f"{way}, {interpolation}",
            **times,
            "torchvision": best,
            "x": best / times["padserve"],
        }


def camera_frames() -> Iterator[Row]:
    """Eager PyTorch converts only the small picture. It is quicker, and less exact, where it does not repeat chroma."""
    mean, std = (255 * torch.tensor(values, device="cuda").view(3, 1, 1) for values in (MEAN, STD))
    fields = {"format": "nv12", "pad_value": 114, "layout": "chw", "dtype": "float32", "mean": MEAN, "std": STD}
    ours = partial(padserve.torch.letterbox, size=640, **fields)

    def steps(frames: Tensor, scaled: list[int], amounts: list[int], repeats_chroma: bool) -> Tensor:
        height = frames.shape[1] * 2 // 3
        chroma = frames[:, height:].unflatten(2, (-1, 2)).permute(0, 3, 1, 2)
        if repeats_chroma:
            chroma = chroma.repeat_interleave(2, 2).repeat_interleave(2, 3)
        y = interpolate(frames[:, None, :height].float(), scaled, mode="bilinear").sub_(16).mul_(255 / 219)
        u, v = interpolate(chroma.float(), scaled, mode="bilinear").sub_(128).split(1, 1)
        rgb = torch.cat(
            [y.add(v, alpha=1.596), y.add(u, alpha=-0.3918).sub_(v, alpha=0.813), y.add(u, alpha=2.0172)], 1
        )
        return pad(rgb.clamp_(0, 255), amounts, value=114).sub_(mean).div_(std)

    for height, width in ((1080, 1920), (1078, 1918), (720, 1280)):
        frames = torch.randint(0, 256, (32, height * 3 // 2, width), dtype=torch.uint8, device="cuda")
        result, (placed, *_) = ours(frames)
        rows, columns = placed.paddings
        eager = partial(steps, frames, [640 - sum(rows), 640 - sum(columns)], columns + rows)
        check(((result - eager(True)) * std).abs().max() < 1, f"{width}x{height}")
        calls = {"padserve": partial(ours, frames), "as a list": partial(ours, list(frames))}
        times = microseconds(calls | {"same steps": partial(eager, True), "planes first": partial(eager, False)})
        ratios = {f"x {name}": times[name] / times["padserve"] for name in ("same steps", "planes first")}
        yield {"32 frames of": f"{width}x{height}", **times, **ratios}


if __name__ == "__main__":
    tables = {
        "small": small_pads,
        "new": new_shapes,
        "collate": collates,
        "letterbox": letterboxes,
        "antialias": antialiased,
        "nv12": camera_frames,
        "large": large_pads,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables, help="default: all")
    chosen = parser.parse_args().tables
    print(f"{torch.cuda.get_device_name()}, {processor()}, PyTorch {torch.__version__}")
    for name in chosen:
        show(f"{name} (microseconds)", list(tables[name]()))
