"""Triton's model configuration, between its protobuf and its JSON.

Only the fields that clients read are known here. The others are lost between the protocols, and kept within either.
"""

from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError

from padserve.errors import UpstreamFailed
from padserve.formats.descriptions import Description
from padserve.formats.grpc.messages import build, not_protobuf

_TYPES = "INVALID BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 STRING BF16"
_ENUMS = {
    "DataType": [f"TYPE_{name}" for name in _TYPES.split()],
    "Format": ["FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW"],
}
FIELDS = {
    "Reshape": "1 int64[] shape",
    "Input": "1 string name, 2 DataType data_type, 3 Format format, 4 int64[] dims, 5 Reshape reshape, "
    "6 bool is_shape_tensor, 7 bool allow_ragged_batch, 8 bool optional, 9 bool is_non_linear_format_io",
    "Output": "1 string name, 2 DataType data_type, 3 int64[] dims, 4 string label_filename, 5 Reshape reshape, "
    "6 bool is_shape_tensor, 7 bool is_non_linear_format_io",
    "Batching": "1 int32[] preferred_batch_size, 2 uint64 max_queue_delay_microseconds, 4 uint64 priority_levels, "
    "5 uint64 default_priority_level",
    "Text": "1 string string_value",
    "Transactions": "1 bool decoupled",
    "Config": "1 string name, 2 string platform, 4 int32 max_batch_size, 5 Input[] input, 6 Output[] output, "
    "8 string default_model_filename, 10 string{} metric_tags, 11 Batching dynamic_batching, 14 Text{} parameters, "
    "17 string backend, 19 Transactions model_transaction_policy",
    "Reply": "1 Config config",
}
_Reply = build("configuration", FIELDS, _ENUMS)["Reply"]
_CHANGED = ("name", "max_batch_size", "input", "output")
"""The fields of an upstream's config that a gateway replaces."""


def read_config(message: bytes) -> dict[str, Any]:
    """The config in a reply of ModelConfig, as Triton's JSON. Empty if the reply has none."""
    try:
        reply = _Reply.FromString(message)
    except (DecodeError, UnicodeDecodeError):
        raise not_protobuf() from None
    if not reply.HasField("config"):
        return {}
    return json_format.MessageToDict(reply.config, True, preserving_proto_field_name=True)  # type: ignore[no-any-return]


def write_config(described: Description) -> bytes:
    reply, config = _Reply.FromString(described.upstream_config_message), described.config()
    if described.upstream_config_message:
        config = {key: config[key] for key in _CHANGED}
    try:
        json_format.ParseDict(config, reply.config, ignore_unknown_fields=True)
    except json_format.ParseError:
        raise UpstreamFailed("the upstream's config is not in Triton's form") from None
    return reply.SerializeToString()  # type: ignore[no-any-return]
