"""Every route, as an `Endpoint`."""

from padserve.server.http.routes import (
    benchmark,
    calculators,
    inference,
    letterbox,
    models,
    operations,
    pages,
    raw,
    tensors,
)

ENDPOINTS = [
    endpoint
    for module in (tensors, raw, letterbox, calculators, models, operations, benchmark, inference, pages)
    for endpoint in module.ENDPOINTS
]
