"""Fixtures that every test may use."""

import pytest

from padserve.backends.registry import local_registry
from padserve.errors import BackendUnavailable
from tests.support.needs import ROOT, missing
from tests.support.server import Server


@pytest.fixture(scope="session")
def server():
    """With the defaults, the example models, and whatever OpenCL devices there are."""
    with Server("--models", ROOT / "examples/models", env={}) as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture(scope="session")
def opencl():
    try:
        return local_registry().choose("opencl", 0)
    except BackendUnavailable as error:
        missing(error.message)


@pytest.fixture(params=["cpu", "opencl", "reference"])
def backend(request):
    """Each backend's name."""
    if request.param == "opencl":
        request.getfixturevalue("opencl")
    return request.param
