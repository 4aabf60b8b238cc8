"""One gateway in front of one mock, for the tests that need no server of their own."""

import pytest

import padserve
from tests.gateway.models import FILES, mock_models
from tests.support.upstream import MockUpstream
from tools.upstreams import gateway as start_gateway


@pytest.fixture(scope="package")
def pair():
    with MockUpstream(**mock_models()) as mock, start_gateway(mock.url, **FILES) as server:
        yield mock, server
        assert "Traceback" not in server.log


@pytest.fixture
def upstream(pair):
    pair[0].batches.clear()
    yield pair[0]
    pair[0].models.update(mock_models())


@pytest.fixture
def gateway(pair, upstream):
    return pair[1]


@pytest.fixture
def client(gateway):
    with padserve.Client(gateway.url) as client:
        yield client
