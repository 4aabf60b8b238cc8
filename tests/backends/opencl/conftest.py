import pyopencl as cl
import pytest

from padserve.backends.gpu import grids
from padserve.backends.opencl import OpenCLBackend, find_devices
from padserve.errors import BackendUnavailable
from tests.support.needs import missing


@pytest.fixture(scope="session")
def device():
    try:
        return find_devices()[0]
    except BackendUnavailable as error:
        missing(error.message)


@pytest.fixture(scope="package", autouse=True)
def _repeat_in_small_tensors():
    """A work item writes several vectors only in tensors of many megabytes, unless this bound is lifted."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grids, "_LEAST_WORK_ITEMS", 0)
        yield


@pytest.fixture(scope="package")
def mapped(device):
    return OpenCLBackend(device, staged=False, slab_bytes=1000)


@pytest.fixture(scope="package")
def staged(device):
    """With slabs so small that most tensors need several."""
    return OpenCLBackend(device, staged=True, slab_bytes=1000)


@pytest.fixture(scope="package", params=["mapped", "staged"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
def queue(device):
    context = cl.Context([device])  # Kept, because Intel's runtime refuses a queue whose context was dropped.
    yield cl.CommandQueue(context)  # noqa: PT022
