"""Makes the client that suits an upstream's URL. Its library is loaded only then."""

from padserve.gateway.rule import UpstreamTable
from padserve.gateway.upstreams.base import Upstream
from padserve.loading import LOADING


def connect(table: UpstreamTable, default_model: str, budget_bytes: int) -> Upstream:
    model = table.model or default_model
    if table.url.startswith("grpc:"):
        with LOADING:
            from padserve.gateway.upstreams.grpc import GrpcUpstream
        return GrpcUpstream(table, model, budget_bytes)
    with LOADING:
        from padserve.gateway.upstreams.rest import RestUpstream
    return RestUpstream(table, model)
