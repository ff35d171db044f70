"""The manual's `python` and `sh` blocks run, each page's in order in an empty folder.

So do those of every released manual, which `released/` keeps.
"""

import importlib
import inspect
import os
import re
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]
    if path.parent.name != "api"  # generated
}
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        *sorted(page for page in PAGES if BLOCK.search(PAGES[page])),
        *(
            pytest.param(str(path.relative_to(ROOT)), marks=pytest.mark.released)
            for path in sorted(ROOT.glob("tests/released/*/*.md"))
        ),
    ],
)
def test_code_blocks_run(page, tmp_path):
    script = tmp_path / "page.py"
    steps = [
        code
        if language == "python"
        else f"subprocess.run(['bash', '-euo', 'pipefail', '-c', {code!r}], check=True)\n"
        for language, code in BLOCK.findall((ROOT / page).read_text("utf-8"))
    ]
    script.write_text("import subprocess\n" + "".join(steps), "utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "-c", f"exec(open({script.name!r}, encoding='utf-8').read())"],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page], flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{target}#{anchor}"


def in_the_reference(value):
    """A public name, and those of its methods that the API reference shows."""
    yield value
    for name, method in inspect.getmembers(value, inspect.isroutine):
        own = inspect.isclass(value) and (getattr(method, "__module__", "") or "")[:5] == "chary"
        if own and name[0] != "_" and ":meta private:" not in (method.__doc__ or ":meta private:"):
            yield method


@pytest.mark.parametrize("tool", ["", ".aggregate", ".certify", ".covert", ".inject", ".monitor"])
def test_every_public_name_has_a_docstring_that_names_its_arguments(tool):
    package = importlib.import_module(f"chary{tool}")
    values = [getattr(package, name) for name in package.__all__]
    lacking = [value for value in values if not value.__doc__]
    for each in filter(inspect.isroutine, chain.from_iterable(map(in_the_reference, values))):
        words = {"self", *re.findall(r"\w+", each.__doc__)}
        lacking += [
            f"{each.__qualname__}: {name}"
            for name in inspect.signature(each).parameters
            if name not in words
        ]
    assert not lacking, "\n".join(map(str, lacking))
