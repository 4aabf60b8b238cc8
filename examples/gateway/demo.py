"""MiniLM behind Triton, with padserve in front: sentences sent at once get the embeddings that they get alone.

Run it with `make demo-gateway`. It starts both servers on loopback, and stops them again.
"""

import asyncio
import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tritonclient.http.aio import InferenceServerClient, InferInput, InferRequestedOutput

from tools.upstreams import MINILM, gateway, triton

TOLERANCE = 1e-5
SUBJECTS = ["A cat", "The old night watchman", "Rain", "Nobody on the committee that met on Tuesday"]
ENDINGS = ["sleeps.", "came back in March.", "is taking a long nap on the sofa.", "kept the harbour closed for a week."]
SENTENCES = [f"{subject} {ending}" for subject in SUBJECTS for ending in ENDINGS]


async def embed(client: InferenceServerClient, ids: np.ndarray) -> np.ndarray:
    """NVIDIA's stock client, which cannot tell padserve from Triton."""
    tensors = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    inputs = [InferInput(name, x.shape, "INT64").set_data_from_numpy(x) for name, x in tensors.items()]
    result = await client.infer("minilm", inputs, outputs=[InferRequestedOutput("embedding")])
    return result.as_numpy("embedding")[0]


async def main() -> int:
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    sequences = [np.array([tokenizer.encode(sentence).ids]) for sentence in SENTENCES]

    with triton() as upstream, gateway(upstream.url, minilm=MINILM) as padserve:
        async with InferenceServerClient(f"127.0.0.1:{upstream.port}") as client:
            alone = [await embed(client, ids) for ids in sequences]
        async with InferenceServerClient(f"127.0.0.1:{padserve.port}") as client:
            together = await asyncio.gather(*(embed(client, ids) for ids in sequences))
        rows, batches = (padserve.metric(f"padserve_gateway_batch_rows_{part}") for part in ("sum", "count"))

    differences = np.abs(np.subtract(alone, together)).max(axis=1)
    print("tokens  difference  sentence")
    for sentence, ids, difference in zip(SENTENCES, sequences, differences, strict=True):
        print(f"{ids.size:6}  {difference:10.1e}  {sentence}")
    print(f"\n{rows:.0f} requests reached Triton as {batches:.0f} batch(es), of {rows / batches:.1f} rows on average.")
    is_same = differences.max() <= TOLERANCE
    print(f"The embeddings are {'' if is_same else 'NOT '}those that Triton gives each sentence alone.")
    return int(not is_same)


sys.exit(asyncio.run(main()))
