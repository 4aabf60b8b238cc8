"""Call the model `pad`, which is ONNX's Pad, with NVIDIA's stock client."""

import os

import numpy as np
from tritonclient.http import InferenceServerClient, InferInput

data = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
pads = np.array([0, 2, 0, 1], np.int64)  # all begins, then all ends
inputs = [
    InferInput("data", data.shape, "FP32").set_data_from_numpy(data),
    InferInput("pads", pads.shape, "INT64").set_data_from_numpy(pads),
]

scheme, address = os.environ.get("PADSERVE_URL", "http://127.0.0.1:8000").split("://")
with InferenceServerClient(address, ssl=scheme == "https") as client:
    result = client.infer("pad", inputs, parameters={"mode": "reflect"})

print(result.as_numpy("output").tolist())
