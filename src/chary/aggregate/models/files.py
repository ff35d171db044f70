"""Models and updates as safetensors, npz or npy files."""

import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from chary.aggregate.models import tensors
from chary.aggregate.models.tensors import BFLOAT16, LONE_ARRAY, MAX_TENSORS, MAX_VALUES, Arrays
from chary.core.errors import InputError
from chary.core.files import StrPath, atomic_write, open_input
from chary.core.stored import protect_secret

_FORMATS = ("safetensors", "npz", "npy")
_NUMPY_STARTS = (b"PK\x03\x04", b"PK\x05\x06", b"\x93NUM")
_MAX_UNPACKED_BYTES = 8 * MAX_VALUES + 256 * MAX_TENSORS
_DAMAGE = (
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
)


def load_arrays(path: StrPath) -> Arrays:
    """The named arrays of a model's file. Nothing is ever unpickled.

    Args:
        path: A safetensors, npz or npy file. Its content decides which, not its name.
    """
    with open_input(path) as file:
        try:
            is_numpy = file.read(4) in _NUMPY_STARTS
            file.seek(0)
            arrays = tensors.flatten(_read_numpy(file) if is_numpy else _read_safetensors(path))
        except InputError as error:
            raise InputError(f"{path} is not a model that Chary reads. {error}") from None
        except _DAMAGE:
            raise InputError(
                f"{path} is not a whole safetensors, npz or npy file of numbers."
            ) from None
    if not arrays:
        raise InputError(f"{path} holds no arrays.")
    return arrays


def save_arrays(path: StrPath, model: object) -> None:
    """Write a model atomically.

    Args:
        path: Its ending gives the format: .safetensors, .npz, or for a lone array .npy.
            NumPy's formats cannot hold bfloat16, so they get float32.
        model: An array, or a list or dict of arrays, such as a `state_dict`.
    """
    kind, arrays = model_format(path, model), tensors.flatten(model)
    with atomic_write(path) as file:
        if kind == "safetensors":
            if "__metadata__" in arrays:  # The library would write a file that it cannot read.
                raise InputError(f"Cannot write {path}: no tensor may be named __metadata__.")
            # The library copies an array's memory as it lies. Transformers insists on the tag.
            dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
            try:
                file.write(safetensors.numpy.save(dense, {"format": "pt"}))
            except (safetensors.SafetensorError, TypeError, ValueError) as error:
                raise InputError(f"Cannot write {path}: {error}") from None
        elif kind == "npy":
            np.save(file, tensors.portable(arrays[LONE_ARRAY]), allow_pickle=False)
        else:  # `numpy.savez` would trip on a tensor named "file".
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.save(entry, tensors.portable(array), allow_pickle=False)


def model_format(path: StrPath, model: object = None) -> str:
    """The format that `save_arrays` would write. Call it before long work, to fail early.

    Args:
        path: The file to be written. It may not hold a secret, such as an identity.
        model: What will be written, if that is known.
    """
    protect_secret(path)
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise InputError(
            f"Cannot write a model to {path}: end its name in .safetensors or .npz. "
            "PyTorch reads the first with safetensors.torch.load_file."
        )
    if kind == "npy" and model is not None and list(tensors.flatten(model)) != [LONE_ARRAY]:
        raise InputError(f"{path} cannot hold named tensors. End it in .npz or .safetensors.")
    return kind


def is_complete(path: StrPath) -> bool:
    """Whether another program has finished writing an npz or safetensors file."""
    if zipfile.is_zipfile(path):  # Its index is written last.
        return True
    try:
        with safetensors.safe_open(path, "np"):  # This checks the file's length.
            return True
    except (OSError, safetensors.SafetensorError):
        return False


def _read_numpy(file: BinaryIO) -> Any:
    content = np.load(file, allow_pickle=False)
    if isinstance(content, np.ndarray):
        return content
    entries = content.zip.infolist()
    if any(entry.filename.endswith(".pkl") for entry in entries):
        raise InputError(
            "It is a PyTorch pickle, which could run code. "
            "Save the state_dict with safetensors.torch.save_file."
        )
    _check_size(sum(entry.file_size for entry in entries))
    return dict(content)


def _read_safetensors(path: StrPath) -> Arrays:
    _check_size(Path(path).stat().st_size)
    arrays = {}
    with safetensors.safe_open(path, "np") as content:
        for name in content.keys():  # noqa: SIM118
            stored = content.get_slice(name).get_dtype()
            if stored == "BF16":
                tensors.dtype_named(BFLOAT16)  # This teaches NumPy the type.
            elif stored.startswith(("F4", "F6_", "F8_")):
                raise InputError(f"Tensor {name!r} is {stored}. Convert it to 16 bits or more.")
            arrays[name] = content.get_tensor(name)
    return arrays


def _check_size(size: int) -> None:
    if size > _MAX_UNPACKED_BYTES:
        raise InputError(f"It is too large: the limit is {MAX_VALUES:,} values.")
