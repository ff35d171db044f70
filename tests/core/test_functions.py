import sys

import pytest

from chary import InputError
from chary.core.functions import load_function


def test_a_file_may_import_its_neighbours_and_its_faults_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "neighbour_of_mine.py").write_text("VALUE = 7")
    (tmp_path / "mine.py").write_text("from neighbour_of_mine import VALUE\nf = lambda: VALUE")
    (tmp_path / "broken.py").write_text("1 / 0")
    assert load_function(f"{tmp_path}/mine.py:f")() == 7
    for target, message in [
        ("mine.py:VALUE", "no function 'VALUE'"),
        ("broken.py:f", "ZeroDivisionError"),
        ("absent.py:f", "no such file"),
    ]:
        with pytest.raises(InputError, match=message):
            load_function(f"{tmp_path}/{target}")
