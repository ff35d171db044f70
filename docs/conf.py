"""Build the manual as a site: python -m sphinx -W docs build/site"""

import re
import subprocess
import sys
from pathlib import Path

import chary

project = "Chary"
release = chary.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 4
autodoc_default_options = {"members": True, "imported-members": True}
autodoc_typehints = "description"
napoleon_use_ivar = True


def write_command_reference(_):
    page = Path(__file__).parent / "api" / "commands.md"
    command = ["chary.cli.main", "utils", "docs", "--name=chary", "--title=Commands"]
    text = subprocess.check_output([sys.executable, "-m", "typer", *command], text=True)
    text = re.sub(r"\x08\nExample:\n((?:  .*\n)+)", r"**Example**:\n\n```text\n\1```\n", text)
    page.write_text(text, "utf-8")


def setup(app):
    app.connect("builder-inited", write_command_reference)
