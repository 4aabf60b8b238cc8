import pytest

from padserve.core.descriptor import TensorSpec
from padserve.gateway.rule import Rule, RuleFile
from padserve.gateway.upstreams import connecting
from padserve.service.settings import Settings


@pytest.mark.parametrize(
    ("url", "flag", "chosen"),
    [(None, None, "copy"), (None, "flag", "flag"), ("own", "flag", "own"), ("own", None, "own")],
)
def test_default_url_counts_only_where_nothing_else_names_a_server(monkeypatch, url, flag, chosen):
    monkeypatch.setattr(connecting, "_connect", lambda settings, urls, *rest: urls)
    rule = Rule.parse({"upstream": {"default_url": "http://copy"} | ({"url": f"http://{url}"} if url else {})})
    settings = Settings.model_construct(upstream=(f"http://{flag}",) if flag else ())
    assert connecting.connect_model(settings, RuleFile("m", TensorSpec(), "m.toml", rule)) == (f"http://{chosen}",)


def test_ignored_headers_may_have_any_letter_case():
    batch = Rule.parse({"batch": {"ignore_headers": ["X-Tenant "], "ignore_parameters": ["Ms"]}}).batch
    assert (batch.ignore_headers, batch.ignore_parameters) == (["x-tenant"], ["Ms"])
