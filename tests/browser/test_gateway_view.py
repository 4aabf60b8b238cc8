"""The live view of the gateway models."""

from playwright.sync_api import expect

import padserve
from tests.gateway.models import sentence


def test_follows_the_batches_and_the_upstream(visit, proxied, gateway_pair):
    upstream, server = gateway_pair
    page = visit(proxied(server))
    expect(page.locator("#gateways strong")).to_have_text(["detect", "text"])
    model = page.locator("#gateways li", has_text="pads ids")
    expect(model.locator(".pill")).to_have_text("upstream ready")
    with padserve.Client(server.url) as client:
        client.infer("text", {"ids": sentence(3, rows=5)})
    expect(model).to_contain_text("Means of the last 10 seconds")
    expect(model.locator("dd").nth(0)).to_have_text("5.0 of 8")
    expect(model.locator("dd").nth(1)).to_have_text("25%")
    for is_ready, state in [(False, "down"), (True, "ready")]:
        upstream.models["text"].is_ready = is_ready
        server.http.get("/v2/models/text/ready")  # sooner than the server's own next probe
        expect(model.locator(".pill")).to_have_text(f"upstream {state}")


def test_says_so_when_there_is_none(visit, server):
    expect(visit(server.url).locator("#no-gateways")).to_be_visible()
