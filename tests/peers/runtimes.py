"""Runs a model file, or one pad, in the runtime that defines it. None stands for a refusal."""

from tests.support.needs import need_module


def litert(data, tensor):
    module = need_module("ai_edge_litert.interpreter")
    try:
        interpreter = module.Interpreter(
            model_content=data, experimental_op_resolver_type=module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], tensor)
        interpreter.invoke()
    except RuntimeError:
        return None
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def onnx_runtime(data, tensor):
    module = need_module("onnxruntime")
    options = module.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    errors = module.capi.onnxruntime_pybind11_state
    try:
        session = module.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        return session.run(None, {session.get_inputs()[0].name: tensor})[0]
    except (errors.Fail, errors.InvalidArgument, errors.RuntimeException):
        return None


def pytorch(tensor, paddings, mode, value):
    torch = need_module("torch")
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    try:
        return torch.nn.functional.pad(torch.from_numpy(tensor), paddings, mode, value).numpy()
    except RuntimeError:
        return None
