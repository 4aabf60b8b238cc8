import json

from playwright.sync_api import expect

from tests.playground.pages import KEY, PHONE, PREFIX, overflow


def try_out(page, operation_id):
    """The status and the body that "Try it out" shows for the operation's example."""
    block = page.locator(f".opblock[id$='-{operation_id}']")
    block.locator(".opblock-summary-control").click()
    block.locator(".try-out__btn").click()
    block.locator(".execute").click()
    reply = block.locator(".live-responses-table tbody")
    return reply.locator(".response-col_status").inner_text(), reply.locator("pre").first.inner_text()


def test_the_examples_run(visit, proxied, gateway_pair):
    _, server = gateway_pair
    page = visit(proxied(server), "/docs")
    paths = server.http.get("/openapi.json").json()["paths"]
    expect(page.locator(".opblock")).to_have_count(len(paths))
    example = paths["/v1/pad"]["post"]["requestBody"]["content"]["application/json"]["example"]
    status, body = try_out(page, "v1_pad")
    assert (status, json.loads(body)["tensor"]) == ("200", server.http.post("/v1/pad", json=example).json()["tensor"])
    assert try_out(page, "v1_pad_raw")[0] == "200"
    status, body = try_out(page, "v1_infer_name")
    assert (status, json.loads(body)["outputs"]["total"]["data"]) == ("200", [3])


def test_takes_the_key_under_a_prefix_on_a_phone(visit, guarded_server):
    page = visit(guarded_server.url + PREFIX, "/docs", **PHONE)
    page.locator("button.authorize").click()
    dialog = page.locator(".modal-ux")
    dialog.locator("input").press_sequentially(KEY)
    dialog.locator("button.authorize").click()
    dialog.locator("button.btn-done").click()
    status, body = try_out(page, "v1_padding_calculator")
    assert (status, json.loads(body)["right"]) == ("200", 5)
    assert overflow(page) == 0
    wrong, none = (guarded_server.http.get("/metrics", headers=h) for h in ({"authorization": "Bearer no"}, {}))
    assert "is not this server's key" in wrong.json()["error"]
    assert "needs its key" in none.json()["error"]
