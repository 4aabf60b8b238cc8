"""KServe's door to models.py. It has no versions."""

import grpc
import kserve
import models
import uvicorn
from kserve.utils.numpy_codec import from_np_dtype


class Model(kserve.Model):
    def __init__(self, name, run):
        super().__init__(name)
        self.run, self.ready = run, True

    def predict(self, request, headers=None, response_headers=None):
        outputs = []
        for name, array in self.run("2", **{x.name: x.as_numpy() for x in request.inputs}).items():
            outputs.append(kserve.InferOutput(name, list(array.shape), from_np_dtype(array.dtype)))
            outputs[-1].set_data_from_numpy(array, request.use_binary_outputs)
        return kserve.InferResponse(
            request.id or "",
            self.name,
            outputs,
            use_binary_outputs=request.use_binary_outputs,
            requested_outputs=request.request_outputs,
        )


def keep_to_loopback():
    """KServe has no setting for where it listens."""
    configure, listen = uvicorn.Config.__init__, grpc.aio._server.Server.add_insecure_port
    uvicorn.Config.__init__ = lambda self, *given, **named: configure(self, *given, **named | {"host": "127.0.0.1"})
    grpc.aio._server.Server.add_insecure_port = lambda self, address: listen(self, address.replace("[::]", "127.0.0.1"))


keep_to_loopback()
kserve.ModelServer().start(
    [Model("scale", models.scale), Model("classes", models.classes), Model("unfiled", models.classes)]
)
