"""Fuzzes a model-file reader: any input must give a result or a 4xx refusal.

    prlimit --data=2000000000 python -m fuzz.models {tflite,onnx,toml} CORPUS_FOLDER -max_total_time=600

Run it from the project's root. The folder is seeded with the tests' good files; further flags go to libFuzzer.
"""

import contextlib
import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import atheris

from fuzz.coverage import instrumented

with instrumented("padserve", "tomllib"):
    import padserve.models.tflite.pads  # noqa: F401  It is loaded here so that it is instrumented.
    from padserve.core.layer import Layer
    from padserve.errors import InvalidRequest, MalformedBody, TooLarge
    from padserve.models.inspection import inspect_model
    from padserve.models.onnx import pads as onnx_pads
    from padserve.repository.files import parse_toml

from tests.models import onnx_cases, tflite_cases

REFUSALS = (InvalidRequest, MalformedBody, TooLarge)


def inspect(data: bytes) -> None:
    reply = inspect_model(data)
    json.dumps(reply)
    for operator in reply["operators"]:
        if "paddings" not in operator["runtime_inputs"]:
            try:
                Layer.parse(operator["layer"])
            except REFUSALS as error:
                raise AssertionError(f"a layer that no request could hold: {error}") from None


def fuzz_tflite(data: bytes) -> None:
    inspect(data[:4] + b"TFL3" + data[8:])


def fuzz_onnx(data: bytes) -> None:
    """Through the child process first. What that survives is read again here, where coverage can be seen."""
    try:
        inspect(data)
    except (TooLarge, MalformedBody) as error:
        if isinstance(error, TooLarge) or "crashed" in error.message:
            return
    except InvalidRequest:
        pass
    onnx_pads.read_pads(data)


def fuzz_toml(data: bytes) -> None:
    json.dumps(parse_toml("model", data).to_json())


TARGETS: dict[str, tuple[Callable[[bytes], None], list[bytes]]] = {
    "tflite": (fuzz_tflite, [data for data, _ in tflite_cases.GOOD.values()]),
    "onnx": (fuzz_onnx, [data for data, _ in onnx_cases.GOOD.values()]),
    "toml": (fuzz_toml, [path.read_bytes() for path in Path("examples/models").glob("*.toml")]),
}


def main() -> None:
    program, name, corpus, *flags = sys.argv
    target, seeds = TARGETS[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        Path(corpus, f"seed-{index}").write_bytes(seed)

    def run(data: bytes) -> None:
        with contextlib.suppress(*REFUSALS):
            target(data)

    warnings.simplefilter("ignore")
    atheris.Setup([program, corpus, f"-artifact_prefix={corpus}/", "-timeout=20", *flags], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
