import pytest

from padserve import InvalidRequest
from padserve.service.settings import read_settings
from tests.support.server import Server

PAGE, KEY = {"origin": "https://app.example"}, {"authorization": "Bearer secret"}
ASKING = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,content-type"}
RAW = "/v1/pad/raw?dtype=uint8&shape=1&paddings=1"


@pytest.fixture(scope="module")
def guarded():
    origins = ("--cors-origin", "HTTPS://App.example:443/", "--cors-origin", "http://localhost:5173")
    with Server(*origins, "--api-key", "secret", "--max-body-bytes", 100) as server:
        yield server


@pytest.mark.parametrize("origin", ["https://app.example", "http://localhost:5173"])
@pytest.mark.parametrize("path", [RAW, "/v2/models/pad/infer", "/absent"])
def test_a_preflight_needs_no_key(guarded, origin, path):
    reply = guarded.http.options(path, headers={"origin": origin, **ASKING})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, origin)
    assert reply.headers["access-control-allow-headers"] == "authorization,content-type"
    assert "POST" in reply.headers["access-control-allow-methods"]


@pytest.mark.parametrize(
    ("path", "body", "key", "status"),
    [
        (RAW, b"a", KEY, 200),
        (RAW, b"a", {}, 401),
        (RAW, b"ab", KEY, 422),
        (RAW, bytes(101), KEY, 413),
        ("/absent", b"", KEY, 404),
    ],
)
def test_a_page_may_read_replies_and_refusals(guarded, path, body, key, status):
    reply = guarded.http.post(path, content=body, headers=PAGE | key)
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (status, PAGE["origin"])
    exposed = reply.headers["access-control-expose-headers"].lower().split(", ")
    assert {name for name in reply.headers if name.startswith(("padserve-", "x-"))} <= set(exposed)
    assert reply.headers["vary"] == "Origin"


@pytest.mark.parametrize("origin", ["https://app.example.net", "http://app.example", "null", ""])
def test_another_origin_is_granted_nothing(guarded, origin):
    preflight = guarded.http.options(RAW, headers={"origin": origin, **ASKING})
    assert "--cors-origin" in preflight.json()["error"]
    for reply in (preflight, guarded.http.post(RAW, content=b"a", headers={"origin": origin, **KEY})):
        assert not [name for name in reply.headers if name.startswith("access-control")]


def test_without_the_flag_no_page_may_call(server):
    reply = server.http.options(RAW, headers=PAGE | ASKING)
    assert (reply.status_code, "access-control-allow-origin" in reply.headers) == (405, False)


def test_origins_as_people_write_them(monkeypatch):
    monkeypatch.setenv("PADSERVE_CORS_ORIGIN", " http://[::1]:80, https://bücher.example:8443/\n*")
    settings = read_settings()
    assert settings.cors_origin == ("http://[::1]", "https://xn--bcher-kva.example:8443", "*")
    monkeypatch.setenv("PADSERVE_CORS_ORIGIN", settings.as_variables()["PADSERVE_CORS_ORIGIN"])
    assert read_settings() == settings
    for wrong in ("app.example", "https://app.example/page", "https://*.example"):
        with pytest.raises(InvalidRequest, match="a scheme and a host"):
            read_settings(cors_origin=[wrong])
