"""Set Chary up in .venv on a machine that has only Python, and run its demo or its tests.

python bootstrap.py demo [TOOL] [--keep DIR]
python bootstrap.py test [PYTEST OPTIONS]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(target):
    """Install `target` once for each version of pyproject.toml."""
    digest = hashlib.sha256(target.encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = VENV / f"installed-{digest[:16]}"
    if stamp.exists():
        return
    print(f"Installing Chary and its dependencies in {VENV} ...", file=sys.stderr)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", target], cwd=ROOT):
        sys.exit("The installation failed; pip's message is above.")
    stamp.touch()


def main(action="", *options):
    if action == "demo":
        install(".")
        return subprocess.call([PYTHON, "-m", "chary", "demo", *options])
    if action == "test":
        install(".[test]")
        return subprocess.call([PYTHON, "-m", "pytest", "--numprocesses=auto", *options], cwd=ROOT)
    return __doc__


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
