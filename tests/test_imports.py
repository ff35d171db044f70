"""Imports go one way, cli → tools → core, and the command starts without a heavy library."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import chary

SOURCE = Path(chary.__file__).parent
TOOLS = {"aggregate", "certify", "covert", "inject", "monitor"}


def layers_imported(text, package):
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{base}.{alias.name}" for alias in node.names]
    layers = {name.split(".")[1] for name in names if name.startswith("chary.")}
    return layers & {*TOOLS, "cli", "core"}


def test_the_check_sees_every_form_of_import():
    text = "import chary.cli.main\nfrom chary import covert\ndef f():\n from ..inject import x"
    assert layers_imported(text, "chary.core") == {"cli", "covert", "inject"}


@pytest.mark.parametrize("layer", sorted({*TOOLS, "core"}))
def test_imports_go_one_way(layer):
    paths = list((SOURCE / layer).rglob("*.py"))
    assert paths
    for path in paths:
        parts = path.relative_to(SOURCE.parent).with_suffix("").parts
        allowed = {layer, "core"} | ({"covert"} if parts[1:3] == ("monitor", "auditing") else set())
        assert layers_imported(path.read_text("utf-8"), ".".join(parts[:-1])) <= allowed, path


def test_help_loads_no_heavy_library():
    script = "import sys, chary.cli.main as m; m.invoke(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "typer" in loaded
    assert not {"numpy", "cryptography", "fastapi", "httpx", "onnx", "tenseal"} & set(loaded)
