"""A mistake in a gateway's file, or a disagreement with its upstream, names the file and the key."""

import re
from contextlib import suppress

import pytest

from padserve import PadError
from padserve.formats.descriptions import Description
from padserve.formats.open_inference import Signature
from padserve.gateway.agreement import Agreement
from padserve.repository.files import parse_toml
from padserve.repository.folder import load_models
from tests.gateway.models import sentence

URL = '[upstream]\nurl = "http://127.0.0.1:1"\n'
IDS = URL + "[inputs.ids]\naxes = [1]\n"


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[upstream]", "upstream.url"),
        ("[batch]\nmax_size = 2", "upstream"),
        ('[upstream]\nurl = "localhost:8001"', "upstream.url"),
        ('[upstream]\nurl = "http://host:port"', "upstream.url"),
        ('[upstream]\nurl = "http://me:secret@host"', "upstream.url"),
        ('[upstream]\nurl = "http://host/v2/models/m/infer"', "upstream.url"),
        (URL + 'api_key_env = "NO_SUCH_VARIABLE"', "upstream.api_key_env"),
        (URL + "timeout = 0", "upstream.timeout"),
        (URL + "concurrency = 0", "upstream.concurrency"),
        (URL + "[batch]\nmax_wait = 2", "max_wait"),
        (URL + "[batch]\nmax_size = 0", "batch.max_size"),
        (URL + "[batch]\nmax_size = 9\nsizes = [8]", "max_size"),
        (URL + "[batch]\nsizes = []", "sizes"),
        (URL + "[[layers]]\npaddings = 1", "layers"),
        (URL + "[inputs.ids]", "inputs.ids"),
        (URL + "[inputs.ids]\naxes = [0, 1]", "inputs.ids"),
        (URL + '[inputs.ids]\naxes = [1, 2]\nlengths = "n"', "lengths"),
        (IDS + 'mask = "ids"', "inputs.ids.mask"),
        (IDS + "fit = { multiple = [2, 2] }", "multiple"),
        (IDS + "letterbox = { size = 8 }", "letterbox"),
        (URL + "[inputs.images]\nletterbox = { size = 64, multiple = 32 }", "letterbox.multiple"),
        (URL + "[inputs.images]\nletterbox = { pad_value = 1 }", "size"),
        (IDS + '[outputs.y]\nunpad = "tokens"', "outputs.y.unpad"),
        (IDS + '[outputs.y]\nunpad = "ids"\naxes = [1, 2]', "outputs.y.axes"),
        (IDS + '[outputs.y]\nlength = "n"', "outputs.y"),
        (IDS + '[outputs.y]\nlength = "n"\naxes = 1\nstride = 2', "stride"),
        (IDS + '[outputs.y]\nunpad = "ids"\nstride = 0', "outputs.y.stride"),
        (IDS + '[outputs.y]\nunpad = "ids"\nfactor = 1.5', "outputs.y.factor"),
        (IDS + '[outputs.y]\nunpad = "ids"\noffset = [1, 2]', "outputs.y.offset"),
        (IDS + "trim = true", "trim needs a mask"),
        (IDS + 'mask = "m"\npositions = "m"', "inputs.ids.positions"),
        (IDS + 'mask = "m"\ntrim = true\n[inputs.b]\naxes = 1\nmask = "m"', 'write like = "ids"'),
        (URL + '[inputs.ids]\naxes = [1, 2]\npositions = "p"', "positions"),
        (IDS + '[inputs.b]\nlike = "tokens"', "inputs.b.like"),
        (IDS + '[inputs.b]\nlike = "b"', "inputs.b.like leads in a circle"),
        (IDS + '[inputs.b]\nlike = "ids"\naxes = 1', "axes cannot stand beside like"),
        (URL + "[audit]\nevery = -1", "audit.every"),
        (URL + '[audit]\non_drift = "stop"', "audit.on_drift"),
        (URL + "[batch]\nmax_elements = 9", "batch.max_elements"),
        (URL + 'version = "../1"', "upstream.version"),
        (URL + 'ca_file = "nothing.pem"', "upstream.ca_file"),
        ("[upstream]\nurl = []", "upstream.url"),
        ('[upstream]\nurl = "http://my host:8000"', "upstream.url must not hold a space"),
        ('[upstream]\nurl = "http://${TRITON}:8000"', "upstream.url must not hold a ${VARIABLE}"),
        ('[upstream]\nurl = "http://http://host:8000"', "upstream.url has a scheme twice"),
        ('[upstream]\nurl = "http://a,b"', "upstream.url must name one host"),
        ('[upstream]\nurl = ["http://a", "http://host/v2/models"]', "upstream.url must be the server's own address"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, key):
    (tmp_path / "bert.toml").write_text(text)
    with pytest.raises(PadError, match=rf"bert\.toml.*{re.escape(key)}") as caught:
        load_models(tmp_path)
    assert "secret" not in caught.value.message


def test_a_file_as_windows_saves_it_and_the_defaults():
    text = '\ufeff[upstream]\r\nurl = " HTTP://127.0.0.1:1/v2/ "\r\n[batch]\r\nsizes = [8, 1]\r\n'
    file = parse_toml("bert", text.encode())
    upstream = file.rule.upstream
    assert (upstream.url, upstream.timeout, upstream.concurrency) == (("http://127.0.0.1:1",), 30, 2)
    assert (Agreement(file).limits.max_size, file.rule.batch.max_wait_ms) == (8, 2)
    assert Agreement(parse_toml("bert", URL.encode())).limits.max_size == 32


@pytest.mark.parametrize(
    ("more", "ids", "key"),
    [
        ("[inputs.tokens]\naxes = [1]", ("INT64", [-1, -1]), "inputs.tokens"),
        ("", ("INT64", [-1]), "inputs.ids.axes"),
        ("", ("BYTES", [-1, -1]), "inputs.ids"),
        ("", ("INT64", [-1, 128]), "inputs.ids.fit"),
        ("", ("INT64", [4, -1]), "batch.sizes"),
        ("pad_value = -1", ("UINT8", [-1, -1]), "inputs.ids: pad_value"),
        ('mask = "mask"', ("INT64", [-1, -1]), "inputs.ids.mask"),
        ('[outputs.z]\nunpad = "ids"', ("INT64", [-1, -1]), "outputs.z"),
        ('[outputs.y]\nunpad = "ids"\naxes = [2]', ("INT64", [-1, -1]), "outputs.y.axes"),
        ('[outputs.y]\nlength = "n"\naxes = [1]', ("INT64", [-1, -1]), "outputs.y.length"),
        ("[inputs.mask]\nletterbox = { size = 8 }", ("INT64", [-1, -1]), "inputs.mask.letterbox"),
    ],
)
def test_a_disagreement_is_named(more, ids, key):
    inputs = [Signature("ids", *ids), Signature("mask", "INT64", [-1, -1, -1])]
    agreement = Agreement(
        parse_toml("bert", (IDS + more).encode(), "bert.toml"),
        Description("", inputs, [Signature("y", "FP32", [-1, -1])]),
    )
    assert re.match(rf"bert\.toml disagrees .*: {re.escape(key)}", agreement.fault)


def test_a_disagreement_reaches_the_client_and_passes_with_it(gateway, client, upstream):
    """The first call after each change may share a refresh that began before it, so the second is checked."""
    inputs = upstream.models["text"].inputs
    inputs["tokens"] = inputs.pop("ids")
    gateway.http.get("/v2/models/text")
    assert gateway.http.get("/v2/models/text").status_code == 502
    assert gateway.http.get("/v2/models/text/ready").status_code == 503
    with pytest.raises(PadError, match=r"text\.toml .*inputs\.ids"):
        client.infer("text", {"ids": sentence(1)})
    assert "text.toml disagrees" in gateway.log
    inputs["ids"] = inputs.pop("tokens")
    with suppress(PadError):
        client.infer("text", {"ids": [[3, 4]]})
    assert client.infer("text", {"ids": [[3, 4]]})["total"].item() == 7
