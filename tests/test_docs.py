"""Every example in the manual runs as it stands, and gives what it says."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from tests.models.tflite_files import build, pad_graph
from tests.support.needs import ROOT, need_module, need_program
from tests.support.picture_files import sample
from tests.support.server import Server, free_port
from tests.support.upstream import MockUpstream, Model

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("*/README.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
PADSERVE, TRITON = re.compile(r"http://127\.0\.0\.1:[89]000"), "http://localhost:8000"
NOT_RUN = ("make", "pip", "pytest", "prlimit", "docker", "kubectl", "sudo", "locust")
"""These install things or need an engine, so only the targets and the files that they name are checked."""


def blocks(page):
    return [(language, textwrap.dedent(text)) for _, language, text in BLOCK.findall(page.read_text())]


def pages_with(*languages):
    chosen = [page for page in PAGES if any(language in languages for language, _ in blocks(page))]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: str(page.relative_to(ROOT)))


@pages_with("python")
def test_python(page, server, request, monkeypatch):
    code = "\n".join(text for language, text in blocks(page) if language == "python")
    if "pyopencl" in code:
        request.getfixturevalue("opencl")
    if "import torch" in code:
        need_module("torch")
    monkeypatch.chdir(ROOT)
    assert "assert " in code or "print(" in code
    exec(compile(PADSERVE.sub(server.url, code), page, "exec"), {})


def encoder(input_ids, attention_mask):
    return {"last_hidden_state": np.stack([input_ids * attention_mask] * 2, -1).astype("f4")}


TOKENS = ("INT64", [-1, -1])
ENCODER = Model(encoder, {"input_ids": TOKENS, "attention_mask": TOKENS}, {"last_hidden_state": ("FP32", [-1, -1, 2])})


class Shell:
    """A reader's terminal, in a folder with the files that the manual speaks of."""

    def __init__(self, folder, url, stack):
        self.folder, self.url, self.stack = folder, url, stack
        detector = Model(lambda images: {"mean": images.mean((1, 2, 3))})
        self.upstream = stack.enter_context(MockUpstream(minilm=ENCODER, yolo=detector))
        (folder / "models").mkdir()
        (folder / "examples").symlink_to(ROOT / "examples")
        (folder / "photo.jpg").write_bytes(sample("JPEG RGB"))
        (folder / "model.tflite").write_bytes(build(pad_graph()))
        for name, length in {"short": 3, "medium": 4, "long": 5}.items():
            np.savez(folder / name, input_ids=np.arange(length)[None])

    def save(self, text):
        """The file's first line is a comment with its name."""
        (self.folder / re.match(r"# (models/\w+\.toml)\n", text)[1]).write_text(text.replace(TRITON, self.upstream.url))

    def run(self, command):
        command = command.replace(TRITON, self.upstream.url)
        words = shlex.split(command, comments=True)
        if words[0] in NOT_RUN:
            return check_names(words)
        if words[:2] == ["padserve", "serve"]:
            flags = dict(zip(words[2::2], words[3::2], strict=True))
            flags |= {flag: free_port() for flag in flags if flag.endswith("port")}
            port = flags.pop("--port", None)
            server = Server(*sum(flags.items(), ()), port=port, prefix=("env", "-C", self.folder))
            self.url = self.stack.enter_context(server).url
            return None
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path}
        # What `curl -s` prints is compared with the next block. Any other must succeed.
        command = re.sub(r"^curl (?!-s)", "curl --fail ", PADSERVE.sub(self.url, command))
        done = subprocess.run(command, shell=True, cwd=self.folder, env=environment, capture_output=True)
        assert done.returncode == 0, (command, done.stderr)
        return done.stdout


def check_names(words):
    if words[0] == "make":
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert [word for word in words if re.match(r"(deploy|tests)/", word) and not (ROOT / word).exists()] == []


@pages_with("sh", "toml")
def test_commands_and_model_files(page, server, tmp_path):
    need_program("curl")
    with ExitStack() as stack:
        shell, printed = Shell(tmp_path, server.url, stack), None
        for language, text in blocks(page):
            if language == "toml":
                shell.save(text)
        for language, text in blocks(page):
            if printed and language == "json":
                assert json.loads(printed) | {"device": ""} == json.loads(text) | {"device": ""}
            elif printed and language == "text":
                assert printed.decode().strip() == text.strip()
            printed = None
            for command in commands(text) if language == "sh" else ():
                output = shell.run(command)
                printed = output if text.startswith("curl -s") else None
        if any((tmp_path / "models").iterdir()):
            shell.run("padserve serve --models models")


def commands(text):
    """A command goes on after a backslash, and within quotes."""
    return [line for line in re.findall(r"(?:'[^']*'|\\\n|[^\n])+", text) if not line.startswith("#")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_every_block_is_of_a_kind_that_is_run(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], target
    # The browser tests run the nginx block.
    assert {language for language, _ in blocks(page)} <= {"python", "sh", "toml", "json", "text", "nginx"}
