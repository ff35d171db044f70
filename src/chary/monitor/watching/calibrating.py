"""From honest traffic to a monitor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from chary.core.checks import require
from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath
from chary.core.progress import track
from chary.core.randomness import Coins
from chary.monitor.calibration.saved import Calibration, HeldOut
from chary.monitor.detectors import DETECTORS, Method
from chary.monitor.detectors.default.conformal import MAX_TOLERANCE, Conformal, least_group
from chary.monitor.detectors.interface import Honest, Settings
from chary.monitor.features.mapping import Mapping, Roles, client_name
from chary.monitor.features.outcomes import Outcomes, Predicts, as_predictions
from chary.monitor.features.queries import Queries, Scaler, as_rows
from chary.monitor.records.logs import read_head
from chary.monitor.watching.scanning import replay
from chary.monitor.watching.watch import Monitor, Options

LEAST_ROWS = 200
MAX_HALF = 100_000  # rows to fit on, and as many to rank against
LEAST_CUSTOMERS = 10
HELD_OUT_SHARE = 0.2  # of customers to fit the tolerance, and as many again to measure
LEAST_LEVERAGE = 1.3  # below it, even the plainest attack would take very long to show
TOLERANCES = (0.05, 0.1, 0.15, 0.2, 0.25)

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Recipe:
    false_alarm: float = 0.01
    method: Method = "default"
    predicts: Predicts | None = None
    tolerance: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.method not in DETECTORS:
            raise InputError(f"method must be one of {', '.join(DETECTORS)}, not {self.method!r}.")
        if not 1e-12 <= self.false_alarm < 1:
            raise InputError(f"false_alarm must be from 1e-12 to under 1, not {self.false_alarm}.")
        if self.method == "default":
            require(self.threshold is None, "The default method takes false_alarm, no threshold.")
        else:
            require(self.tolerance is None, "Only the default method takes a tolerance.")
        require(self.threshold is None or self.threshold > 0, "threshold must be positive.")
        if self.tolerance is not None and not 0 <= self.tolerance <= MAX_TOLERANCE:
            raise InputError(f"tolerance must be from 0 to {MAX_TOLERANCE}, not {self.tolerance}.")


class Split(NamedTuple):
    """Disjoint rows. The bound needs `ranked` to have shaped no score, not even a category."""

    fitting: Rows
    ranked: Rows
    tuning: Rows  # whole customers, in the log's order
    measuring: Rows


def calibrate(
    inputs: ArrayLike,
    predictions: ArrayLike,
    false_alarm: float = 0.01,
    *,
    clients: Sequence[str | int] | NDArray[Any] | None = None,
    method: Method = "default",
    predicts: Predicts | None = None,
    tolerance: float | None = None,
    threshold: float | None = None,
    **options: Unpack[Options],
) -> Monitor:
    """A monitor for traffic like these honest inputs, given the model's predictions for them.

    Under the default method, an honest client raises an alarm in its whole life with probability
    at most `false_alarm`. Honest means that, given its predicted class and the past, each query
    is a remembered one repeated, or a draw from within `tolerance` (in total variation) of the
    distribution from which these inputs were independently drawn.

    With `clients`, one id per row, whole customers are held out to fit the tolerance and to
    measure the alarm rate. Do not calibrate on rows that the model was trained on if you pass
    probabilities: it is surer of those.
    """
    recipe = Recipe(false_alarm, method, predicts, tolerance, threshold)
    return Monitor(from_arrays(Coins(), inputs, predictions, recipe, clients), **options)


def calibrate_log(
    log: StrPath,
    false_alarm: float = 0.01,
    *,
    client: str | None = None,
    prediction: str | Sequence[str] = (),
    features: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    method: Method = "default",
    predicts: Predicts | None = None,
    tolerance: float | None = None,
    threshold: float | None = None,
    **options: Unpack[Options],
) -> Monitor:
    """Like `calibrate`, from a log. Its fields become the mapping of `scan` and the middleware."""
    recipe = Recipe(false_alarm, method, predicts, tolerance, threshold)
    names = (
        [names] if isinstance(names, str) else names for names in (prediction, features, ignore)
    )
    return Monitor(from_log(Coins(), log, recipe, client, *names), **options)


def from_arrays(
    coins: Coins,
    inputs: ArrayLike,
    predictions: ArrayLike,
    recipe: Recipe,
    clients: Sequence[str | int] | NDArray[Any] | None = None,
) -> Calibration:
    rows = as_rows(inputs)
    answers = as_predictions(predictions, len(rows))
    names = [""] * len(rows) if clients is None else list(map(client_name, clients))
    require(len(names) == len(rows), f"There are {len(rows):,} inputs but {len(names):,} clients.")
    split = _split(coins, names)
    return _fit(coins, Mapping.of_arrays(rows.shape[1]), rows, answers, names, split, recipe)


def from_log(
    coins: Coins,
    path: StrPath,
    recipe: Recipe,
    client: str | None = None,
    prediction: Sequence[str] = (),
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> Calibration:
    log, whole = read_head(path)
    roles = Roles.find(log, client, prediction)
    log = roles.queries(log)
    names = roles.clients(log)
    split = _split(coins, names)
    mapping = Mapping.infer(log.take(np.sort(split.fitting)), roles, features, ignore)
    answers = as_predictions(roles.predictions(log), len(log))
    calibration = _fit(coins, mapping, mapping.features(log), answers, names, split, recipe)
    return replace(calibration, whole_log=whole)


def _split(coins: Coins, clients: Sequence[str]) -> Split:
    if len(clients) < LEAST_ROWS:
        raise UnsafeParameters(
            f"Calibration needs at least {LEAST_ROWS} honest queries, and got {len(clients)}. "
            "About 1,000 for each predicted class is ideal."
        )
    order = {name: number for number, name in enumerate(dict.fromkeys(clients))}
    owners = coins.permutation(len(order))[[order[name] for name in clients]]
    apart = round(HELD_OUT_SHARE * len(order))
    if len(order) < LEAST_CUSTOMERS or (owners >= 2 * apart).sum() < LEAST_ROWS:
        apart = 0
    rest = np.flatnonzero(owners >= 2 * apart)
    fitting, ranked = np.array_split(rest[coins.permutation(len(rest))], 2)
    tuning = np.flatnonzero(owners < apart)
    measuring = np.flatnonzero((owners >= apart) & (owners < 2 * apart))
    return Split(fitting[:MAX_HALF], ranked[:MAX_HALF], tuning, measuring)


def _fit(
    coins: Coins,
    mapping: Mapping,
    rows: NDArray[np.float32],
    answers: NDArray[Any],
    clients: Sequence[str],
    split: Split,
    recipe: Recipe,
) -> Calibration:
    scaler = Scaler.fit(rows[split.fitting], coins)
    outcomes = Outcomes.fit(
        answers[split.fitting], recipe.predicts, least_group(float(recipe.false_alarm))
    )
    fitting, ranked = (
        Queries(*scaler.apply(rows[part]), *outcomes.read(answers[part])) for part in split[:2]
    )
    tolerance = TOLERANCES[0] if recipe.tolerance is None else recipe.tolerance
    detector = DETECTORS[recipe.method].fit(
        Honest(fitting, ranked, len(outcomes.classes)),
        Settings(float(recipe.false_alarm), float(tolerance), recipe.threshold),
        np.random.default_rng(coins.words(4)),
    )
    if isinstance(detector, Conformal) and detector.leverage < LEAST_LEVERAGE:
        raise UnsafeParameters(
            f"With {len(rows):,} honest queries, false_alarm={recipe.false_alarm:g} and "
            f"tolerance={tolerance:g}, the monitor could hardly ever alarm. Give it more queries, "
            "a higher false_alarm or a lower tolerance."
        )
    calibration = Calibration(coins.token(8).hex(), mapping, scaler, outcomes, detector, len(rows))
    if not len(split.measuring):
        return calibration

    def trial(candidate: Calibration, part: Rows) -> HeldOut:
        names = [clients[row] for row in part]
        flagged = replay(Monitor(candidate), names, rows[part], answers[part])
        return HeldOut(len(set(names)), len(flagged), len(part))

    if isinstance(detector, Conformal) and recipe.tolerance is None:
        # The least tolerance that meets the rate; failing that, the least with the fewest alarms.
        # So a thief among the customers, whom no tolerance lets pass, does not widen it.
        fewest = np.inf
        for tolerance in track(TOLERANCES, "Fitting the tolerance", len(TOLERANCES)):
            wider = replace(detector, tolerance=tolerance)
            if wider.leverage < LEAST_LEVERAGE:
                break
            candidate = replace(calibration, detector=wider)
            if (rate := trial(candidate, split.tuning).rate) < fewest:
                calibration, fewest = candidate, rate
            if rate <= recipe.false_alarm:
                break
    return replace(calibration, held_out=trial(calibration, split.measuring))
