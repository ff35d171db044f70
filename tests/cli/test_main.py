import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import typer.main

from chary import __version__
from chary.cli.bars import progress_bars
from chary.cli.common import as_flags, emit
from chary.cli.main import TOOLS, app
from chary.core.progress import track

ROOT = typer.main.get_command(app)
COMMANDS = ["demo", *(f"{tool} {name}" for tool in TOOLS for name in ROOT.commands[tool].commands)]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_json_and_an_example(chary, command):
    text = chary(f"{command} --help").out
    assert "--json" in text
    assert f"chary {command}" in text.partition("Example:")[2]


def test_version_and_usage(chary):
    assert __version__ in chary("--version").out
    assert "No such command" in chary("nonsense", code=2).err


def test_the_demo_overwrites_nothing(chary, tmp_path):
    (tmp_path / "kept" / "inject").mkdir(parents=True)
    (tmp_path / "kept" / "inject" / "mine.csv").touch()
    assert "not empty" in chary("demo --keep kept", code=2).err


def test_json_is_strict_and_leaves_out_what_repr_hides(capsys):
    @dataclass
    class Result:
        values: np.ndarray
        path: Path
        key: bytes = field(repr=False)

    emit({"result": Result(np.array([1.5, np.nan]), Path("a"), b"secret")}, "", as_json=True)
    assert json.loads(capsys.readouterr().out) == {"result": {"values": [1.5, None], "path": "a"}}


def test_text_cannot_steer_the_terminal(capsys):
    emit({}, ["\x1b[2Jname"], as_json=False)
    assert capsys.readouterr().out == "\ufffd[2Jname\n"


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress_bars():
        assert [j for i in track(range(3), "[outer]") for j in track([i], "inner")] == [0, 1, 2]
    shown = capsys.readouterr()
    assert (shown.out, "[outer]" in shown.err, "inner" in shown.err) == ("", terminal, False)


def test_a_closed_pipe_is_not_reported_as_cheating(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        with pytest.raises(SystemExit, match="141"):
            emit({}, "result", as_json=False)


@pytest.mark.parametrize(("fault", "code"), [(MemoryError, 2), (KeyboardInterrupt, 130)])
def test_no_memory_and_ctrl_c_give_no_traceback(chary, monkeypatch, fault, code):
    def fail(*_, **__):
        raise fault

    monkeypatch.setattr("chary.inject.mix", fail)
    assert ("Out of memory" in chary("demo inject", code=code).err) == (fault is MemoryError)


def test_a_library_message_names_the_commands_own_flags():
    flags = {"label": "--label", "decoys": "--decoys", "replace": "--replace"}
    text = 'Give `label`, `decoys="mimic"` or `replace=True`, but not `other`.'
    assert as_flags(text, flags) == "Give --label, --decoys mimic or --replace, but not `other`."


def test_a_command_asks_for_the_decimal_mark_and_takes_it(chary, tmp_path):
    (tmp_path / "pay.tsv").write_text("id\tpay\n" + "a\t2.500\nb\t950\n" * 20)
    line = "inject estimate pay.tsv --column pay --mean --genuine 0.999 --decoys 1725 --json"
    assert "with --decimal." in chary(line, code=2).err
    assert "1725" in chary(line, "--decimal", ",").out
