"""Other shapes of the kinds in workloads.jsonl, so that tuning for the listed ones alone would show."""

from timing import Workload

_SAME = (0, 0)


def _workload(name: str, dtype: str, shape: list[int], paddings: list[tuple[int, int]], mode: str) -> Workload:
    pairs = [list(pair) for pair in [_SAME] * (len(shape) - len(paddings)) + paddings]
    return {"name": name, "dtype": dtype, "shape": shape, "paddings": pairs, "mode": mode, "pad_value": 3}


VARIANTS = [
    _workload("grey thumbnail", "uint8", [1, 28, 28, 1], [(2, 2), (2, 2), _SAME], "constant"),
    _workload("pillarbox", "uint8", [1, 640, 360, 3], [(140, 140), _SAME], "constant"),
    _workload("one-sided NHWC", "float32", [1, 112, 112, 32], [(0, 1), (0, 1), _SAME], "constant"),
    _workload("14x14 planes", "float32", [16, 256, 14, 14], [(1, 1), (1, 1)], "constant"),
    _workload("28x28 int8 planes", "int8", [16, 256, 28, 28], [(1, 1), (1, 1)], "constant"),
    _workload("5x5 fp16 planes", "float16", [64, 512, 5, 5], [(2, 2), (2, 2)], "constant"),
    _workload("19x19 one-sided", "float32", [8, 256, 19, 19], [(0, 1), (0, 1)], "constant"),
    _workload("7x7 planes, one image", "float32", [1, 1024, 7, 7], [(1, 1), (1, 1)], "constant"),
    _workload("7x7 reflect", "float32", [32, 256, 7, 7], [(1, 1), (1, 1)], "reflect"),
    _workload("13x13 edge int8", "int8", [32, 512, 13, 13], [(2, 2), (2, 2)], "edge"),
    _workload("32x32 wrap", "float32", [8, 64, 32, 32], [(2, 2), (2, 2)], "wrap"),
    _workload("float RGB to RGBA", "float32", [1, 360, 640, 3], [(0, 1)], "constant"),
    _workload("grey to 4 channels", "uint8", [1, 720, 1280, 1], [(0, 3)], "constant"),
    _workload("channels 3 to 8", "float16", [1, 224, 224, 3], [(0, 5)], "constant"),
    _workload("channels 42 to 48", "float32", [1, 32, 32, 42], [(0, 6)], "constant"),
    _workload("int8 channels 20 to 32", "int8", [1, 96, 96, 20], [(0, 12)], "constant"),
    _workload("pixels and channels", "uint8", [1, 300, 300, 3], [(1, 1), (1, 1), (0, 1)], "constant"),
    _workload("symmetric image", "uint8", [1, 720, 1280, 3], [(64, 64), (64, 64), _SAME], "symmetric"),
    _workload("edge image", "uint8", [1, 480, 640, 3], [(8, 8), (100, 100), _SAME], "edge"),
    _workload("reflect features NHWC", "float32", [1, 64, 64, 64], [(1, 1), (1, 1), _SAME], "reflect"),
    _workload("wide reflect int16", "int16", [64, 4000], [(1024, 1024)], "reflect"),
    _workload("tokens", "int64", [256, 77], [(0, 51)], "constant"),
    _workload("large reflect", "float32", [8, 64, 256, 256], [(2, 2), (2, 2)], "reflect"),
    _workload("large RGB to RGBA", "uint8", [8, 1080, 1920, 3], [(0, 1)], "constant"),
]
