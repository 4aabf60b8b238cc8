"""KServe's door to models.py. It has no versions."""

import kserve
import models
from kserve.utils.numpy_codec import from_np_dtype


class Model(kserve.Model):
    def __init__(self, name, run):
        super().__init__(name)
        self.run, self.ready = run, True

    def predict(self, request, headers=None, response_headers=None):
        outputs = []
        for name, array in self.run("2", **{x.name: x.as_numpy() for x in request.inputs}).items():
            outputs.append(kserve.InferOutput(name, list(array.shape), from_np_dtype(array.dtype), data=array))
        return kserve.InferResponse(
            request.id or "", self.name, outputs, use_binary_outputs=request.use_binary_outputs, requested_outputs=request.request_outputs
        )


kserve.ModelServer().start([Model("scale", models.scale), Model("classes", models.classes), Model("unfiled", models.classes)])
