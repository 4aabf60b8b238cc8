"""Loading on first use, in a way that a fork cannot interrupt.

A child that is forked while another thread imports a module inherits that module's lock with no thread to release it.
So a fork waits for whatever is being loaded. That includes validation in process, since pydantic sets parts of itself
up, under locks of its own, the first time that it needs them.
"""

import logging  # noqa: F401  Imports take its lock, so a fork must take that after ours: hooks run in reverse order.
import os
import threading
from importlib import import_module
from types import ModuleType

LOADING = threading.RLock()
os.register_at_fork(before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=LOADING.release)


def load(name: str) -> ModuleType:
    with LOADING:
        return import_module(name)
