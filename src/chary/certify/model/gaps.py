"""Empty cells, for trees that say at each split where they go, as XGBoost's and LightGBM's do."""

from dataclasses import replace

import numpy as np
from msgspec import UNSET

from chary.certify.model.annotated import Model
from chary.certify.model.columns import rough_median
from chary.certify.model.network import Affine, Network
from chary.certify.model.schema import Rows, Schema
from chary.certify.model.trees import Trees


def with_gaps(model: Model, calibration: Rows) -> Model:
    """The same trees, able to take an empty cell in each column where the calibration has one.

    Such a column gets a second input that flags it, and tips each comparison the model's way.
    """
    trees, schema, (first, *rest) = model.network.trees, model.schema, model.network.layers
    if not trees or trees.missing is None or len(schema.shape) > 1:
        return model
    if not schema.columns:
        schema = replace(schema.named([f"x{i}" for i in range(schema.inputs)]), by_position=True)
    starts = [span.start for span in schema.spans.values()]
    mixed = first.weights[np.count_nonzero(first.weights, axis=1) > 1].any(axis=0)
    able = [
        index
        for index, column in enumerate(schema.columns)
        if column.required and column.width == 1 and not (column.categories or mixed[starts[index]])
    ]
    trial = _flagging(schema, dict.fromkeys(able, 0.0))
    x, spans = trial.encode(calibration), list(trial.spans.values())
    cells = {index: x[:, spans[index]].T for index in able}
    known = {index: values[flags == 0] for index, (values, flags) in cells.items() if flags.any()}
    if not known:
        return model
    fills = {index: rough_median(values) for index, values in known.items()}

    # Nodes that share a comparison may send an empty cell different ways.
    places = [starts[index] for index in known]
    upwards = trees.missing & first.weights[trees.tests[:, None], places].any(axis=1)
    pairs, tests = np.unique(2 * trees.tests + upwards, return_inverse=True)
    weights, bias, tips = first.weights[pairs // 2], first.bias[pairs // 2], []
    for index, place in zip(known, places, strict=True):
        clear = max(float(np.ptp(np.append(known[index], fills[index]))), 1.0)
        wanted = np.where(pairs % 2, clear, -clear)
        tips.append((wanted - weights[:, place] * fills[index] - bias) * (weights[:, place] != 0))
    first = Affine(np.insert(weights, np.add(places, 1), np.transpose(tips), axis=1), bias)
    network = Network((first, *rest), (Trees(trees.roots, tests, trees.children),))
    return replace(model, network=network, schema=_flagging(schema, fills))


def _flagging(schema: Schema, fills: dict[int, float]) -> Schema:
    columns = tuple(
        replace(column, fill=fills[i], flags_missing=True, required=UNSET) if i in fills else column
        for i, column in enumerate(schema.columns)
    )
    return replace(schema, shape=(schema.inputs + len(fills),), columns=columns)
