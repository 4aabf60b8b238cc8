import pytest

from tests.support.needs import need_module


@pytest.fixture
def cuda():
    if not need_module("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda", "side-stream"])
def device(request):
    name = "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")
    if request.param != "side-stream":
        yield name
        return
    torch = need_module("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        yield name
