"""The messages of `inference.GRPCInferenceService`, as far as padserve reads or writes them.

They are built at import, in a pool of their own. So they suit any version of protobuf, and do not clash with the
same names from tritonclient, KServe or MLServer. Only numbers and types travel, so a map may be a list of its
entries, and a tensor's `contents` stay bytes until contents.py reads them.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from padserve.errors import InvalidRequest, MalformedBody
from padserve.formats.payloads import Part

SERVICE = "inference.GRPCInferenceService"
MAX_MESSAGE_BYTES = 2**31 - 1
"""Protobuf's own limit."""
FIELDS = {
    "Model": "1 string name, 2 string version",
    "Index": "1 Model[] models",
    "Health": "1 int32 status",
    "Answer": "1 bool is_so",
    "ServerMetadata": "1 string name, 2 string version, 3 string[] extensions",
    "Signature": "1 string name, 2 string datatype, 3 int64[] shape",
    "ModelMetadata": "1 string name, 2 string[] versions, 3 string platform, 4 Signature[] inputs, "
    "5 Signature[] outputs",
    "Value": "1 bool bool_param, 2 int64 int64_param, 3 string string_param, 4 double double_param, "
    "5 uint64 uint64_param",
    "Parameter": "1 string key, 2 Value value",
    "Integers": "1 bool[] bool_contents, 2 int32[] int_contents, 3 int64[] int64_contents, 4 uint32[] uint_contents, "
    "5 uint64[] uint64_contents",
    "Tensor": "1 string name, 2 string datatype, 3 int64[] shape, 4 Parameter[] parameters, 5 bytes contents",
    "Wanted": "1 string name, 2 Parameter[] parameters",
    "InferRequest": "1 string model_name, 2 string model_version, 3 string id, 4 Parameter[] parameters, "
    "5 Tensor[] inputs, 6 Wanted[] outputs, 7 bytes[] raw_input_contents",
    "InferResponse": "1 string model_name, 2 string model_version, 3 string id, 4 Parameter[] parameters, "
    "5 Tensor[] outputs, 6 bytes[] raw_output_contents",
}


def build(package: str, messages: Mapping[str, str], enums: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """A type that ends in `[]` is a list, and one that ends in `{}` a map from text."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")

    def add_field(message: Any, number: int, kind: str, name: str) -> None:
        label = kinds.LABEL_REPEATED if kind.endswith(("[]", "{}")) else kinds.LABEL_OPTIONAL
        field, item = message.field.add(name=name, number=number, label=label), kind.rstrip("[]{}")
        if kind.endswith("{}"):
            entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry", options={"map_entry": True})
            add_field(entry, 1, "string", "key")
            add_field(entry, 2, item, "value")
            field.type, field.type_name = kinds.TYPE_MESSAGE, f".{package}.{message.name}.{entry.name}"
        elif item in messages or item in enums:
            field.type, field.type_name = kinds.TYPE_ENUM if item in enums else kinds.TYPE_MESSAGE, f".{package}.{item}"
        else:
            field.type = getattr(kinds, f"TYPE_{item.upper()}")

    for name, values in enums.items():
        file.enum_type.add(name=name, value=[{"name": value, "number": number} for number, value in enumerate(values)])
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, kind, field_name in map(str.split, fields.split(",")):
            add_field(message, int(number), kind, field_name)
        if name == "Value":
            message.oneof_decl.add(name="choice")
            for field in message.field:
                field.oneof_index = 0
    built = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {name: message_factory.GetMessageClass(kind) for name, kind in built.message_types_by_name.items()}


MESSAGES = build("inference", FIELDS, {})


def write(kind: str, /, **fields: Any) -> bytes:
    """A field that is itself a message is given as a dict."""
    return MESSAGES[kind](**fields).SerializeToString()  # type: ignore[no-any-return]


def read(kind: str, data: Part) -> Any:
    try:
        return MESSAGES[kind].FromString(bytes(data))
    except (DecodeError, UnicodeDecodeError):
        raise not_protobuf() from None


def not_protobuf() -> MalformedBody:
    return MalformedBody("the message is not the protobuf that Open Inference defines for this call")


def read_parameters(entries: Iterable[Any]) -> dict[str, Any]:
    return {entry.key: value for entry in entries for _, value in entry.value.ListFields()}


def parameter_entries(parameters: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A request's parameters as protobuf entries. One that gRPC cannot carry is refused."""
    for key, value in parameters.items():
        if value is not None and not _choice(value):
            raise InvalidRequest(
                f"the parameter {key[:40]!r} must be text, a boolean or a 64-bit number, since gRPC carries no other",
                "parameters",
            )
    return carried_entries(parameters)


def carried_entries(parameters: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Parameters as protobuf entries. Those that gRPC cannot carry are left out."""
    return [{"key": key, "value": {choice: value}} for key, value in parameters.items() if (choice := _choice(value))]


def _choice(value: Any) -> str | None:
    if type(value) is int and -(2**63) <= value < 2**64:
        return "int64_param" if value < 2**63 else "uint64_param"
    return {bool: "bool_param", str: "string_param", float: "double_param"}.get(type(value))
