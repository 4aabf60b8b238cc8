"""Mappings against Hugging Face's collators, with a tokenizer that is made here."""

import random

import numpy as np
import pytest

import padserve
from tests.support.needs import need_module

pytestmark = [
    pytest.mark.peers,
    pytest.mark.parametrize("side", ["right", "left"]),
    pytest.mark.parametrize("multiple", [None, 8]),
]
WORDS = ["[UNK]", "[PAD]", *"abcdefgh"]


def tokenized(side):
    tokenizers, transformers, generator = need_module("tokenizers"), need_module("transformers"), random.Random(0)
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: id for id, word in enumerate(WORDS)}, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", padding_side=side)
    texts = [" ".join(generator.choices(WORDS[2:], k=generator.randint(1, 20))) for _ in range(16)]
    return transformers, tokenizer, [tokenizer(text) for text in texts]


def check(items, collator, side, multiple):
    fit = {"multiple": multiple, "align": "start" if side == "right" else "end"}
    values = {key: value for key, value in {"input_ids": 1, "labels": -100}.items() if key in items[0]}
    ours, theirs = padserve.collate(items, fit=fit, pad_value=values), collator(items)
    assert ours.keys() == theirs.keys()
    for key in ours:
        np.testing.assert_array_equal(ours[key], theirs[key], strict=True)
    made = padserve.collate([{"input_ids": item["input_ids"]} for item in items], fit=fit, mask={"input_ids": "mask"})
    np.testing.assert_array_equal(made["mask"], theirs["attention_mask"], strict=True)


def test_with_padding(side, multiple):
    transformers, tokenizer, items = tokenized(side)
    collator = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=multiple, return_tensors="np")
    check([{**item, "score": index} for index, item in enumerate(items)], collator, side, multiple)


def test_for_seq2seq(side, multiple):
    transformers, tokenizer, items = tokenized(side)
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, pad_to_multiple_of=multiple, return_tensors="np")
    check([{**item, "labels": item["input_ids"][::2]} for item in items], collator, side, multiple)
