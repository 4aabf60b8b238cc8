"""The example's MiniLM. It declares no inputs or outputs, as is usual on MLServer."""

from encoder import Encoder
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class MiniLM(MLModel):
    async def load(self):
        self.encoder = Encoder()
        return True

    async def predict(self, payload):
        outputs = self.encoder(**{given.name: NumpyCodec.decode_input(given) for given in payload.inputs})
        return InferenceResponse(
            model_name=self.name, outputs=[NumpyCodec.encode_output(name, x) for name, x in outputs.items()]
        )
