"""MiniLM behind Triton: padserve works out its file, stands in front of it, and gives the same embeddings sooner.

Run it with `make demo-gateway`. It starts both servers on loopback, and leaves them up until Ctrl-C.
"""

import asyncio
import json
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tritonclient.http.aio import InferenceServerClient, InferInput, InferRequestedOutput

from tools.upstreams import gateway, triton

TOLERANCE = 1e-5
SUBJECTS = ["A cat", "The old night watchman", "Rain", "Nobody on the committee that met on Tuesday"]
ENDINGS = ["sleeps.", "came back in March.", "is taking a long nap on the sofa.", "kept the harbour closed for a week."]
SENTENCES = [f"{subject} {ending}" for subject in SUBJECTS for ending in ENDINGS]


async def embed(client: InferenceServerClient, ids: np.ndarray, width: int) -> np.ndarray:
    """NVIDIA's stock client, which cannot tell padserve from Triton. It pads to `width`, as many clients do."""
    amounts = [(0, 0), (0, max(width - ids.size, 0))]
    tensors = {"input_ids": np.pad(ids, amounts), "attention_mask": np.pad(np.ones_like(ids), amounts)}
    inputs = [InferInput(name, x.shape, "INT64").set_data_from_numpy(x) for name, x in tensors.items()]
    result = await client.infer("minilm", inputs, outputs=[InferRequestedOutput("embedding")])
    return result.as_numpy("embedding")[0]


async def embed_all(port: int, sequences: list[np.ndarray], width: int) -> tuple[np.ndarray, float]:
    """The embeddings of requests sent at once, and how many were answered a second."""
    async with InferenceServerClient(f"127.0.0.1:{port}") as client:
        start = time.perf_counter()
        embeddings = await asyncio.gather(*(embed(client, ids, width) for ids in sequences))
        return np.array(embeddings), len(sequences) / (time.perf_counter() - start)


def compare(triton_port: int, padserve_port: int, sequences: list[np.ndarray]) -> bool:
    """Whether both servers give the same embeddings."""
    print("\nrequests a second      Triton  padserve    gain  difference")
    differences = []
    for title, width, repeats in (("sentences as they are", 0, 32), ("padded to 512", 512, 2)):
        direct, before = asyncio.run(embed_all(triton_port, sequences * repeats, width))
        batched, after = asyncio.run(embed_all(padserve_port, sequences * repeats, width))
        differences.append(np.abs(direct - batched).max())
        print(f"{title:21}{before:8.1f}{after:10.1f}{after / before:7.1f}x{differences[-1]:12.1e}")
    is_same = max(differences) <= TOLERANCE
    print(f"\nThe embeddings are {'' if is_same else 'NOT '}those that Triton gives each sentence alone.")
    return is_same


def main() -> int:
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    sequences = [np.array([tokenizer.encode(sentence).ids]) for sentence in SENTENCES]

    print("Starting Triton with MiniLM.")
    with triton() as upstream:
        probe = ["padserve", "probe", upstream.url, "minilm", "--trim"]
        print("\n$", *probe)
        file = subprocess.run([sys.executable, "-m", *probe], stdout=subprocess.PIPE, text=True, check=True).stdout
        print(f"\n{file}\nStarting padserve with that file.")
        with gateway(upstream.url, minilm=file) as padserve:
            if not compare(upstream.port, padserve.port, sequences):
                return 1
            ids = {"name": "input_ids", "datatype": "INT64", "shape": sequences[0].shape, "data": sequences[0].tolist()}
            body = json.dumps({"inputs": [ids], "outputs": [{"name": "embedding"}]})
            print(f"\nTriton is at {upstream.url}, and padserve at {padserve.url}. Try it, with no mask:\n")
            print(f"  curl {padserve.url}/v2/models/minilm/infer -d '{body}'")
            print(f"  curl -s {padserve.url}/metrics | grep ^padserve_gateway\n")
            with suppress(KeyboardInterrupt):
                print("Ctrl-C stops both.")
                signal.pause()
    return 0


sys.stdout.reconfigure(line_buffering=True)
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.default_int_handler)
sys.exit(main())
