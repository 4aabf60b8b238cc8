"""The pad operators of a model file of either format, or the letterbox of a processor's config."""

from typing import Any

from padserve.errors import MalformedBody, PadError
from padserve.loading import LOADING
from padserve.models.configs import fields_of_config, is_json

_TFLITE_IDENTIFIER = b"TFL3"
_ONNX_FIRST_BYTES = b"\x08\x12\x1a\x22\x28\x32\x3a\x42\x72\xa2\xca\xd2"
"""The tags of ModelProto's fields. ONNX has no identifier, but any file of it starts with one of these."""


def inspect_model(data: bytes | memoryview) -> dict[str, Any]:
    """The reply of `/v1/inspect`. No view of `data` outlives the call, not even in a refusal's traceback."""
    try:
        return _inspect(data)
    except PadError as error:
        refusal = error.fresh()
    del data
    raise refusal


def _inspect(data: bytes | memoryview) -> dict[str, Any]:
    # The readers load on first use: their libraries would add to every start.
    if not len(data):
        raise MalformedBody("the model file is empty")
    if data[4:8] == _TFLITE_IDENTIFIER:
        with LOADING:
            from padserve.models.tflite.pads import read_pads

        return {"format": "tflite", "operators": read_pads(data)}
    if is_json(data):
        return {"format": "preprocessor", "operators": [], "letterbox": fields_of_config(data)}
    if data[0] not in _ONNX_FIRST_BYTES:
        raise MalformedBody("the file is neither a TFLite model nor an ONNX model")
    with LOADING:
        from padserve.models.onnx.process import READER

    return {"format": "onnx", "operators": READER.read_pads(data)}
