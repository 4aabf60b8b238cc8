"""A page of the user's own, on another origin."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import Error

from tests.playground.pages import (
    IS_FIREFOX,
    KEY,
)
from tests.support.server import Server

_CALL = """async ([url, key]) => {
    const post = (query, headers) => fetch(`${url}/v1/pad/raw?dtype=uint8&shape=2&${query}`,
        {method: "POST", body: Uint8Array.of(7, 8), headers});
    const authorization = `Bearer ${key}`;
    const padded = await post("paddings=1,2", {authorization});
    const refusals = [await post("paddings=1&pad_value=300", {authorization}), await post("paddings=1", {})];
    return [
        padded.headers.get("padserve-paddings"),
        [...new Uint8Array(await padded.arrayBuffer())],
        ...await Promise.all(refusals.map(async reply => [reply.status, (await reply.json()).code])),
    ];
}"""


def test_a_listed_origin_calls_with_a_key_and_reads_headers_and_refusals(browser, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        listed, unlisted = (f"http://{host}:{site.server_port}" for host in ("127.0.0.1", "localhost"))
        with Server("--api-key", KEY, "--cors-origin", listed) as server, browser.new_page() as page:
            page.goto(listed)
            answers = page.evaluate(_CALL, [server.url, KEY])
            assert answers == ["1,2", [0, 7, 8, 0, 0], [422, "invalid_request"], [401, "unauthorized"]]
            page.goto(unlisted)
            with pytest.raises(Error, match="NetworkError" if IS_FIREFOX else "Failed to fetch"):
                page.evaluate(_CALL, [server.url, KEY])
        site.shutdown()
