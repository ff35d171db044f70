"""Writing a file so that a crash leaves either the old one or the whole new one."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from chary.core.errors import InputError

StrPath = str | os.PathLike[str]

_STREAMS = ("/dev/std", "/dev/fd/")  # these pass for files when the shell redirects them


def open_input(path: StrPath) -> BinaryIO:
    """Open a user's file for reading."""
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def refuse_existing(path: StrPath) -> None:
    """Fail if `path` is taken. Call it before long work whose result may not replace a file."""
    if os.path.lexists(path):
        raise InputError(
            f"{path} already exists, and what it holds could not be made again. "
            "Choose another name, or move it away."
        )


def refuse_overwriting(inputs: Iterable[StrPath | None], outputs: Iterable[StrPath | None]) -> None:
    """Fail if an output names the same file as an input, or as another output."""

    def identity(path: StrPath) -> object:
        # Links and file systems that ignore case give one file several names.
        file = Path(path)
        return (file.stat().st_dev, file.stat().st_ino) if file.exists() else file.resolve()

    taken = {identity(path) for path in inputs if path}
    for output in filter(None, outputs):
        if identity(output) in taken:
            raise InputError(
                f"{output} is also an input or another output, and would be overwritten. "
                "Choose another name."
            )
        taken.add(identity(output))


@contextmanager
def atomic_write(
    path: StrPath, *, secret: bool = False, replace: bool | None = None
) -> Iterator[BinaryIO]:
    """Yield a file that takes the name `path` only once the block has ended without an error.

    A secret file has mode 0600 from its first byte, and replaces nothing unless `replace` is set.
    """
    target = Path(path)
    replace = not secret if replace is None else replace
    if not replace:
        refuse_existing(target)
    # A rename would put a plain file in the place of a device or a pipe.
    if str(target).startswith(_STREAMS) or (target.exists() and not target.is_file()):
        raise InputError(f"Cannot write {target}: it is not an ordinary file. Give a file's name.")
    if target.is_symlink():
        target = Path(os.path.realpath(target))
    draft = target.parent / f".{target.name[:100]}.{secrets.token_hex(6)}.part"
    mode = 0o600 if secret else target.stat().st_mode & 0o666 if target.exists() else 0o666
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if not secret and target.exists():
                draft.chmod(mode)  # the umask may have taken bits that the old file had
            yield file
            file.flush()
            os.fsync(file.fileno())
        _publish(draft, target, replace)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _publish(draft: Path, target: Path, replace: bool) -> None:
    if replace:
        draft.replace(target)
        return
    try:
        target.hardlink_to(draft)  # unlike a rename, this fails if the name is taken
    except OSError:  # it is, or the file system has no hard links (FAT, some shares)
        refuse_existing(target)
        draft.rename(target)
