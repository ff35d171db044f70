"""Convolution and pooling: which entries lie under each window."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chary.certify.onnx_import.tensors import (
    MAX_WEIGHTS,
    Formula,
    Shape,
    check_size,
    positions_of,
)
from chary.core.types import Floats, Indices

PADDING = -1
# Where `ceil_mode` lets a last window hang over the padding. No average counts these.
OVERHANG = -2


def convolve(x: Formula, kernels: Floats, attributes: dict[str, Any]) -> Formula:
    groups = attributes.get("group", 1)
    batch, channels = x.shape[:2]
    if kernels.shape[1] * groups != channels:
        raise ValueError(f"kernels of shape {kernels.shape} meet {channels} channels")
    windows = _windows(x.shape, kernels.shape[2:], attributes)
    places = windows.shape[2:-1]
    by_group = windows.reshape(batch, groups, channels // groups, math.prod(places), -1)
    positions = by_group.swapaxes(2, 3).reshape(batch, groups, 1, math.prod(places), -1)
    weights = kernels.reshape(groups, len(kernels) // groups, 1, -1).astype(np.float64)
    return x.mixed(positions, weights).picked(positions_of((batch, len(kernels), *places)))


def average(x: Formula, attributes: dict[str, Any]) -> Formula:
    windows = _windows(x.shape, tuple(attributes["kernel_shape"]), attributes)
    counted = windows >= (PADDING if attributes.get("count_include_pad") else 0)
    weights = counted / np.maximum(counted.sum(axis=-1, keepdims=True), 1)
    return x.mixed(windows, weights)


def candidates(x: Formula, attributes: dict[str, Any]) -> Indices:
    """The positions that each maximum is taken over. Padding repeats one of them."""
    windows = _windows(x.shape, tuple(attributes["kernel_shape"]), attributes)
    if (windows.max(axis=-1) < 0).any():
        raise ValueError("a window holds nothing but padding")
    return np.where(windows < 0, windows.max(axis=-1, keepdims=True), windows)


def _windows(shape: Shape, kernel: Shape, attributes: dict[str, Any]) -> Indices:
    """The flat input positions under each window: (batch, channel, *places, kernel entries)."""
    rank = len(kernel)
    sizes = np.array(shape[2:])
    strides = np.array(attributes.get("strides", [1] * rank))
    dilations = np.array(attributes.get("dilations", [1] * rank))
    if min(*strides, *dilations, *kernel) < 1:
        raise ValueError("strides, dilations and the kernel's sides must be positive")
    spans = (np.array(kernel) - 1) * dilations + 1
    before, after = _padding(sizes, spans, strides, attributes)
    slack = sizes + before + after - spans
    places = slack // strides + 1
    if attributes.get("ceil_mode"):
        # The extra window is dropped if it would start in the padding.
        places += (slack % strides > 0) & (places * strides < sizes + before)
    overhang = np.maximum((places - 1) * strides - slack, 0)
    check_size(math.prod([*shape[:2], *(slack + spans + overhang).tolist()]))
    check_size(math.prod([*shape[:2], *places.tolist(), *kernel]), MAX_WEIGHTS)

    whole = [(0, 0), (0, 0)]
    grid = np.pad(
        positions_of(shape), [*whole, *zip(before, after, strict=True)], constant_values=PADDING
    )
    grid = np.pad(grid, [*whole, *((0, extra) for extra in overhang)], constant_values=OVERHANG)
    windows = sliding_window_view(grid, tuple(spans), axis=tuple(range(2, 2 + rank)))
    steps = tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))
    return np.asarray(windows[steps]).reshape(*shape[:2], *places, -1)


def _padding(
    sizes: Indices,
    spans: Indices,
    strides: Indices,
    attributes: dict[str, Any],
) -> tuple[Indices, Indices]:
    mode = attributes.get("auto_pad", b"NOTSET")
    if mode in (b"SAME_UPPER", b"SAME_LOWER"):
        total = np.maximum((sizes - 1) // strides * strides + spans - sizes, 0)
        before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
        return before, total - before
    before, after = np.reshape(attributes.get("pads", [0] * 2 * len(sizes)), (2, -1))
    return before, after
