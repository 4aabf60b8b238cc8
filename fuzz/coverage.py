"""Lets the fuzzer see which branches an input takes."""

import sys
from contextlib import AbstractContextManager

import atheris


def instrumented(*packages: str) -> AbstractContextManager[object]:
    # atheris cannot instrument what an editable install's finder loads, so Python's own finders go first.
    sys.meta_path.sort(key=lambda finder: "editable" in type(finder).__module__)
    return atheris.instrument_imports(include=packages)
