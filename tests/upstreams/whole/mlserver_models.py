"""MLServer's door to models.py."""

import models
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Model(MLModel):
    async def predict(self, payload):
        run = models.scale if self.name == "scale" else models.classes
        answer = run(self.version or "1", **{x.name: NumpyCodec.decode_input(x) for x in payload.inputs})
        outputs = [NumpyCodec.encode_output(name, array) for name, array in answer.items()]
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)
