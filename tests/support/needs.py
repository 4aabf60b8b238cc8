"""What some tests need of the machine. With PADSERVE_TEST_STRICT set, as in CI, a missing tool is a failure."""

import importlib
import json
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def missing(reason):
    if os.environ.get("PADSERVE_TEST_STRICT"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def need_program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or missing(f"{name} is not installed")


def shared_lines(name):
    """The records of a JSON Lines file of other people's data, which is kept outside the project."""
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is public test data kept in ../shared, which is absent")
    return [json.loads(line) for line in (SHARED / name).read_text().splitlines()]


def need_module(name):
    """Like `pytest.importorskip`, but a failure in strict mode."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        missing(f"{name} is not installed")
