"""A DataLoader whose workers batch a real tokenizer's output. The first run downloads the tokenizer."""

from functools import partial

from torch.utils.data import DataLoader
from transformers import AutoTokenizer

import padserve.torch

REVIEWS = [("A joy.", 1), ("Two hours that I will never get back.", 0), ("See it twice.", 1), ("No.", 0)]

if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")
    dataset = [{**tokenizer(text), "labels": label} for text, label in REVIEWS]
    collate = partial(padserve.torch.collate, fit={"multiple": 8}, pad_value={"input_ids": tokenizer.pad_token_id})
    batches = list(DataLoader(dataset, batch_size=2, collate_fn=collate, num_workers=2))
    for batch in batches:
        print({key: list(tensor.shape) for key, tensor in batch.items()})
