"""From atoms to layers. A value that skips a layer is carried through it by units of its own."""

import math

import numpy as np
from scipy import sparse

from chary.certify.model.network import RELU, Activation, Affine, Quadratic
from chary.certify.model.trees import Trees
from chary.certify.onnx_import.atoms import Atoms
from chary.certify.onnx_import.tensors import MAX_WEIGHTS, Linear, Unsupported, check_size
from chary.core.types import Indices


def layered(outputs: Linear) -> tuple[Linear, list[Activation], list[Affine]]:
    """The first layer, which reads cells and categories, and all that follows it."""
    atoms = outputs.atoms
    activations: list[Activation] = []
    layers: list[Affine] = []
    while depth := int(atoms.depths[outputs.matrix.indices].max(initial=0)):
        matrix = atoms.spanning(outputs.matrix)
        used = np.unique(matrix.indices)
        own, inputs, activation = _units(atoms, used[atoms.depths[used] == depth])
        weights = matrix[:, own]
        if (earlier := used[atoms.depths[used] < depth]).size:
            carried, reading, activation = _carried(atoms, matrix, earlier, activation)
            inputs, weights = Linear.joined([inputs, carried]), sparse.hstack([weights, reading])
        check_size(math.prod(weights.shape), MAX_WEIGHTS)
        layers.insert(0, Affine(weights.toarray(), outputs.offset.ravel()))
        activations.insert(0, activation)
        outputs = inputs
    _check_alike(activations)
    return outputs, activations, layers


def _check_alike(activations: list[Activation]) -> None:
    if len(activations) > 1 and any(isinstance(each, Trees) for each in activations):
        raise Unsupported("it joins a tree ensemble with another, or with activations")
    if len(set(map(type, activations))) > 1:
        raise Unsupported("it has both ReLUs and products")


def _units(atoms: Atoms, wanted: Indices) -> tuple[Indices, Linear, Activation]:
    """The atoms of one layer, what goes into them, and their activation."""
    owners = np.searchsorted([units.start for units in atoms.units], wanted, "right") - 1
    groups = [(atoms.units[owner], wanted[owners == owner]) for owner in np.unique(owners)]
    _check_alike([units.activation for units, _ in groups])
    parts, coefficients = [], []
    for units, members in groups:
        inputs, rows = Linear(atoms, units.matrix, units.offset), members - units.start
        if isinstance(units.activation, Trees):
            return units.start + np.arange(units.activation.leaves), inputs, units.activation
        parts.append(inputs.picked(rows))
        if isinstance(units.activation, Quadratic):
            coefficients.append((units.activation.square[rows], units.activation.linear[rows]))
    activation = Quadratic(*np.hstack(coefficients)) if coefficients else RELU
    return wanted, Linear.joined(parts), activation


def _carried(
    atoms: Atoms, matrix: sparse.csr_array, earlier: Indices, activation: Activation
) -> tuple[Linear, sparse.csr_array, Activation]:
    """Units that hand on what `matrix` needs of `earlier` atoms, and the weights that read them."""
    if isinstance(activation, Trees):
        raise Unsupported("it adds other terms to a tree ensemble")
    carried, reading = Linear.of(atoms, earlier), matrix[:, earlier]
    signed = np.flatnonzero(atoms.depths[earlier] == 0)
    rows = np.flatnonzero(np.diff(reading.indptr))
    if 2 * len(rows) < len(earlier) + len(signed):  # their sums are fewer than the atoms
        carried = carried.transformed(reading[rows], rows.shape)
        reading = sparse.eye_array(matrix.shape[0], format="csr")[:, rows]
        signed = np.arange(len(rows))
    if isinstance(activation, Quadratic):
        added = 0, reading.shape[1]
        square = np.pad(activation.square, added)
        return (
            carried,
            reading,
            Quadratic(square, np.pad(activation.linear, added, constant_values=1)),
        )
    # x = max(x, 0) − max(−x, 0)
    negatives = Linear(atoms, -carried.matrix, carried.offset).picked(signed)
    reading = sparse.hstack([reading, -reading[:, signed]], format="csr")
    return Linear.joined([carried, negatives]), reading, activation
