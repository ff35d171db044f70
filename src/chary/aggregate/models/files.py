"""Models and updates as NumPy's npz or npy files."""

import tokenize
import zipfile
import zlib

import numpy as np

from chary.aggregate.models import tensors
from chary.aggregate.models.tensors import MAX_TENSORS, MAX_VALUES, Arrays
from chary.core.errors import InputError
from chary.core.files import StrPath, atomic_write, open_input
from chary.core.stored import protect_secret

_MAX_UNPACKED_BYTES = 8 * MAX_VALUES + 256 * MAX_TENSORS
_DAMAGE = (
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def load_arrays(path: StrPath) -> Arrays:
    """The named arrays of an npz file, or the one array of an npy file. Never unpickles."""
    with open_input(path) as file:
        try:
            content = np.load(file, allow_pickle=False)
            if not isinstance(content, np.ndarray):
                if sum(entry.file_size for entry in content.zip.infolist()) > _MAX_UNPACKED_BYTES:
                    raise InputError(f"It is too large: the limit is {MAX_VALUES:,} values.")
                content = dict(content)
            arrays = tensors.flatten(content)
        except InputError as error:
            raise InputError(f"{path} is not an npz file of numbers. {error}") from None
        except _DAMAGE:
            raise InputError(
                f"{path} is not a whole npz or npy file of numbers. Write it with numpy.savez."
            ) from None
    if not arrays:
        raise InputError(f"{path} holds no arrays.")
    return arrays


def save_arrays(path: StrPath, structure: object) -> None:
    """Write an npz file atomically. `numpy.savez` would trip on a tensor named "file"."""
    protect_secret(path)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in tensors.flatten(structure).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, tensors.portable(array), allow_pickle=False)
