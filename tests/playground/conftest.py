"""A headless browser, and pages that may neither log an error nor leave the server."""

import re
import shutil
from contextlib import ExitStack
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.gateway.models import FILES, mock_models
from tests.playground.pages import IS_FIREFOX, KEY, PREFIX, settle
from tests.playground.proxy import nginx_under_prefix
from tests.support.needs import need_program
from tests.support.server import NO_OPENCL, Server
from tests.support.upstream import MockUpstream
from tools.upstreams import gateway

_PATIENCE_MS = 30_000
_HANDLED = re.compile("status of (400|401|413|422|502|503)|ERR_CONNECTION|ERR_EMPTY_RESPONSE")
"""Chromium logs each refusal and outage, though the page handles it."""
_PREFS = {"dom.events.testing.asyncClipboard": True, "browser.sessionhistory.max_total_viewers": 0}
"""Firefox lets a page read the clipboard, and loads it anew on Back, since Playwright loses a page that was kept."""
_MOUNTED = f"""
import sys, uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from padserve.server.http.app import create_app

app = create_app()
# The second mount answers the readiness probe.
uvicorn.run(Starlette(routes=[Mount({PREFIX!r}, app), Mount("", app)]), port=int(sys.argv[-1]))
"""

expect.set_options(timeout=_PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, it holds the thread's event loop, which other tests need."""
    with sync_playwright() as playwright:
        if IS_FIREFOX:
            executable = need_program("firefox-esr")
            yield playwright.firefox.launch(
                executable_path=executable, channel="moz-firefox", firefox_user_prefs=_PREFS
            )
        else:
            executable = shutil.which("chromium-headless-shell") or need_program("chromium")  # It takes half the CPU.
            yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="session")
def guarded_server():
    """With a key, and mounted under a prefix."""
    with Server(command=("-c", _MOUNTED), env=NO_OPENCL | {"PADSERVE_API_KEY": KEY}) as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens `base + path`. Afterwards, every request must have stayed under `base`, with a clean console."""
    contexts, faults = [], []

    def visit(base, path="/", **options):
        def check_request(request):
            if not request.url.startswith((base + "/", "data:", "blob:")):
                faults.append(f"a request to {request.url}")

        def check_message(message):
            if message.type == "error" and not _HANDLED.search(message.text):
                faults.append(message.text)

        contexts.append(browser.new_context(permissions=[] if IS_FIREFOX else ["clipboard-read"], **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(_PATIENCE_MS)
        page.on("request", check_request)
        page.on("console", check_message)
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(base + path)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture(scope="session")
def gateway_pair():
    """A mock upstream, and a server in front of it which a test may stop, if it starts it again."""
    with MockUpstream(**mock_models()) as mock, gateway(mock.url, text=FILES["text"], detect=FILES["detect"]) as server:
        yield mock, server


@pytest.fixture(scope="session")
def proxied():
    """Gives a server's address under a path prefix of nginx, which it knows nothing of."""
    with ExitStack() as stack:
        yield cache(lambda server: stack.enter_context(nginx_under_prefix(server.url)))


@pytest.fixture(params=["direct", "nginx"])
def address(request, proxied):
    """Gives a server's address. A test that uses it runs twice."""
    return proxied if request.param == "nginx" else lambda server: server.url


@pytest.fixture
def page(visit, proxied, server):
    """Behind nginx, where a path that is not relative fails."""
    page = visit(proxied(server))
    settle(page)
    return page
