"""A server with its gRPC door open, and messages built by tritonclient's own classes."""

import grpc
import numpy as np
from tritonclient.grpc import InferenceServerClient, InferInput, service_pb2, service_pb2_grpc
from tritonclient.utils import deserialize_bytes_tensor, serialize_byte_tensor

from padserve.core.dtypes import find_dtype
from tests.support.server import Server, free_port

INFER = "/inference.GRPCInferenceService/ModelInfer"
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
LISTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


class GrpcServer(Server):
    def __init__(self, *flags, **options):
        self.grpc_port = free_port()
        self.target = f"127.0.0.1:{self.grpc_port}"
        super().__init__("--grpc-port", self.grpc_port, *flags, **options)
        self.channel = self.connect()
        self.stub = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)

    def connect(self):
        """A connection of its own."""
        return grpc.insecure_channel(self.target, [*OPTIONS, ("grpc.use_local_subchannel_pool", 1)])

    def client(self):
        return InferenceServerClient(self.target, channel_args=OPTIONS)

    def __exit__(self, *exception):
        self.channel.close()
        super().__exit__(*exception)


def datatype_of(array):
    return "BYTES" if array.dtype == object else find_dtype(array.dtype).inference_name


def inputs_of(**arrays):
    return [InferInput(name, a.shape, datatype_of(a)).set_data_from_numpy(a) for name, a in arrays.items()]


def add_tensors(tensors, raw, arrays, typed):
    for name, array in arrays.items():
        datatype = datatype_of(array)
        tensor = tensors.add(name=name, datatype=datatype, shape=array.shape)
        if typed:
            getattr(tensor.contents, LISTS[datatype]).extend(array.reshape(-1).tolist())
        else:
            raw.append(serialize_byte_tensor(array).item() if datatype == "BYTES" else array.tobytes())


def request_of(model, arrays, typed=False, **fields):
    request = service_pb2.ModelInferRequest(model_name=model, **fields)
    add_tensors(request.inputs, request.raw_input_contents, arrays, typed)
    return request


def pad_request(array, amount=1, typed=False, **fields):
    return request_of("pad", {"data": array, "pads": np.full(2 * array.ndim, amount, np.int64)}, typed, **fields)


def read_tensors(tensors, raw):
    arrays = {}
    for index, tensor in enumerate(tensors):
        dtype = object if tensor.datatype == "BYTES" else find_dtype(tensor.datatype).numpy
        if not raw:
            flat = np.array(getattr(tensor.contents, LISTS[tensor.datatype])[:], dtype)
        else:
            flat = deserialize_bytes_tensor(raw[index]) if dtype is object else np.frombuffer(raw[index], dtype)
        arrays[tensor.name] = flat.reshape(tensor.shape[:])
    return arrays


def outputs_of(reply):
    return read_tensors(reply.outputs, reply.raw_output_contents)


def refusal_of(call, *arguments, **options):
    """The status's name and its sentence."""
    try:
        call(*arguments, timeout=30, **options)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    raise AssertionError("the call succeeded")


def held_back(channel, request, release):
    """A call that has begun, and whose message follows once the event is set."""

    def messages():
        if release.wait(60):
            yield request.SerializeToString()

    return channel.stream_unary(INFER, response_deserializer=service_pb2.ModelInferResponse.FromString).future(
        messages()
    )
