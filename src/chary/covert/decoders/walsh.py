"""The fast Walsh-Hadamard transform."""

import functools

import numpy as np
from numpy.typing import NDArray

_RADIX = 32  # a matrix product per five bits is several times faster than NumPy's butterflies


def walsh(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """out[..., j] = the sum over v of values[..., v] * (-1)**(j.v), for a power-of-two length."""
    shape, done = values.shape, 1
    while done < shape[-1]:
        size = min(_RADIX, shape[-1] // done)
        if done == 1:
            values = values.reshape(-1, size) @ _hadamard(size)
        else:
            values = _hadamard(size) @ values.reshape(-1, size, done)
        done *= size
    return values.reshape(shape)


@functools.cache
def _hadamard(size: int) -> NDArray[np.float32]:
    index = np.arange(size)
    return np.where(np.bitwise_count(index[:, None] & index) & 1, -1, 1).astype(np.float32)
