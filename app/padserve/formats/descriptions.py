"""A model's metadata and configuration, as Open Inference's clients are told them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from padserve.formats.open_inference import Signature

VERSION = "1"


@dataclass(frozen=True)
class Description:
    name: str = ""
    inputs: Sequence[Signature] = ()
    outputs: Sequence[Signature] = ()
    platform: str = ""
    versions: Sequence[str] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    max_batch_size: int = 0
    """0 for a model whose configuration has no batch axis."""
    upstream_config: Mapping[str, Any] = field(default_factory=dict)
    """Triton's model configuration, as its JSON has it. The fields above take the place of its own."""
    upstream_config_message: bytes = b""
    """Triton's model configuration as it came over gRPC, with the fields that padserve does not know."""

    def metadata(self) -> dict[str, Any]:
        about = {"name": self.name, "versions": list(self.versions or [VERSION]), "platform": self.platform}
        tensors = {"inputs": list(map(_listed, self.inputs)), "outputs": list(map(_listed, self.outputs))}
        return about | tensors | ({"parameters": self.parameters} if self.parameters else {})

    def config(self) -> dict[str, Any]:
        config = dict(self.upstream_config or {"platform": self.platform, "backend": "padserve"})
        config |= {"name": self.name, "max_batch_size": self.max_batch_size}
        for key, tensors in (("input", self.inputs), ("output", self.outputs)):
            given = {each.get("name"): each for each in config.get(key) or () if isinstance(each, dict)}
            if tensors or not given:
                config[key] = [self._configured(tensor, key, given.get(tensor.name)) for tensor in tensors]
        return config

    def _configured(self, tensor: Signature, key: str, given: dict[str, Any] | None) -> dict[str, Any]:
        """A tensor's entry in the config, laid over `given`, the upstream's. Its `dims` leave out the batch axis."""
        data_type = "TYPE_STRING" if tensor.datatype == "BYTES" else f"TYPE_{tensor.datatype}"
        own: dict[str, Any] = {
            "name": tensor.name,
            "data_type": data_type,
            "dims": tensor.shape[bool(self.max_batch_size) :],
        }
        if given is None:
            return own | ({"optional": tensor.is_optional} if key == "input" else {})
        if tensor.is_optional:
            own["optional"] = True
        if given.get("data_type") != data_type:  # A letterbox's input is a file, to which the others do not apply.
            return {name: value for name, value in given.items() if name not in ("format", "reshape")} | own
        return given | own


def _listed(tensor: Signature) -> dict[str, Any]:
    listed = {"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape}
    return listed | ({"parameters": tensor.parameters} if tensor.parameters else {})
