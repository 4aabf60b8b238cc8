"""Headless Chromium, and pages that may neither log an error nor leave the server."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.pages import KEY, PREFIX
from tests.support.needs import need_program
from tests.support.server import NO_OPENCL, Server

_PATIENCE_MS = 30_000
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
    executable = need_program("chromium")
    with sync_playwright() as playwright:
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
            if not request.url.removeprefix("blob:").startswith((base + "/", "data:")):
                faults.append(f"a request to {request.url}")

        def check_message(message):
            # Chromium logs each refusal by the API, though the page handles it.
            is_refusal = any(f"status of {status}" in message.text for status in (400, 401, 413, 422))
            if message.type == "error" and not is_refusal:
                faults.append(message.text)

        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(_PATIENCE_MS)
        page.on("request", check_request)
        page.on("console", check_message)
        page.on("pageerror", faults.append)
        page.goto(base + path)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def page(visit, server):
    return visit(server.url)
