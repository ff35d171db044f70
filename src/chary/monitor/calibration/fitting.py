"""From honest traffic to a calibration."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import UnsafeParameters
from chary.core.randomness import Coins
from chary.core.types import Indices
from chary.monitor.calibration.learned import MAX_RANKED, Calibration, Preparer, TextModel
from chary.monitor.detectors import DETECTORS
from chary.monitor.detectors.default.detector import Segmented
from chary.monitor.detectors.interface import Honest, Sample
from chary.monitor.features.mapping import Inputs, Mapping
from chary.monitor.features.outcomes import Outcomes
from chary.monitor.features.parts import find_parts
from chary.monitor.features.queries import MISSING, PATCHY, UNKNOWN, Scaler, take
from chary.monitor.options import Recipe
from chary.monitor.records.logs import RUN

LEAST_ROWS = 200
MAX_FITTING = 20_000
LEAST_LEVERAGE = 1.7  # below it, even the plainest attack would take very long to show


class Split(NamedTuple):
    """Disjoint rows. The bound needs `ranked` to have shaped no score, not even a category."""

    fitting: Indices  # in the log's order
    ranked: Indices


class Traffic(NamedTuple):
    mapping: Mapping
    inputs: Inputs
    predictions: NDArray[Any] | None
    clients: Sequence[str]
    text_model: TextModel | None = None


def split_rows(coins: Coins, count: int) -> Split:
    if count < LEAST_ROWS:
        raise UnsafeParameters(
            f"Calibration needs at least {LEAST_ROWS} honest queries, and got {count}. "
            "With 5,000 or more, alarms come soonest."
        )
    fitting, ranked = np.array_split(coins.permutation(count), 2)
    return Split(np.sort(fitting), ranked[:MAX_RANKED])


def fit(coins: Coins, traffic: Traffic, split: Split, recipe: Recipe) -> Calibration:
    mapping, inputs, predictions, clients, text_model = traffic
    rng = np.random.default_rng(coins.words(4))
    if (excess := len(split.fitting) - MAX_FITTING) > 0:
        runs = np.array_split(split.fitting, len(split.fitting) // RUN)
        chosen = np.sort(rng.permutation(len(runs))[excess // RUN :])
        split = split._replace(fitting=np.concatenate([runs[run] for run in chosen]))
    rows, names = inputs.rows[split.fitting], np.array(clients, object)

    def answers(part: Indices) -> NDArray[Any] | None:
        return None if predictions is None else predictions[part]

    outcomes = Outcomes.fit(answers(split.fitting), recipe.predicts)
    preparer = Preparer(Scaler.fit(rows), outcomes, find_parts(mapping, rows))
    fitting, ranked = (
        Sample(preparer.prepare(take(inputs, part), answers(part)), names[part]) for part in split
    )
    honest = Honest(fitting, ranked, preparer.parts, len(outcomes.classes))
    detector = DETECTORS[recipe.method].fit(honest, recipe, rng)
    if isinstance(detector, Segmented) and detector.leverage < LEAST_LEVERAGE:
        raise UnsafeParameters(
            f"With {len(clients):,} honest queries, the monitor could hardly ever alarm. Give it "
            "more queries, a higher `false_alarm` or a lower `tolerance`."
        )
    gaps = ranked.queries.gaps
    counts = [((gaps == MISSING) | (gaps == PATCHY)).sum(axis=0), (gaps == UNKNOWN).sum(axis=0)]
    usual = ((np.column_stack(counts) + 1) / (len(gaps) + 1)).astype(np.float32)
    return Calibration(
        coins.token(8).hex(),
        mapping,
        preparer,
        detector,
        usual,
        len(clients),
        True,
        None,
        text_model,
    )
