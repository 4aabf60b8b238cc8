"""The manual's Python and its curl commands run as they stand, and give what it says."""

import json
import re
import subprocess
from itertools import pairwise

import pytest

from tests.support.needs import ROOT, need_program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, url=""):
    return BLOCK.findall(page.read_text().replace("http://127.0.0.1:8000", url))


def pages_with(marker):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if marker in page.read_text()], ids=lambda page: page.name
    )


@pages_with("```python")
def test_python(page, server, request, monkeypatch):
    code = "\n".join(text for language, text in blocks(page, server.url) if language == "python")
    if "pyopencl" in code:
        request.getfixturevalue("opencl")
    monkeypatch.chdir(ROOT)
    assert "assert " in code or "print(" in code
    exec(compile(code, page, "exec"), {})


@pages_with("```sh\ncurl -s")
def test_curl(page, server):
    need_program("curl")
    found = blocks(page, server.url)
    for (_, command), (language, expected) in pairwise(found):
        if command.startswith("curl -s"):
            output = subprocess.run(command, shell=True, capture_output=True, text=True, check=True).stdout
            if language == "json":
                assert json.loads(output) | {"device": ""} == json.loads(expected) | {"device": ""}
            else:
                assert output.strip() == expected.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
