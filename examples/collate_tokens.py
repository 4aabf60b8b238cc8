"""Stack token sequences of different lengths into one batch, with its attention mask."""

import os

import padserve

sequences = [[101, 7592, 102], [101, 2129, 2024, 2017, 1029, 102], [101, 102]]

with padserve.Client(os.environ.get("PADSERVE_URL", "http://127.0.0.1:8000")) as remote:
    ids, mask = remote.collate(sequences, dtype="int64", fit={"multiple": 8}, pad_value=0, mask="int64")

print(ids.tolist())
print(mask.tolist())
