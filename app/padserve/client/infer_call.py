"""The clients' `infer`."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import ArrayLike

from padserve.api.arrays.reading import to_array
from padserve.client.calls import Call, read_array
from padserve.core.dtypes import Array
from padserve.errors import InvalidRequest
from padserve.formats.arrays import encode_arrays
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.schemas.requests import STRINGS, AnyTensor


def infer(
    name: str,
    inputs: Mapping[str, ArrayLike],
    *,
    outputs: Sequence[str] | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> Call[dict[str, Array]]:
    """A gateway model's outputs by name. Axis 0 of every input is the batch.

    An input of byte strings, such as files, is a list of `bytes`; text is sent as UTF-8. `outputs` names those that are
    wanted, and `parameters` are sent on to the upstream.
    """
    if not isinstance(inputs, Mapping):
        raise InvalidRequest("inputs must map each input's name to its array", "inputs")
    arrays = {key: _to_input(value, key) for key, value in inputs.items()}
    wanted = [outputs] if isinstance(outputs, str) else outputs and list(outputs)
    document = {"outputs": wanted or None, "parameters": parameters and dict(parameters)}
    parts = encode_arrays(MSGPACK, {key: value for key, value in document.items() if value}, "inputs", arrays, False)
    return Call(
        f"/v1/infer/{quote(name, safe='')}", parts, _read, is_step=bool(parameters and parameters.get("sequence_id"))
    )


def verify(name: str, inputs: Mapping[str, ArrayLike]) -> Call[Any]:
    """The request that `padserve verify` sends for one sample."""
    return Call(f"/v1/verify/{quote(name, safe='')}", infer(name, inputs).parts)


def _to_input(value: Any, name: str) -> Array:
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if not isinstance(first, str | bytes | bytearray) and getattr(
        getattr(first, "dtype", None), "char", ""
    ) not in list("OSUT"):
        return to_array(value, field=name)
    # As objects from the start, since NumPy's own strings lose their trailing zero bytes.
    strings = np.array([bytes(value)] if isinstance(value, bytes | bytearray) else value, object, ndmin=1)
    if not all(isinstance(each, str | bytes) for each in strings.flat):
        raise InvalidRequest(f"{name} must be numbers, or else bytes or text throughout", name)
    encoded = [each.encode() if isinstance(each, str) else bytes(each) for each in strings.flat]
    return np.array(encoded, object).reshape(strings.shape)


def _read(reply: Any) -> dict[str, Array]:
    return {
        name: AnyTensor.parse(tensor).strings(name) if tensor["dtype"] == STRINGS else read_array(tensor)
        for name, tensor in reply["outputs"].items()
    }
