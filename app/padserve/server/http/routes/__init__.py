"""Every route, as an `Endpoint`."""

from padserve.server.http.routes import (
    benchmark,
    calculators,
    gateway,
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
    for module in (tensors, raw, letterbox, gateway, calculators, models, operations, benchmark, inference, pages)
    for endpoint in module.ENDPOINTS
]
