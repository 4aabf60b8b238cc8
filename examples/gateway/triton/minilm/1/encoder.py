"""all-MiniLM-L6-v2 in ONNX Runtime, on one core. The first run downloads it (90 MB)."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download


class Encoder:
    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        self.session = onnxruntime.InferenceSession(path, options)

    def __call__(self, input_ids: np.ndarray, attention_mask: np.ndarray) -> dict[str, np.ndarray]:
        """Each token's vector, and their mean at unit length."""
        feed = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": np.zeros_like(input_ids)}
        [tokens] = self.session.run(None, feed)
        sums = (tokens * attention_mask[..., None].astype(np.float32)).sum(axis=1)
        return {"embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True), "last_hidden_state": tokens}
