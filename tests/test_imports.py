"""No module imports another that imports it back, not even for types alone."""

import ast
import graphlib

from tests.support.needs import ROOT

SOURCES = {
    ".".join(path.relative_to(ROOT / "app").with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "app").rglob("*.py*")
    if path.suffix in (".py", ".pyi")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in SOURCES else node.module


def test_there_is_no_circle():
    imports = {module: set(imported_by(path)) & SOURCES.keys() for module, path in SOURCES.items()}
    assert "padserve.service.ticket" in imports["padserve.gateway.sending"]
    graphlib.TopologicalSorter(imports).prepare()
