"""A server that is slow, gone, or guarded by a key."""

import json
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.playground.pages import (
    KEY,
    PREFIX,
    amounts,
    cells,
    copied,
    enter,
    paste,
    settle,
)
from tests.support.needs import need_program


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_a_late_reply_does_not_replace_a_newer_one(page):
    # This holds back the next pad's reply, and ignores aborts, as a reply that has already arrived does.
    page.evaluate(
        """() => {
            const send = window.fetch;
            window.fetch = async (url, options) => {
                const response = await send(url, {...options, signal: null});
                if (url.endsWith("v1/pad") && !window.release) await new Promise(done => window.release = done);
                return response;
            };
        }"""
    )
    page.get_by_label("Rows:").fill("1")
    page.wait_for_function("() => Boolean(window.release)")
    enter(page, matrix="2", **amounts())
    page.evaluate("window.release()")
    page.evaluate("() => new Promise(done => setTimeout(done, 300))")
    assert cells(page) == ["[2]"]


def test_a_hung_request_shows_as_busy_then_times_out_and_enter_sends_it_again(visit, proxied, gateway_pair):
    _, server = gateway_pair
    page = visit(proxied(server))
    settle(page)
    page.clock.install()
    state = page.locator("#pad .state")
    with frozen(server):
        with page.expect_request("**/v1/plan"):
            page.get_by_label("Top").fill("0")
        expect(state).to_be_visible()
        expect(state).to_contain_text("Waiting")
        for name in ("Copy curl", "Copy Python", "Save .npy"):
            expect(page.get_by_role("button", name=name)).to_be_disabled()
        page.clock.fast_forward(15_000)
        expect(state).to_contain_text("did not answer in 15 s")
        expect(page.get_by_role("button", name="Copy curl")).to_be_disabled()
        page.get_by_label("Top").press("Enter")
        expect(state).to_contain_text("Waiting")
    expect(state).to_be_hidden()
    assert "[[0, 2], [3, 3]]" in copied(page, "curl")


def test_every_panel_recovers_by_itself_when_the_server_is_back(visit, address, gateway_pair):
    _, server = gateway_pair
    page = visit(address(server))
    settle(page)
    server.stop()
    try:
        enter(page, matrix="9", **amounts())
        enter(page, "reach", size=30)
        for panel in ("pad", "reach", "gateway"):
            expect(page.locator(f"#{panel} .state")).to_contain_text("cannot be reached")
    finally:
        server.start()
    expect(page.locator(".state:visible")).to_have_count(0)
    settle(page)
    assert cells(page) == ["[9]"]
    expect(page.locator("#reach-summary")).to_contain_text("right 2")


@pytest.fixture(params=["mounted", "nginx"])
def guarded_address(request, guarded_server, proxied):
    return guarded_server.url + PREFIX if request.param == "mounted" else proxied(guarded_server)


def test_asks_for_the_key_and_works_under_a_prefix(visit, guarded_address):
    need_program("curl")
    page = visit(guarded_address)
    key = page.get_by_label("API key")
    expect(key).to_be_focused()
    key.fill("wröng ✓")
    key.press("Enter")
    expect(page.locator("#key-error")).to_contain_text("refused")
    key.fill(KEY)
    key.press("Enter")
    enter(page, matrix="5 6", dtype="int8", **amounts(right=1))
    expect(key).to_be_hidden()
    assert cells(page) == ["[5] [6] 5"]
    assert KEY not in page.content()
    assert json.loads(paste(page, "curl"))["tensor"]["data"] == [5, 6, 5]
    assert paste(page, "python") == "[[5 6 5]]"


def test_the_key_prompt_leaves_the_focus_with_someone_who_is_typing(visit, proxied, guarded_server):
    page = visit(proxied(guarded_server))
    page.get_by_label("API key").fill("wrong")
    with frozen(guarded_server):
        page.keyboard.press("Enter")
        expect(page.get_by_label("API key")).to_be_hidden()
        page.get_by_label("Kernel", exact=True).fill("1")
    expect(page.get_by_label("API key")).to_be_in_viewport()
    page.keyboard.type("1")
    expect(page.get_by_label("Kernel", exact=True)).to_have_value("11")
