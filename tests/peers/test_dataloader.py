"""The DataLoader example against Hugging Face's collator. It downloads a tokenizer."""

import runpy

import pytest

from tests.support.needs import ROOT

pytestmark = pytest.mark.peers


def test_the_dataloader_example():
    import torch
    from transformers import DataCollatorWithPadding

    example = runpy.run_path(str(ROOT / "examples/dataloader.py"), run_name="__main__")
    collator, dataset = DataCollatorWithPadding(example["tokenizer"], pad_to_multiple_of=8), example["dataset"]
    expected = [dict(collator(dataset[:2])), dict(collator(dataset[2:]))]
    torch.testing.assert_close(example["batches"], expected, rtol=0, atol=0)
