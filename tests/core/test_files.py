import os
import subprocess
import sys

import pytest

from chary import InputError
from chary.core.files import atomic_write, open_input

WRITE_AND_WAIT = """
import sys
from chary.core.files import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(b"half of the new")
    file.flush()
    print(flush=True)
    input()
"""


def test_a_process_killed_mid_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "result"
    path.write_bytes(b"old")
    command = [sys.executable, "-c", WRITE_AND_WAIT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline()
        writer.kill()
    assert path.read_bytes() == b"old"


def test_an_error_leaves_nothing_behind(tmp_path):
    with pytest.raises(KeyError), atomic_write(tmp_path / "result") as file:
        file.write(b"half")
        raise KeyError
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_a_secret_is_private_from_its_first_byte(tmp_path):
    with atomic_write(tmp_path / "key", secret=True) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600


def test_a_secret_does_not_replace_a_file_that_appeared_meanwhile(tmp_path):
    with pytest.raises(InputError, match="exists"), atomic_write(tmp_path / "key", secret=True):
        (tmp_path / "key").write_bytes(b"theirs")
    assert (tmp_path / "key").read_bytes() == b"theirs"


def test_paths_that_cannot_be_used_are_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent"):
        open_input(tmp_path / "absent")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"), atomic_write(tmp_path / "file" / "x"):
        pass


@pytest.mark.skipif(os.name != "posix", reason="links, pipes and modes are POSIX's")
def test_a_link_is_followed_a_mode_is_kept_and_a_pipe_is_left_alone(tmp_path):
    real, link, pipe = tmp_path / "real", tmp_path / "link", tmp_path / "pipe"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o600)
    os.mkfifo(pipe)
    with pytest.raises(InputError, match="not an ordinary file"), atomic_write(pipe):
        pass
    assert pipe.is_fifo()


def test_a_secret_is_written_where_there_are_no_hard_links(tmp_path, monkeypatch):
    def unsupported(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", unsupported)
    with atomic_write(tmp_path / "key", secret=True) as file:
        file.write(b"mine")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]


FILL_THE_DISK = """
import resource, sys
from chary import InputError
from chary.core.tables import write_table
import openpyxl
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    write_table(sys.argv[1], ["n"], ([n] for n in range(int(sys.argv[2]))))
except InputError as error:
    print(error)
"""


@pytest.mark.skipif(os.name != "posix", reason="the limit on a file's size is POSIX's")
@pytest.mark.parametrize(("name", "rows"), [("a.csv", 9999), ("a.xlsx", 9999), ("a.xlsx", 3)])
def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path, name, rows):
    path = tmp_path / name
    path.write_bytes(b"old")
    command = [sys.executable, "-c", FILL_THE_DISK, path, str(rows)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"Cannot write {path}: File too large.\n", "")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
