"""What Open Inference's clients are told of a model, whichever transport they ask by."""

from typing import Any, NamedTuple

from padserve.formats.inference import Signature
from padserve.service.inference import VERSION, find_gateway, find_model, signatures
from padserve.service.service import Service


class Description(NamedTuple):
    name: str
    inputs: list[Signature]
    outputs: list[Signature]
    platform: str = "padserve"
    most_rows: int = 0
    """0 for a model with no batch axis."""

    def metadata(self) -> dict[str, Any]:
        inputs, outputs = (
            [{"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape} for tensor in tensors]
            for tensors in (self.inputs, self.outputs)
        )
        about = {"name": self.name, "versions": [VERSION], "platform": self.platform}
        return {**about, "inputs": inputs, "outputs": outputs}

    def config(self) -> dict[str, Any]:
        """In the form of Triton's model configuration, whose `dims` leave the batch axis out."""
        about = {"name": self.name, "platform": self.platform, "backend": "padserve", "max_batch_size": self.most_rows}
        inputs = [{**self._configured(given), "optional": given.is_optional} for given in self.inputs]
        return {**about, "input": inputs, "output": list(map(self._configured, self.outputs))}

    def _configured(self, tensor: Signature) -> dict[str, Any]:
        data_type = "TYPE_STRING" if tensor.datatype == "BYTES" else f"TYPE_{tensor.datatype}"
        return {"name": tensor.name, "data_type": data_type, "dims": tensor.shape[bool(self.most_rows) :]}


async def describe_model(service: Service, name: str, version: str) -> Description:
    if gateway := find_gateway(service, name, version):
        inputs, outputs = await gateway.signatures()
        return Description(name, inputs, outputs, gateway.platform, gateway.model.definition.batch.most_rows)
    return Description(name, *signatures(find_model(service, name, version)))


async def is_model_ready(service: Service, name: str, version: str) -> bool:
    """Apart from the state of the server itself."""
    if gateway := find_gateway(service, name, version):
        return await gateway.is_ready()
    find_model(service, name, version)
    return True
