"""What an editor and a type checker see of the public functions."""

import inspect
import subprocess
import sys

import pytest

import padserve
from padserve.core.batch import Collation
from padserve.core.layer import Layer
from padserve.core.letterbox import Letterbox
from tests.support.needs import ROOT, need_module

PROGRAM = """
from typing import Any, assert_type
import numpy as np
import padserve

Array = np.ndarray[Any, np.dtype[Any]]
x = np.zeros(3, np.uint8)
assert_type(padserve.pad(x, [[1, 1]], mode="edge"), Array)
assert_type(padserve.Graph([padserve.PadLayer(1)]).configure([3], "uint8")(x), Array)
assert_type(padserve.collate([x], mask=True), tuple[Array, Array])
assert_type(padserve.collate([(x, 1)], tuples=True, pad_value={0: 255}), tuple[Any, ...])
assert_type(padserve.collate([{"x": x}], mask={"x": "seen"}), dict[str, Any])
assert_type(padserve.tile(x, 2, return_origins=True), tuple[Array, Array])
assert_type(padserve.collate([(x, 1)], concat=[0]), tuple[Any, ...])
assert_type(padserve.collate([x], mask=True, return_paddings=True), tuple[Any, ...])
assert_type(padserve.pack(x, x, return_positions=True), tuple[Array, Array, Array])
tiles, tiling = padserve.tile(x, 2, return_tiling=True)
assert_type(tiling, padserve.Tiling)
assert_type(padserve.untile(tiles, tiling, blend="linear"), Array)
padserve.collate([x], padding_value=1, return_paddings=True)  # type: ignore[call-overload]
assert_type(padserve.untile(padserve.tile(x, 2), 3, scale=0.5, blend=True), Array)
assert_type(padserve.Client().collate([(x, None)], tuples=True), tuple[Any, ...])
padserve.pad(x, 1, constant_values=1)  # type: ignore[call-overload]
assert_type(padserve.Client().pad(x, 1), Array)
assert_type(padserve.Client().collate([x], mask="int64"), tuple[Array, Array])
assert_type(padserve.Client().conv_padding([3], 3)["output_shape"], list[int])
assert_type(padserve.letterbox(x, 640, short_side=8), tuple[Array, padserve.Placement])
picture, placed = padserve.letterbox(b"", **padserve.preprocessor("model"))
assert_type(padserve.letterbox(x, 640, regions=x), tuple[Array, list[padserve.Placement]])
assert_type(padserve.letterbox([x], 640, return_mask=True), tuple[Any, ...])
assert_type(padserve.Client().letterbox([x], model="m"), tuple[Array, list[padserve.Placement]])
padserve.letterbox(x, 640, imgsz=1)  # type: ignore[call-overload]

async def remote() -> None:
    assert_type(await padserve.AsyncClient().pad(x, 1), Array)
    assert_type(await padserve.AsyncClient().collate([x]), Array)
    assert_type(await padserve.AsyncClient().collate([(x, 1)], tuples=True), tuple[Any, ...])
"""


TORCH_PROGRAM = """
from typing import Any, assert_type
import torch
import padserve.torch

x = torch.zeros(3)
assert_type(padserve.torch.pad(x, 1, dtype=torch.float32, out=x), torch.Tensor)
assert_type(padserve.torch.collate([x], mask=torch.int64), tuple[torch.Tensor, torch.Tensor])
assert_type(padserve.torch.unpad(x, [[[1, 1]]]), list[torch.Tensor])
assert_type(padserve.torch.letterbox([x], 640)[1], list[padserve.Placement])
assert_type(padserve.torch.collate([(x, 1)], tuples=True), tuple[Any, ...])
assert_type(padserve.torch.tile(x, 2, return_origins=True), tuple[torch.Tensor, torch.Tensor])
padserve.torch.pad(x, 1, value=1)  # type: ignore[call-overload]
"""


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_users_program_type_checks(tmp_path, library):
    need_module("mypy")
    need_module(library)
    (tmp_path / "program.py").write_text(TORCH_PROGRAM if library == "torch" else PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("owner", [padserve, padserve.Client, padserve.AsyncClient])
def test_every_field_is_a_named_keyword(owner):
    assert Layer.model_fields.keys() <= inspect.signature(owner.pad).parameters.keys()
    assert Collation.model_fields.keys() <= inspect.signature(owner.collate).parameters.keys()
    assert Layer.model_fields.keys() <= inspect.signature(padserve.PadLayer.__init__).parameters.keys()
    assert Letterbox.model_fields.keys() <= inspect.signature(owner.letterbox).parameters.keys()
