"""The live view of the gateway models."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

import padserve
from tests.gateway.models import CRASHING, TEXT, at_once, file, mock_models, sentence, text
from tests.playground.pages import KEY, settle
from tests.support.server import Server
from tests.support.upstream import MockUpstream
from tools.upstreams import gateway

_NOTE_STATES = """() => {
    const view = document.getElementById("gateway");
    window.states = new Set();
    new MutationObserver(() => states.add(view.dataset.state)).observe(view, { attributes: true });
}"""
_SKIP_AHEAD = "() => { const now = performance.now.bind(performance); performance.now = () => now() + 11000 }"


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


def test_says_so_when_there_is_none_and_a_link_lands_on_it(visit, server):
    page = visit(server.url, "/#gateway")
    expect(page.locator("#no-gateways")).to_be_visible()
    settle(page)
    expect(page.locator("#gateway")).to_be_in_viewport(ratio=0.99)


def test_follows_a_server_that_loses_its_key_gains_a_model_and_then_hangs_fails_and_drifts(visit, tmp_path):
    with Server("--api-key", KEY) as server:
        page = visit(server.url)
        expect(page.get_by_label("API key")).to_be_visible()
    with (
        MockUpstream(**mock_models()) as upstream,
        Server("--models", tmp_path, "--watch-models", port=server.port) as server,
        padserve.Client(server.url, retries=0) as client,
    ):
        expect(page.get_by_label("API key")).to_be_hidden()
        expect(page.locator("#no-gateways")).to_be_visible()
        expect(page.locator("#result td").first).to_be_visible()
        page.evaluate(_NOTE_STATES)

        rule = file("text", TEXT.format(""), "max_size = 2", wait=300, audit="")
        (tmp_path / "text.toml").write_text(rule.replace("http://127.0.0.1:1", upstream.url))
        model, pill = page.locator("#gateways li"), page.locator("#gateways .pill")
        expect(model).to_contain_text("In all: 0 requests")
        expect(page.locator("#no-gateways")).to_be_hidden()

        gate = threading.Event()
        upstream.models["text"].run = lambda ids, mask: gate.wait(30) and text(ids * 0 + CRASHING, mask)
        with ThreadPoolExecutor(1) as thread:
            hung = thread.submit(client.infer, "text", {"ids": sentence(3, rows=2)})
            expect(pill).to_have_text("waiting for answers")
            expect(model).to_contain_text("1 in progress")
            gate.set()
        assert isinstance(hung.exception(), padserve.UpstreamFailed)
        expect(pill).to_have_text("every request fails")
        expect(model).to_contain_text(re.compile(r"(0\.[1-9]) requests and \1 failures a second \(status 502\)"))

        page.evaluate(_SKIP_AHEAD)
        expect(pill).to_have_text("requests failed earlier")
        upstream.models["text"].run = text
        client.infer("text", {"ids": sentence(3)})
        expect(pill).to_have_text("upstream ready")

        upstream.models["text"].run = lambda ids, mask: text(ids, mask * 0 + 1)  # It adds up the padding too.
        while not server.metric("padserve_gateway_drift"):
            at_once(lambda ids: client.infer("text", {"ids": ids}), [sentence(1) * 0 + 1, sentence(9)])
        expect(pill).to_have_text("answers drift")
        expect(model).to_contain_text(re.compile("Not batched: drift: .* padserve probe"))
        expect(model).to_contain_text(re.compile("of which 1 failed. Audits: 0 passed, [1-9] failed"))
        assert page.evaluate("[...states]") == ["current"], "a poll dimmed the view"


def test_names_a_files_fault_and_follows_the_proof(visit):
    sound = file("text", TEXT.format(""), "max_size = 4", wait=30, audit="")
    with (
        MockUpstream(**mock_models()) as upstream,
        gateway(upstream.url, sound=sound, wrong=sound.replace("ids", "words")) as server,
        padserve.Client(server.url) as client,
    ):
        page = visit(server.url)
        sound, wrong = (page.locator("#gateways li", has_text=f"pads {name}") for name in ("ids", "words"))
        expect(wrong.locator(".pill")).to_have_text("cannot serve")
        expect(wrong.locator(".warning")).to_contain_text("words")
        expect(sound).to_contain_text("Proving")
        while server.metric('padserve_gateway_proven_length{model="sound"}') < 9:
            at_once(lambda ids: client.infer("sound", {"ids": ids}), [sentence(2), sentence(9)])
        length = int(server.metric('padserve_gateway_proven_length{model="sound"}'))
        expect(sound).to_contain_text(f"up to a padded length of {length}.")
