"""A random family of models with names that say nothing. Some can be batched, and some only nearly."""

import numpy as np

from tests.probe.models import IDS, TYPES, WORDS, served

HEADS = ["mean", "max", "last", "tokens", "frames", "label"]
MARKS = ["mask", "lengths", "fractions", "pad id"]
FLAWS = ["unmasked mean", "normalised", "other rows", "padded length", "when long", "when short"]


class Member:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.head, self.mark = rng.choice(HEADS), rng.choice(MARKS)
        self.flaw = rng.choice(FLAWS) if seed % 2 else None
        self.has_ids, self.has_types = self.mark == "pad id" or rng.random() < 0.5, rng.random() < 0.5
        self.vocabulary, self.pad_id, self.stride = rng.choice([9, 300, 30_000]), rng.integers(3), rng.integers(2, 6)
        inputs = {"x": IDS if self.has_ids else ("FP32", [-1, -1, 8])}
        if self.mark == "mask":
            inputs["mark"] = (rng.choice(["INT64", "BOOL", "FP32"]), [-1, -1])
        elif self.mark != "pad id":
            inputs["mark"] = ("INT32" if self.mark == "lengths" else "FP32", [-1, 1][: rng.integers(1, 3)])
        inputs |= {"types": IDS} if self.has_types else {}
        inputs |= {"gain": ("FP32", [-1, 1])} if rng.random() < 0.3 else {}
        self.names = {str(role): f"INPUT__{place}" for place, role in enumerate(rng.permutation(list(inputs)))}
        self.inputs = {name: inputs[role] for role, name in self.names.items()}
        self.model = served(lambda *arrays: self.run(**dict(zip(self.names, arrays, strict=True))), **self.inputs)

    def __repr__(self):
        return repr({key: value for key, value in vars(self).items() if key not in ("model", "inputs")})

    def run(self, x, mark=None, types=None, gain=1):
        rows, width = x.shape[:2]
        if self.mark in ("mask", "pad id"):
            is_content = x != self.pad_id if mark is None else mark != 0
        else:
            counts = mark if self.mark == "lengths" else np.round(mark * width)
            is_content = np.arange(width) < counts.reshape(rows, 1)
        h = (WORDS[: self.vocabulary][x] if self.has_ids else x) + (0 if types is None else TYPES[types])
        h = np.tanh(self.with_flaw(h) * np.reshape(gain, (-1, 1, 1))).astype("f4")
        seen = is_content[..., None]
        mean = np.where(seen, h, 0).sum(1) / (width if self.flaw == "unmasked mean" else seen.sum(1))
        if self.head == "max":
            return {"y": np.where(seen, h, -np.inf).max(1) + mean}
        if self.head == "last":
            return {"y": h[np.arange(rows), width - 1 - is_content[:, ::-1].argmax(1)] + mean}
        if self.head == "label":
            return {"y": mean.argmax(1), "score": mean.max(1)}
        step = self.stride if self.head == "frames" else 1
        return {"y": mean if self.head == "mean" else h[:, step // 2 :: step] + mean[:, None]}

    def with_flaw(self, h):
        width = h.shape[1]
        flawed = {
            "normalised": lambda: h - h.mean(1, keepdims=True) / 2,
            "other rows": lambda: h + h[:, :1].mean(0) / 8,
            "padded length": lambda: h * (1 + np.log(width) / 20),
            "when long": lambda: h + (width > 100),
            "when short": lambda: h + (width < 3),
        }
        return flawed.get(self.flaw, lambda: h)()

    def request(self, rng):
        """As a client would send it to the model itself."""
        rows, width = rng.integers(1, 3), rng.choice([1, 2, 3, 7, 12, 30, 61, 150])
        shape = (rows, width)
        by_role = {
            "x": rng.integers(3, self.vocabulary, shape) if self.has_ids else rng.normal(rng.normal(), 1, (*shape, 8)),
            "mark": np.full(shape if self.mark == "mask" else (rows, 1), width if self.mark == "lengths" else 1),
            "types": (np.arange(width) > rng.integers(width, size=(rows, 1))),
            "gain": rng.uniform(0.5, 2, (rows, 1)),
        }
        dtypes = {"INT64": "i8", "INT32": "i4", "FP32": "f4", "BOOL": "?"}
        sent = {name: by_role[role].astype(dtypes[self.inputs[name][0]]) for role, name in self.names.items()}
        return {name: array[:, 0] if len(self.inputs[name][1]) == 1 else array for name, array in sent.items()}
