"""Published models, each behind a real Triton of its own, and real requests for them."""

import json
import re
import shutil
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np

from tools.upstreams import triton

MINILM, ONNX_MINILM = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
RERANKER, GPT2, T5 = "cross-encoder/ms-marco-MiniLM-L6-v2", "distilbert/distilgpt2", "google-t5/t5-small"
MASKED = ["input_ids", "attention_mask"]
TYPED, DECODED = [*MASKED, "token_type_ids"], [*MASKED, "decoder_input_ids"]
EMBEDDED = {"embedding": [384], "last_hidden_state": [-1, 384]}
CLAUSES = [
    "Rain",
    "the harbour at Bergen stayed closed for a week",
    "Maria Lopez came back from Lisbon in March",
    "nobody on the committee that met on Tuesday had read the report",
    "a cat is taking a long nap on the sofa",
    "Siemens paid 4.2 million euros",
    "who wrote it?",
]


class Published(NamedTuple):
    source: tuple
    """A class of transformers, a model and a dtype; or a model and its ONNX file."""
    keywords: list
    outputs: dict
    tokenizer: str = ONNX_MINILM
    is_nameless: bool = False

    @property
    def inputs(self):
        """Each one's keyword in the model."""
        return {f"INPUT__{place}" if self.is_nameless else key: key for place, key in enumerate(self.keywords)}


_RERANKER = ("AutoModelForSequenceClassification", RERANKER, "float32")
_GPT2, _T5 = ("AutoModelForCausalLM", GPT2, "float32"), ("AutoModelForSeq2SeqLM", T5, "float32")
_NER = ("AutoModelForTokenClassification", "dslim/bert-base-NER", "float32")
_QA = ("AutoModelForQuestionAnswering", "distilbert/distilbert-base-cased-distilled-squad", "float32")
CATALOGUE = {
    "minilm_onnx": Published((ONNX_MINILM, "onnx/model.onnx"), TYPED, EMBEDDED),
    "minilm_nameless": Published((ONNX_MINILM, "onnx/model.onnx"), TYPED[::-1], EMBEDDED, is_nameless=True),
    "minilm_int8": Published((ONNX_MINILM, "onnx/model_quantized.onnx"), TYPED, EMBEDDED),
    "minilm_float32": Published(("AutoModel", MINILM, "float32"), MASKED, EMBEDDED),
    "minilm_float16": Published(("AutoModel", MINILM, "float16"), MASKED, EMBEDDED),
    "minilm_bfloat16": Published(("AutoModel", MINILM, "bfloat16"), MASKED, EMBEDDED),
    "reranker": Published(_RERANKER, TYPED, {"logits": [1]}),
    "ner": Published(_NER, TYPED, {"logits": [-1, 9]}, "google-bert/bert-base-cased"),
    "qa": Published(_QA, MASKED, {"start_logits": [-1], "end_logits": [-1]}, "google-bert/bert-base-cased"),
    "gpt2": Published(_GPT2, [*MASKED, "position_ids"], {"last_logits": [50257]}, GPT2),
    "gpt2_without_positions": Published(_GPT2, MASKED, {"last_logits": [50257]}, GPT2),
    "t5": Published(_T5, DECODED, {"logits": [-1, 32128]}, T5),
    "t5_nameless": Published(_T5, ["decoder_attention_mask", *DECODED], {"logits": [-1, 32128]}, T5, True),
    "t5_generate": Published(_T5, MASKED, {"sequences": [-1]}, T5),
    "wav2vec2": Published(
        ("AutoModelForCTC", "facebook/wav2vec2-base-960h", "float32"), ["input_values"], {"logits": [-1, 32]}
    ),
}


def config_of(model):
    def listed(name, datatype, dims):
        return f'{{ name: "{name}", data_type: TYPE_{datatype}, dims: {dims} }}'

    inputs = [listed(name, "FP32" if key == "input_values" else "INT64", [-1]) for name, key in model.inputs.items()]
    outputs = [listed(name, "INT64" if name == "sequences" else "FP32", dims) for name, dims in model.outputs.items()]
    about = json.dumps({"source": model.source, "keywords": model.inputs, "outputs": list(model.outputs)})
    return f"""
        backend: "python"
        max_batch_size: 16
        input [{", ".join(inputs)}]
        output [{", ".join(outputs)}]
        instance_group [{{ kind: KIND_CPU }}]
        parameters {{ key: "about" value {{ string_value: {json.dumps(about)} }} }}
    """


@contextmanager
def serving(name):
    with tempfile.TemporaryDirectory(prefix="padserve-published-") as folder:
        Path(folder, name, "1").mkdir(parents=True)
        Path(folder, name, "config.pbtxt").write_text(config_of(CATALOGUE[name]))
        shutil.copy(Path(__file__).with_name("model.py"), Path(folder, name, "1"))
        with triton(Path(folder), with_example=False, venv=".venv-transformers") as server:
            yield server


@cache
def tokenizer_of(name):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.no_padding()
    return tokenizer


@cache
def real_sentences():
    """The prose of Python's language reference, which every Python has."""
    paragraphs = (" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
    sentences = (each for paragraph in paragraphs for each in re.split(r"(?<=[a-z)]\.) (?=[A-Z])", paragraph))
    return [each for each in dict.fromkeys(sentences) if re.fullmatch(r"[A-Z][^=|]{10,400}\.", each)]


def request_for(name, seed):
    """A few clauses as the model's own tokenizer has them, or a second or so of a chord."""
    rng = np.random.default_rng(seed)
    if name == "wav2vec2":
        times = np.arange(rng.integers(8000, 16_000))
        return {"input_values": np.sin(np.outer(rng.uniform(0.02, 0.3, 3), times)).sum(0, keepdims=True).astype("f4")}
    first, second = (", and ".join(rng.choice(CLAUSES, rng.integers(1, most))) for most in (5, 3))
    return request_of(name, first, second)


def request_of(name, first, second):
    """The second text is for a model that takes a pair, or for a decoder."""
    model = CATALOGUE[name]
    tokenizer, is_pair = tokenizer_of(model.tokenizer), name in ("reranker", "qa")
    encoded, decoded = tokenizer.encode(first, second if is_pair else None), tokenizer.encode(second).ids
    by_keyword = {
        "input_ids": encoded.ids,
        "attention_mask": encoded.attention_mask,
        "token_type_ids": encoded.type_ids,
        "position_ids": range(len(encoded.ids)),
        "decoder_input_ids": [0, *decoded[:-1]],
        "decoder_attention_mask": [1] * len(decoded),
    }
    return {given: np.array([by_keyword[key]]) for given, key in model.inputs.items()}
