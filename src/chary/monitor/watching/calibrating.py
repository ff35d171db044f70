"""From honest traffic, in memory or in a log, to a monitor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from chary.core.categories import distinct
from chary.core.checks import require
from chary.core.errors import InputError, UnsafeParameters, listing
from chary.core.files import StrPath
from chary.core.optional import MissingLibrary
from chary.core.randomness import Coins
from chary.monitor.calibration.fitting import LEAST_ROWS, Split, Traffic, fit, split_rows
from chary.monitor.calibration.learned import Calibration, HeldOut, TextModel
from chary.monitor.features.inference import infer_mapping
from chary.monitor.features.mapping import Inputs, Mapping
from chary.monitor.features.outcomes import as_predictions
from chary.monitor.features.queries import as_rows, take
from chary.monitor.features.roles import Roles, client_name
from chary.monitor.features.text import open_embedder
from chary.monitor.options import Method, Predicts, Recipe
from chary.monitor.records.columns import Columns, as_columns
from chary.monitor.records.logs import read_sample
from chary.monitor.watching.scanning import replay
from chary.monitor.watching.watch import Monitor, Options

LEAST_CUSTOMERS = 10
HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 500
_DESCRIBED = 20_000  # rows, from which the kinds of the fields are told


def calibrate(
    inputs: Any,
    predictions: ArrayLike | None = None,
    false_alarm: float = 0.01,
    *,
    clients: Sequence[str | int] | NDArray[Any] | None = None,
    method: Method = "default",
    predicts: Predicts | None = None,
    tolerance: float | None = None,
    threshold: float | None = None,
    **options: Unpack[Options],
) -> Monitor:
    """A monitor for traffic like these honest inputs.

    Under the default method, an honest client is ever flagged with probability at most
    `false_alarm`. Honest means that each query repeats or edits a recent one, or is a draw from
    within `tolerance` of any mix of the inputs' segments, such as a category or a predicted class.

    Args:
        inputs: At least 200 queries: an array, a data frame, a dict of columns, a list of records
            or a list of texts.
        predictions: The model's answer to each: labels, probabilities or values. With
            probabilities, use inputs that the model was not trained on, as it is surer of those.
        false_alarm: The bound on the chance that an honest client is ever flagged.
        clients: Who sent each query. Each customer then becomes a segment of its own.
        method: "default", or a published detector: "prada", "extraction" or "vardetect".
        predicts: "labels", "probabilities" or "values", if the guess is wrong.
        tolerance: The share of an honest client's queries that may be anything; 0.05 by default.
        threshold: The threshold of a published detector.
        **options: Those of `Monitor`. `text_model` chooses the encoder of free text.
    """
    recipe = Recipe(false_alarm, method, predicts, tolerance, threshold, _text_source(options))
    return Monitor(from_inputs(Coins(), inputs, predictions, recipe, clients), **options)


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
    """Like `calibrate`, from a log. `scan` and the middleware then read the same fields.

    Args:
        log: A JSON Lines, CSV, TSV, xlsx or npz file with one query a row.
        false_alarm: The bound on the chance that an honest client is ever flagged.
        client: The field with the client's id, if it has no usual name.
        prediction: The field with the model's answer, or one field for each probability.
        features: The model's input fields. By default, all but ids, clocks and responses.
        ignore: Fields that are no inputs.
        method: "default", or a published detector: "prada", "extraction" or "vardetect".
        predicts: "labels", "probabilities" or "values", if the guess is wrong.
        tolerance: The share of an honest client's queries that may be anything; 0.05 by default.
        threshold: The threshold of a published detector.
        **options: Those of `Monitor`. `text_model` chooses the encoder of free text.
    """
    recipe = Recipe(false_alarm, method, predicts, tolerance, threshold, _text_source(options))
    names = ([each] if isinstance(each, str) else each for each in (prediction, features, ignore))
    return Monitor(from_log(Coins(), log, recipe, client, *names), **options)


def from_inputs(
    coins: Coins,
    inputs: Any,
    predictions: ArrayLike | None,
    recipe: Recipe,
    clients: Sequence[str | int] | NDArray[Any] | None = None,
) -> Calibration:
    records = as_columns(inputs)
    given = as_rows(inputs) if records is None else records
    count = len(given)
    answers = None if predictions is None else as_predictions(predictions, count)
    names = [""] * count if clients is None else list(map(client_name, clients))
    require(len(names) == count, f"There are {count:,} inputs but {len(names):,} clients.")
    split, roles = split_rows(coins, count), Roles(None, ("prediction",) * (answers is not None))
    if isinstance(given, np.ndarray):
        mapping = Mapping.of_arrays(given.shape[1], replace(roles, client="client"))
        traffic = Traffic(mapping, Inputs(given), answers, names)
    else:
        mapping, read, model = _read(given, split, roles, recipe, only_inputs=True)
        traffic = Traffic(mapping, read, answers, names, model)
    return _fit(coins, traffic, split, recipe)


def from_log(
    coins: Coins,
    path: StrPath,
    recipe: Recipe,
    client: str | None = None,
    prediction: Sequence[str] = (),
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> Calibration:
    log, whole = read_sample(path)
    roles = Roles.find(log, client, prediction)
    log = roles.queries(log)
    split = split_rows(coins, len(log))
    mapping, inputs, model = _read(log, split, roles, recipe, features=features, ignore=ignore)
    traffic = Traffic(mapping, inputs, roles.predictions(log), roles.clients(log), model)
    return replace(_fit(coins, traffic, split, recipe), whole_log=whole)


def _text_source(options: Options) -> str:
    source = options.get("text_model") or Recipe.text_model
    # A folder must be found again from wherever the monitor is loaded.
    return str(Path(source).resolve() if Path(source).is_dir() else source)


def _read(
    log: Columns, split: Split, roles: Roles, recipe: Recipe, **choices: Any
) -> tuple[Mapping, Inputs, TextModel | None]:
    def text_width(name: str) -> int:
        try:
            return len(open_embedder(recipe.text_model).probe)
        except InputError as error:
            fault = MissingLibrary if isinstance(error, MissingLibrary) else InputError
            raise fault(f"{listing([name])} holds free text. {error}") from None

    described = split.fitting[:: len(split.fitting) // _DESCRIBED + 1]
    mapping = infer_mapping(log.take(described), roles, text_width, **choices)
    if not mapping.names("text"):
        return mapping, mapping.read(log), None
    embedder = open_embedder(recipe.text_model)
    return mapping, mapping.read(log, embedder), TextModel(recipe.text_model, embedder.probe)


def _fit(coins: Coins, traffic: Traffic, split: Split, recipe: Recipe) -> Calibration:
    calibration = fit(coins, traffic, split, recipe)
    return replace(calibration, held_out=_trial(coins, traffic, split, recipe))


def _trial(coins: Coins, traffic: Traffic, split: Split, recipe: Recipe) -> HeldOut | None:
    """Calibrate again without some customers, and see how they fare. Nothing of it is kept."""
    names, owners = distinct(traffic.clients)
    count = min(round(HELD_OUT_SHARE * len(names)), MAX_HELD_OUT)
    apart = coins.permutation(len(names))[owners] < count
    if len(names) < LEAST_CUSTOMERS or (~apart).sum() < LEAST_ROWS:
        return None
    try:
        trial = fit(coins, traffic, Split._make(part[~apart[part]] for part in split), recipe)
    except (InputError, UnsafeParameters):  # the other customers alone are too few or too alike
        return None
    rows, answers = np.flatnonzero(apart), traffic.predictions
    queries = trial.preparer.prepare(
        take(traffic.inputs, rows), None if answers is None else answers[rows]
    )
    found = replay(Monitor(trial), [([traffic.clients[row] for row in rows.tolist()], queries)])
    return HeldOut(count, sum(status.alarm for status in found.values()), len(rows))
