import random

import numpy as np
import pytest

import padserve
from padserve import Graph, PadLayer
from padserve.core.plan import MODES


def random_layer(generator, shape):
    rank, mode = len(shape), generator.choice([*MODES, "constant", "constant", "edge"])
    amounts = [generator.choice([0, 0, 0, 1, 2, 5, -1, -2]) for _ in range(2 * rank)]
    if generator.random() < 0.2:
        colour = [generator.randrange(3) for _ in range(shape[-1])]
        return {"paddings": [0, 0, *amounts[2:]], "dialect": "torch", "channel_values": colour}
    if generator.random() < 0.1:
        colour = {"channel_values": [generator.randrange(3) for _ in range(shape[0])], "channel_axis": 0}
        return {"paddings": amounts[2:], "dialect": "torch", **colour}
    if generator.random() < 0.1:
        return {"paddings": [[amount, 1, generator.randrange(2)] for amount in amounts[:rank]], "dialect": "xla"}
    dialect = generator.choice(["torch", "onnx"])
    return {"paddings": amounts, "dialect": dialect, "mode": mode, "pad_value": generator.randrange(2)}


def test_fused_layers_equal_the_layers_one_by_one():
    generator, fused = random.Random(0), 0
    for _ in range(4000):
        shape = [generator.randint(1, 5) for _ in range(generator.randint(1, 3))]
        source = expected = np.arange(10, 10 + np.prod(shape), dtype=np.int16).reshape(shape)
        layers = []
        for _ in range(4):
            layer = random_layer(generator, expected.shape)
            try:
                expected = padserve.pad(expected, backend="reference", **layer)
            except padserve.InvalidRequest:
                continue
            layers.append(layer)
        if layers:
            run = Graph(layers).configure(shape, "int16", backend="cpu")
            np.testing.assert_array_equal(run(source), expected, str(layers), strict=True)
            fused += run.passes < len(layers)
    assert fused > 1000


@pytest.mark.parametrize(
    ("first", "second", "passes"),
    [
        ({"paddings": 1, "pad_value": 7}, {"paddings": 2, "pad_value": 7}, 1),
        ({"paddings": 1, "mode": "edge"}, {"paddings": 2, "mode": "edge"}, 1),
        ({"paddings": -1}, {"paddings": 2, "mode": "reflect"}, 1),
        ({"paddings": 3, "mode": "wrap"}, {"paddings": -1, "pad_value": 5}, 1),
        ({"paddings": 2, "mode": "reflect", "axes": [0]}, {"paddings": 2, "mode": "reflect", "axes": [1]}, 1),
        ({"paddings": 1, "pad_value": 7}, {"paddings": 2, "pad_value": 8}, 2),
        ({"paddings": 1, "mode": "reflect"}, {"paddings": 2, "mode": "reflect"}, 2),
    ],
)
def test_which_layers_fuse(first, second, passes):
    assert Graph([PadLayer(**first), PadLayer(**second)]).configure((6, 6), "uint8").passes == passes
