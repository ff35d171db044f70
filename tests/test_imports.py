"""Imports go one way at every level, and the command starts without a heavy library."""

import ast
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import chary

SOURCE = Path(chary.__file__).parent
TOOLS = {"aggregate", "certify", "covert", "inject", "monitor"}
FILES = {
    path: path.relative_to(SOURCE.parent).with_suffix("").parts
    for pattern in ("*.py", "*.pyi")
    for path in SOURCE.rglob(pattern)
}
MODULES = set(FILES.values())


def modules_imported(text, package):
    """Every module of Chary that `text` imports, inside functions and for type checking too."""
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{base}.{alias.name}" for alias in node.names]
    found = set()
    for parts in (tuple(name.split(".")) for name in names if name.startswith("chary.")):
        guesses = [parts, (*parts, "__init__"), parts[:-1], (*parts[:-1], "__init__")]
        found.add(next(guess for guess in guesses if guess in MODULES))
    return found


IMPORTS = {
    (module, imported)
    for path, module in FILES.items()
    for imported in modules_imported(path.read_text("utf-8"), ".".join(module[:-1]))
    if imported != module
}


def check_for_circles(imports):
    """In each package, the modules and subpackages must admit an order."""
    graphs = defaultdict(TopologicalSorter)
    for module, imported in imports:
        depth = next(i for i, name in enumerate(module) if name != imported[i])
        graphs[module[:depth]].add(module[: depth + 1], imported[: depth + 1])
    for graph in graphs.values():
        graph.prepare()


def test_the_check_sees_every_form_of_import_and_a_circle_of_subpackages():
    text = "import chary.cli.main\nfrom chary import covert\ndef f():\n from ..inject import x"
    found = {module[1:] for module in modules_imported(text, "chary.core")}
    assert found == {("cli", "main"), ("covert", "__init__"), ("inject", "__init__")}
    with pytest.raises(CycleError):
        check_for_circles([(("a", "x"), ("b", "y")), (("b", "z"), ("a", "w"))])


def test_the_command_imports_tools_and_tools_import_core():
    for module, imported in IMPORTS:
        if module[1] in {*TOOLS, "core"}:
            audits = module[1] == "monitor" and module[2].startswith("audit")
            assert imported[1] in {module[1], "core", "covert" if audits else None}, module


def test_no_import_circle():
    check_for_circles(edge for edge in IMPORTS if edge[0][1] in {*TOOLS, "core"})


@pytest.mark.parametrize("tool", sorted(TOOLS))
def test_each_tool_keeps_the_chain_that_the_manual_shows(tool):
    page = (Path(__file__).parent.parent / "docs" / "architecture.md").read_text("utf-8")
    row = next(line for line in page.splitlines() if line.startswith(f"| `{tool}` |"))
    chain = [*row.split("|")[2].replace("`", "").strip().split(" → "), "__init__"]
    assert {module[2] for module in MODULES if module[1] == tool} == set(chain)
    for module, imported in IMPORTS:
        if module[1] == imported[1] == tool:
            assert chain.index(imported[2]) <= chain.index(module[2]), (module, imported)


def test_help_loads_no_heavy_library():
    script = "import sys, chary.cli.main as m; m.invoke(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "typer" in loaded
    assert not {"numpy", "cryptography", "fastapi", "httpx", "onnx", "tenseal"} & set(loaded)


IMPORT_EVERYTHING = """
import importlib, pkgutil, chary
for module in pkgutil.walk_packages(chary.__path__, "chary."):
    if "flower" not in module.name:
        importlib.import_module(module.name)
print(chary.__file__)
"""


def test_everything_imports_where_nothing_can_be_written(tmp_path):
    # Even root can make no folder where a file has the name.
    copy, home = tmp_path / "chary", tmp_path / "home"
    shutil.copytree(SOURCE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for package in [path.parent for path in copy.rglob("__init__.py")]:
        (package / "__pycache__").touch()
    home.touch()
    names = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "NUMBA_CACHE_DIR")
    settings = {**os.environ, **dict.fromkeys(names, str(home)), "PYTHONPATH": str(tmp_path)}
    shown = subprocess.check_output([sys.executable, "-c", IMPORT_EVERYTHING], env=settings)
    assert shown.decode().startswith(str(copy))
