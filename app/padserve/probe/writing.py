"""A proven draft as a commented TOML file."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from padserve.probe.draft import Draft

_COMMENT_COLUMN = 36
_COMMENTS = {
    "api_key_env": "the variable that holds its key",
    "sizes": "it takes no other number of rows",
    "max_size": "it refused twice as many rows",
    "like": "as long as that, and placed as it is",
    "mask": "padded if a client sends it, and made if not",
    "positions": "made if a client leaves them out",
    "lengths": "made if a client leaves them out",
    "fractions": "scaled if a client sends them, and made if not",
    "trim": "a client's own padding is cut off first",
    "pad_value": "0 would change the answer",
    "mode": "zeros would change the answer",
    "unpad": "cut back to each client's length",
    "length": "that output says how much to keep",
    "on_drift": "if padding ever changes an answer, stop batching",
    "tolerance": "as the probe was given",
}
_OF_A_FIT = {
    "align": "padded at the start",
    "min_shape": "no shorter length is taken",
    "multiple": "only these lengths are taken",
    "buckets": "no other length that was tried is taken",
    "max_shape": "no longer length is taken",
}


def write_file(
    draft: Draft, upstream: Mapping[str, Any], batch: Mapping[str, Any], audit: Mapping[str, Any], proof: str
) -> str:
    """`proof` says what was measured."""
    lines = ["# Written by padserve probe. Probe again when the model changes.", f"# {proof}"]
    if not draft.inputs:
        lines.append("# No input is ragged, so requests of one shape are joined as they are.")
    lines += _table("upstream", upstream)
    lines += _table("batch", batch) if batch else []
    for name, table in draft.inputs.items():
        lines += _table(f"inputs.{_key(name)}", table, axes="ragged; axis 0 is the rows of a batch")
        if _may_be_positions(draft, name):
            lines.append("# Clients must send this. If it holds positions, probe with a sample, which shows that.")
    for name, table in draft.outputs.items():
        lines += _table(f"outputs.{_key(name)}", table, axes="where this output is ragged")
        if table.keys() & {"factor", "offset", "stride"}:
            lines.append("# A length of n gives (n * factor + offset) // stride.")
    return "\n".join([*lines, *_table("audit", audit), ""])


def _may_be_positions(draft: Draft, name: str) -> bool:
    each, is_at_the_end = draft.recipe.inputs[name], draft.at_the_start.intersection(draft.ragged[name].values())
    is_unknown = not each.sampled and not draft.recipe.is_binary(name) and each.dtype.kind in "iu"
    return "like" in draft.inputs[name] and bool(is_at_the_end) and is_unknown


def spell(value: Any) -> str:
    """As TOML has it."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {spell(each)}" for key, each in value.items()) + " }"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else spell(name)


def _table(title: str, table: Mapping[str, Any], **comments: str) -> Iterator[str]:
    yield f"\n[{title}]"
    for key, value in table.items():
        line, comment = f"{key} = {spell(value)}", (_COMMENTS | comments).get(key)
        if key == "fit":
            comment = "; ".join(_OF_A_FIT[each] for each in value if each in _OF_A_FIT)
        yield f"{line:{_COMMENT_COLUMN - 2}}  # {comment}" if comment else line
