import pytest
from click.testing import CliRunner

from padserve.cli import main
from tests.probe.models import MODELS
from tests.support.upstream import MockUpstream


@pytest.fixture(scope="module")
def mock():
    with MockUpstream(**MODELS) as server:
        yield server


@pytest.fixture
def probe(mock):
    def run(name, *arguments, url=mock.url):
        mock.batches.clear()
        return CliRunner().invoke(main, ["probe", url, name, *map(str, arguments)], catch_exceptions=False)

    return run
