"""Published models in Triton's Python backend. The config's parameters say which, and what its inputs stand for."""

import json

import numpy as np
import triton_python_backend_utils as triton


def in_transformers(kind, name, dtype, outputs):
    import torch
    import transformers

    torch.set_num_threads(1)
    network = getattr(transformers, kind).from_pretrained(name, dtype=getattr(torch, dtype)).eval()

    @torch.inference_mode()
    def run(**inputs):
        tensors = {key: torch.tensor(array) for key, array in inputs.items()}
        if outputs == ["last_logits"]:
            return {"last_logits": network(**tensors, logits_to_keep=1).logits[:, -1].numpy()}
        if outputs == ["sequences"]:
            return {"sequences": network.generate(**tensors, max_new_tokens=12).numpy()}
        given = network(**tensors)
        return {key: given[key].float().numpy() for key in outputs if key != "embedding"}

    return run


def in_onnx_runtime(name, file):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(name, file), options)
    return lambda **inputs: {"last_hidden_state": session.run(None, inputs)[0]}


class TritonPythonModel:
    def initialize(self, arguments):
        config = json.loads(arguments["model_config"])
        about = json.loads(config["parameters"]["about"]["string_value"])
        self.keywords, source = about["keywords"], about["source"]
        self.run = in_onnx_runtime(*source) if len(source) == 2 else in_transformers(*source, about["outputs"])

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        inputs = {self.keywords[tensor.name()]: tensor.as_numpy() for tensor in request.inputs()}
        try:
            outputs = self.run(**inputs)
        except Exception as error:
            return triton.InferenceResponse(error=triton.TritonError(str(error)))
        if "last_hidden_state" in outputs:
            sums = (outputs["last_hidden_state"] * inputs["attention_mask"][..., None]).sum(axis=1)
            outputs["embedding"] = (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)
        return triton.InferenceResponse([triton.Tensor(n, outputs[n]) for n in request.requested_output_names()])
