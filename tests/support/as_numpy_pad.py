"""A pytest plugin that puts `padserve.numpy.pad` in the place of `numpy.pad`, and counts its own runs."""

import numpy as np

import padserve.numpy

np.pad = padserve.numpy.pad
_run, _calls = padserve.numpy._run, []
padserve.numpy._run = lambda *arguments: _calls.append(1) or _run(*arguments)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{len(_calls)} calls on the kernels")
