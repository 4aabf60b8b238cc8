"""A real tokenizer and model give the same embeddings whether padserve or the tokenizer pads."""

import runpy

import numpy as np
import pytest

from tests.support.needs import ROOT

pytestmark = [pytest.mark.pipeline, pytest.mark.timeout(900)]


def test_embeddings_equal_those_of_the_tokenizers_own_padding(server, monkeypatch):
    monkeypatch.setenv("PADSERVE_URL", server.url)
    example = runpy.run_path(str(ROOT / "examples/embeddings.py"))
    assert len(set(map(len, example["sequences"]))) > 1, "nothing was left for padserve to pad"

    from tokenizers import Padding  # of the optional group, so not there to import at collection

    example["tokenizer"].padding = Padding()
    encodings = example["tokenizer"].compile().encode_batch(example["SENTENCES"])
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)

    np.testing.assert_array_equal(example["ids"], ids, strict=True)
    np.testing.assert_array_equal(example["mask"], mask, strict=True)
    np.testing.assert_array_equal(example["embeddings"], example["embed"](ids, mask))
    cat, kitten, rates = example["embeddings"]
    assert cat @ kitten > 0.5 > 0.2 > cat @ rates
