"""Every route, as an `Endpoint`."""

from padserve.server.http.routes import (
    benchmark,
    calculators,
    letterbox,
    models,
    operations,
    pages,
    raw,
    tensors,
    v1_infer,
    v2,
)

ENDPOINTS = [
    endpoint
    for module in (tensors, raw, letterbox, v1_infer, calculators, models, operations, benchmark, v2, pages)
    for endpoint in module.ENDPOINTS
]
