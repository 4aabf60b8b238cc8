"""Makes the client that suits each of an upstream's URLs. Its library is loaded only then."""

from collections.abc import Sequence

from padserve.formats.urls import protocol_of
from padserve.gateway.rule import RuleFile
from padserve.gateway.tables import UpstreamTable
from padserve.gateway.upstreams.base import Upstream
from padserve.gateway.upstreams.replicas import Replicas
from padserve.loading import LOADING
from padserve.service.settings import Settings


def connect_model(settings: Settings, file: RuleFile) -> Replicas:
    """A file with no URL has those of `--upstream` that speak the first one's protocol, and their key."""
    table = file.rule.upstream
    urls, key = table.url, table.api_key
    if not urls and not settings.upstream:
        urls = table.default_url
    elif not urls:
        urls = tuple(url for url in settings.upstream if protocol_of(url) == protocol_of(settings.upstream[0]))
        key = key or settings.upstream_key
    return _connect(settings, urls, file.upstream_model, key, table)


def connect_server(settings: Settings, urls: Sequence[str]) -> Replicas:
    """For some of `--upstream`."""
    return _connect(settings, urls, None, settings.upstream_key, UpstreamTable.model_construct())


def _connect(
    settings: Settings, urls: Sequence[str], model: str | None, key: str | None, table: UpstreamTable
) -> Replicas:
    upstreams: list[Upstream] = []
    for url in urls:
        if protocol_of(url) == "grpc":
            with LOADING:
                from padserve.gateway.upstreams.grpc import GrpcUpstream
            upstreams.append(GrpcUpstream(url, model, key, table, settings.max_inflight_bytes))
        else:
            with LOADING:
                from padserve.gateway.upstreams.rest import RestUpstream
            upstreams.append(RestUpstream(url, model, key, table))
    return Replicas(upstreams, table.concurrency, table.version)
