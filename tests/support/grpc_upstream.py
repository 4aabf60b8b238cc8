"""A model server that speaks gRPC, in threads of the test's process. It is built on tritonclient's own classes."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.support.grpc_calls import add_tensors, read_tensors
from tests.support.server import free_port


def echo(inputs, request, context):
    return {f"{name}_out": array for name, array in inputs.items()}


class GrpcUpstream(service_pb2_grpc.GRPCInferenceServiceServicer):
    """`model` gives the outputs as arrays, or a whole reply. `inputs` and `outputs` are (name, datatype, shape)."""

    def __init__(self, model=echo, inputs=(), outputs=(), tls=None, threads=8):
        self.tls, self._threads = tls, threads
        self.model, self.inputs, self.outputs = model, inputs, outputs
        self.is_typed, self.is_ready, self.config = False, True, None
        self.requests, self.peers, self.keys, self._contexts = [], [], set(), []
        self.port = free_port()
        self.url = f"{'grpcs' if tls else 'grpc'}://127.0.0.1:{self.port}"
        self.start()

    @property
    def running(self):
        return sum(context.is_active() for context in self._contexts)

    def start(self):
        self._server = grpc.server(ThreadPoolExecutor(self._threads), options=[("grpc.max_receive_message_length", -1)])
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(self, self._server)
        if self.tls:
            certificate, key = (path.read_bytes() for path in self.tls)
            self._server.add_secure_port(f"127.0.0.1:{self.port}", grpc.ssl_server_credentials([(key, certificate)]))
        else:
            self._server.add_insecure_port(f"127.0.0.1:{self.port}")
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def ModelReady(self, request, context):
        self._note_key(context)
        return service_pb2.ModelReadyResponse(ready=self.is_ready)

    def ModelMetadata(self, request, context):
        self._note_key(context)
        inputs, outputs = (
            [{"name": name, "datatype": datatype, "shape": shape} for name, datatype, shape in group]
            for group in (self.inputs, self.outputs)
        )
        return service_pb2.ModelMetadataResponse(name=request.name, platform="mock", inputs=inputs, outputs=outputs)

    def ModelInfer(self, request, context):
        self._note_key(context)
        self.requests.append(request)
        self.peers.append(context.peer())
        self._contexts.append(context)
        outputs = self.model(read_tensors(request.inputs, request.raw_input_contents), request, context)
        if not isinstance(outputs, dict):
            return outputs
        reply = service_pb2.ModelInferResponse(model_name=request.model_name)
        wanted = {output.name: outputs[output.name] for output in request.outputs} or outputs
        add_tensors(reply.outputs, reply.raw_output_contents, wanted, self.is_typed)
        return reply

    def ServerReady(self, request, context):
        self._note_key(context)
        return service_pb2.ServerReadyResponse(ready=True)

    def ModelConfig(self, request, context):
        if self.config is None:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "no config")
        return service_pb2.ModelConfigResponse(config=self.config)

    def ModelStatistics(self, request, context):
        return service_pb2.ModelStatisticsResponse(model_stats=[{"name": request.name, "inference_count": 7}])

    def RepositoryIndex(self, request, context):
        return service_pb2.RepositoryIndexResponse(models=[{"name": "listed"}])

    def ModelStreamInfer(self, requests, context):
        """Two replies to each request."""
        for request in requests:
            reply = self.ModelInfer(request, context)
            yield from [service_pb2.ModelStreamInferResponse(infer_response=reply)] * 2

    def _note_key(self, context):
        self.keys.add(dict(context.invocation_metadata()).get("authorization"))
