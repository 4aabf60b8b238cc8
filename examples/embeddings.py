"""Sentence embeddings from all-MiniLM-L6-v2 in ONNX Runtime, with the batch collated by padserve.

The first run downloads the model (90 MB).
"""

import os

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import padserve

MODEL = "Xenova/all-MiniLM-L6-v2"
PAD_ID = 0
SENTENCES = ["A cat sleeps.", "The kitten is taking a long nap on the sofa.", "Interest rates rose again in March."]

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.padding = None
encoder = tokenizer.compile()
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))


def embed(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The mean of each sentence's token vectors, at unit length."""
    tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
    sums = (tokens * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


sequences = [encoding.ids for encoding in encoder.encode_batch(SENTENCES)]
with padserve.Client(os.environ.get("PADSERVE_URL", "http://127.0.0.1:8000")) as remote:
    ids, mask = remote.collate(sequences, dtype="int64", pad_value=PAD_ID, mask="int64")
embeddings = embed(ids, mask)

for sentence, similarity in zip(SENTENCES, embeddings @ embeddings[0], strict=True):
    print(f"{similarity:5.2f}  {sentence}")
