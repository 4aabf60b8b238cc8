"""Reverses each row within its length, and gives its label in capitals. The label `bad` is refused."""

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.errors import InferenceError
from mlserver.types import InferenceResponse


class Words(MLModel):
    async def predict(self, payload):
        given = {tensor.name: tensor for tensor in payload.inputs}
        labels = StringCodec.decode_input(given["label"])
        if "bad" in labels:
            raise InferenceError("a bad label")
        samples, lengths = (NumpyCodec.decode_input(given[name]) for name in ("samples", "lengths"))
        turned = np.stack([np.roll(row[::-1], length) for row, [length] in zip(samples, lengths, strict=True)])
        shout = StringCodec.encode_output("shout", [text.encode().upper().decode() for text in labels])
        return InferenceResponse(model_name=self.name, outputs=[shout, NumpyCodec.encode_output("reversed", turned)])
