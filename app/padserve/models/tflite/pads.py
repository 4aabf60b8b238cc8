"""The PAD, PADV2 and MIRROR_PAD operators of a TFLite file."""

import struct
from dataclasses import replace
from itertools import groupby
from typing import Any

import tflite

from padserve.core.plan import Mode
from padserve.errors import InvalidRequest, MalformedBody
from padserve.models.limits import MAX_PAD_OPERATORS, check_count
from padserve.models.operators import Operand, PadOperator, blaming, check_arity
from padserve.models.tflite.constants import Constants, read_options
from padserve.models.tflite.graph import ModelFile, Subgraph

_INPUT_COUNTS = {"PAD": 2, "PADV2": 3, "MIRROR_PAD": 2}
_MIRROR_MODES: dict[int, Mode] = {tflite.MirrorPadMode.REFLECT: "reflect", tflite.MirrorPadMode.SYMMETRIC: "symmetric"}
_ABSENT = -1


def read_pads(data: bytes | memoryview) -> list[dict[str, Any]]:
    file = ModelFile(data)
    numbers = file.index.numbers_of(_INPUT_COUNTS)
    check_count(len(numbers), MAX_PAD_OPERATORS, "pad operators")
    pads: list[dict[str, Any]] = []
    try:
        for subgraph, places in groupby(map(file.index.place, numbers), lambda place: place.subgraph):
            constants = Constants(file.subgraph(subgraph))
            pads.extend(_describe(constants, place.kind, place.position) for place in places)
    except struct.error:
        raise MalformedBody("the TFLite file is damaged: a field lies outside it") from None
    return pads


def _describe(constants: Constants, kind: str, position: int) -> dict[str, Any]:
    subgraph = constants.subgraph
    operator = subgraph.operator(position)
    name = subgraph.name(operator.Outputs(0)) if operator.OutputsLength() else ""
    with blaming(f"{kind} {name!r} (operator {position} of subgraph {subgraph.index})"):
        check_arity("inputs", operator.InputsLength(), _INPUT_COUNTS[kind], _INPUT_COUNTS[kind])
        check_arity("outputs", operator.OutputsLength(), 1, 1)
        source, amounts = operator.Inputs(0), operator.Inputs(1)
        value = operator.Inputs(2) if kind == "PADV2" else _ABSENT
        paddings = constants.operand(amounts)
        if paddings.shape is not None and paddings.shape[1:] not in ((2,), (None,)):
            raise InvalidRequest(f"paddings must have shape [rank, 2], not {list(paddings.shape)}")
        tensor, output = _described(subgraph, source), _described(subgraph, operator.Outputs(0))
        if tensor.shape is None and paddings.size == 0:
            tensor = replace(tensor, shape=())
        zero_point = (output.quantization or {}).get("zero_point")
        return PadOperator(
            op=kind,
            name=name,
            dialect="tflite",
            mode=_mirror_mode(operator) if kind == "MIRROR_PAD" else "constant",
            input=tensor,
            output=output,
            paddings=paddings,
            pad_value=None if value == _ABSENT else constants.operand(value),
            default_value=zero_point if isinstance(zero_point, int) else 0,
        ).to_json()


def _described(subgraph: Subgraph, index: int) -> Operand:
    return replace(subgraph.operand(index), quantization=subgraph.quantization(index))


def _mirror_mode(operator: Any) -> Mode:
    options = read_options(operator, tflite.MirrorPadOptions)
    code = options.Mode() if options else tflite.MirrorPadMode.REFLECT
    if code not in _MIRROR_MODES:
        raise InvalidRequest(f"mode {code} is neither REFLECT nor SYMMETRIC")
    return _MIRROR_MODES[code]
