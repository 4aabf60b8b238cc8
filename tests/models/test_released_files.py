"""Files with every key of a released format, whose number ends their name. Never edit them: add the next format's."""

import json
from pathlib import Path

from padserve.repository.folder import load_models

FOLDER = Path(__file__).parent / "released"


def test_they_open_whole(monkeypatch):
    """listed.json is what the release of each format made of its files."""
    monkeypatch.setenv("RELEASED_KEY", "secret")
    models, listed = load_models(FOLDER), json.loads((FOLDER / "listed.json").read_text())
    assert models.keys() == listed.keys()
    for name, then in listed.items():
        now = models[name].to_json()
        assert {key: now[key] for key in then} == then
    upstream = models["gateway-2"].rule.upstream
    assert (upstream.url, upstream.api_key) == (("https://models.example:8443/team",), "secret")
    upstream = models["gateway-3"].rule.upstream
    assert (upstream.url, upstream.api_key) == (("grpcs://one.example:8001", "grpcs://two.example:8001"), "secret")
    assert Path(upstream.ca_file) == FOLDER / "ca-3.pem"
    assert models["rest-3"].rule.upstream.url == ("http://one.example:8000", "http://two.example:8000")
    assert models["gateway-4"].rule.upstream.default_url == ("http://models.example:8000",)
