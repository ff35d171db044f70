"""Between users' structures of arrays and flat mappings of named NumPy arrays.

PyTorch tensors are recognised by their methods, so torch is never imported.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError

Arrays = dict[str, NDArray[Any]]

LONE_ARRAY = "array"
MAX_VALUES = 250_000_000
MAX_TENSORS = 100_000
BFLOAT16 = "bfloat16"
# How PyTorch and Keras end the names of batch normalisation's statistics.
MEANS, VARIANCES = ("running_mean", "moving_mean"), ("running_var", "moving_variance")


@dataclass(frozen=True)
class Slot:
    """One tensor's place in an update."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def whole(self) -> bool:
        return is_whole(self.dtype)


def is_whole(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iub"


def dtype_named(name: str) -> np.dtype[Any]:
    if name == BFLOAT16:
        import ml_dtypes  # Slower to import than all the rest, and seldom needed.

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name).newbyteorder("<")


def flatten(structure: object) -> Arrays:
    """Every tensor by its path, such as "encoder.0", in the structure's own order."""
    arrays: Arrays = {}

    def collect(name: str, leaf: object) -> None:
        if name in arrays:
            raise InputError(f"Two tensors are both named {name!r}.")
        arrays[name] = _to_numpy(name, leaf)

    _walk(structure, collect)
    values = sum(array.size for array in arrays.values())
    if len(arrays) > MAX_TENSORS or values > MAX_VALUES:
        raise InputError(
            f"An update may hold {MAX_VALUES:,} values in {MAX_TENSORS:,} tensors; "
            f"this one has {values:,} in {len(arrays):,}."
        )
    return arrays


def rebuild(like: object, arrays: Arrays, *, native: bool = True) -> Any:
    """`arrays` in the structure of `like`, and if `native`, as its kind of tensor too."""

    def restore(name: str, leaf: Any) -> Any:
        array = arrays[name]
        if native and hasattr(leaf, "new_tensor"):
            return leaf.new_tensor(portable(array))
        return array

    return _walk(like, restore)


def portable(array: NDArray[Any]) -> NDArray[Any]:
    """The same values in a type that npz files and torch can read."""
    return array.astype(np.float32) if array.dtype.name == BFLOAT16 else array


def slots_of(arrays: Arrays) -> tuple[Slot, ...]:
    """In order of name, so that the order of a dict does not matter."""
    return tuple(Slot(name, arrays[name].shape, arrays[name].dtype) for name in sorted(arrays))


def check_fit(arrays: Arrays, slots: tuple[Slot, ...]) -> None:
    """Raise unless `arrays` has exactly these tensors."""
    if extra := arrays.keys() - {slot.name for slot in slots}:
        raise InputError(f"Tensor {min(extra)!r} is not among those that the round expects.")
    for slot in slots:
        if slot.name not in arrays:
            raise InputError(f"Tensor {slot.name!r} is missing.")
        array = arrays[slot.name]
        if array.shape != slot.shape:
            raise InputError(
                f"Tensor {slot.name!r} has shape {array.shape}; the round expects {slot.shape}."
            )
        if slot.whole and not _fits_whole(array, slot.dtype):
            raise InputError(
                f"Tensor {slot.name!r} holds {array.dtype} values; the round expects {slot.dtype}."
            )


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The array's values as little-endian bytes, without a copy where possible."""
    if array.dtype.kind in "fiu":
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _fits_whole(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if not is_whole(array.dtype):
        return False
    return array.dtype == dtype or bool((array.astype(dtype) == array).all())


def _walk(node: object, visit: Callable[[str, Any], Any], path: tuple[str, ...] = ()) -> Any:
    if isinstance(node, Mapping):
        items = {key: _walk(child, visit, (*path, str(key))) for key, child in node.items()}
        return OrderedDict(items) if isinstance(node, OrderedDict) else items
    if isinstance(node, list | tuple) and not _is_plain_numbers(node):
        children = [_walk(child, visit, (*path, str(i))) for i, child in enumerate(node)]
        return children if isinstance(node, list) else tuple(children)
    return visit(".".join(path) if path else LONE_ARRAY, node)


def _is_plain_numbers(items: list[Any] | tuple[Any, ...]) -> bool:
    return bool(items) and all(isinstance(item, Number) for item in items)


def _to_numpy(name: str, leaf: Any) -> NDArray[Any]:
    if hasattr(leaf, "detach"):
        leaf = leaf.detach().cpu()
        if str(leaf.dtype).endswith(BFLOAT16):  # torch cannot hand this type to NumPy.
            leaf = leaf.float().numpy().astype(dtype_named(BFLOAT16))
        else:
            leaf = leaf.numpy()
    array = np.asarray(leaf)
    if array.dtype.kind not in "fiub" and array.dtype.name != BFLOAT16:
        raise InputError(f"Tensor {name!r} holds {array.dtype} values, not floats or integers.")
    return array
