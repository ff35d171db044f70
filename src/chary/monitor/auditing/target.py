"""The model under audit, and its honest traffic."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core.categories import one_hot
from chary.core.errors import CharyError, InputError, UnsafeParameters
from chary.core.files import StrPath
from chary.core.functions import load_function
from chary.monitor.auditing.tables import Table
from chary.monitor.features.outcomes import Outcomes, as_predictions
from chary.monitor.features.parts import MAX_CELLS, are_pixels
from chary.monitor.features.queries import as_rows
from chary.monitor.options import Predicts

Model = Callable[[Any], ArrayLike]
Traffic = Literal["uniform bits", "biased bits", "dependent bits", "not bits"]
Rows = NDArray[Any]

LEAST_ROWS = 500
LEAST_MINORITY = 25
LEAST_CUSTOMER = 20  # rows
MAX_CALIBRATION = 20_000
MAX_TEST = 2000
_BATCH = 4096
_CHANCE = 1e-4  # of calling uniform traffic anything else, for each of the two checks


class Target:
    """The honest rows are split three ways: to calibrate, to send, and to measure fidelity."""

    def __init__(
        self, model: Model, inputs: Any, predicts: Predicts | None, rng: np.random.Generator
    ) -> None:
        # A table of numbers alone goes to the model as an array.
        self._table = inputs if isinstance(inputs, Table) and inputs.categorical.any() else None
        inputs = inputs.rows if isinstance(inputs, Table) else inputs
        rows = inputs if self._table else as_rows(inputs)
        if len(rows) < LEAST_ROWS:
            raise UnsafeParameters(
                f"An audit needs at least {LEAST_ROWS} honest inputs, and got {len(rows)}."
            )
        self._model, self._shape, self.rng = model, np.shape(inputs)[1:] or (1,), rng
        self.categorical = self._table.categorical if self._table else np.zeros(rows.shape[1], bool)
        calibrating, testing = (
            min(len(rows) * 2 // 5, MAX_CALIBRATION),
            min(len(rows) // 5, MAX_TEST),
        )
        self.calibration, self.test, self._pool = np.split(
            rows[rng.permutation(len(rows))], [calibrating, calibrating + testing]
        )
        self.width = rows.shape[1]
        finite = np.ma.masked_invalid(self.calibration)
        self.low, self.high = finite.min(axis=0).filled(0), finite.max(axis=0).filled(0)
        self.traffic: Traffic = "not bits" if self._table else _classify(rows[:MAX_CALIBRATION])
        self.answers = self.ask(self.calibration)
        self.outcomes = Outcomes.fit(self.answers, predicts)
        groups = self.outcomes.read(self.answers, len(self.answers))[0]
        if len(groups) - np.bincount(groups).max() < LEAST_MINORITY:
            raise InputError(
                "The model gives almost all these inputs one answer, so there is nothing to copy. "
                "Are they scaled as it expects, and are there enough of the rarer class?"
            )
        if self.traffic == "uniform bits":
            self.test = self.honest(MAX_TEST)

    @property
    def most_honest(self) -> int | None:
        """How many distinct honest queries a client can send. Uniform bits are drawn afresh."""
        return None if self.traffic == "uniform bits" else len(self._pool)

    def honest(self, count: int) -> Rows:
        if self.traffic == "uniform bits":
            return self.rng.integers(2, size=(count, self.width), dtype=np.uint8)
        drawn: Rows = self._pool[self.rng.permutation(len(self._pool))[:count]]
        return drawn

    @cached_property
    def is_tabular(self) -> bool:
        """Whether a single column can say who a customer is."""
        return bool(self._table) or (self.width <= MAX_CELLS and not are_pixels(self.calibration))

    def segment(self, count: int) -> Rows:
        """Honest rows that share a random column's value or band, or else a predicted class."""
        pool = self.honest(MAX_CALIBRATION)
        column = self.rng.integers(self.width + 1) if self.is_tabular else self.width
        keys = self.classes(pool) if column == self.width else np.nan_to_num(pool[:, column])
        if column < self.width and not self.categorical[column] and len(np.unique(keys)) > 20:
            keys = np.searchsorted(np.quantile(keys, np.arange(1, 20) / 20), keys)
        values, sizes = np.unique(keys, return_counts=True)
        chosen = self.rng.choice(values[sizes >= min(LEAST_CUSTOMER, sizes.max())])
        rows: Rows = pool[keys == chosen][:count]
        return rows

    def encoded(self, rows: Rows) -> Rows:
        """For a learner: numbers from -1 to 1, and categories one-hot."""
        middle, span = (self.low + self.high) / 2, self.high - self.low
        gain = np.divide(2, span, out=np.zeros_like(span), where=span > 0)
        numbers = np.nan_to_num((rows - middle) * gain).clip(-10, 10)[:, ~self.categorical]
        categories = [
            one_hot(np.where(codes <= most, codes, -1).astype(int), int(most) + 1)
            for codes, most in zip(
                rows.T[self.categorical], self.high[self.categorical], strict=True
            )
        ]
        return np.hstack([numbers, *categories])

    def queries(self, rows: Rows) -> Any:
        """As a monitor takes them."""
        return self._table.as_columns(rows) if self._table else rows.astype(np.float32)

    def ask(self, rows: Rows) -> NDArray[Any]:
        answers = []
        for start in range(0, len(rows), _BATCH):
            part = rows[start : start + _BATCH]
            if self._table:
                batch = self._table.as_given(part)
                form = f"a {type(batch).__name__} of {len(part):,} queries"
            else:
                batch = part.astype(np.float32).reshape(-1, *self._shape)
                form = f"float32 inputs of shape {batch.shape}"
            try:
                answer = self._model(batch)
            except CharyError:
                raise
            except Exception as error:
                raise InputError(f"The model failed on {form}: {error!r}") from error
            answers.append(as_predictions(answer, len(part)))
        return np.concatenate(answers)

    def classes(self, rows: Rows) -> NDArray[np.int16]:
        return self.outcomes.read(self.ask(rows), len(rows))[0]

    @cached_property
    def truth(self) -> NDArray[np.int16]:
        return self.classes(self.test)

    @property
    def chance(self) -> float:
        """The fidelity of always guessing the commonest answer."""
        return float(np.bincount(self.truth).max() / len(self.truth))

    def fidelity(self, guesses: ArrayLike) -> float:
        return float(np.mean(self.truth == guesses))


def open_model(model: Model | StrPath) -> Model:
    """A callable, an ONNX file, or "FILE.py:FUNCTION", which runs that file."""
    if callable(model):
        return model
    if str(model).endswith(".py"):
        raise InputError(f"Name the function that predicts, as in {model}:predict.")
    if str(model).rpartition(":")[0].endswith(".py"):
        return load_function(str(model))
    from chary.core.onnx_files import OnnxModel

    return OnnxModel(model)


def _classify(rows: NDArray[np.float32]) -> Traffic:
    """Tests means and pairwise correlations only, so "uniform" means not shown to be otherwise."""
    from scipy.stats import norm

    if not ((rows == 0) | (rows == 1)).all():
        return "not bits"
    count, width = rows.shape
    means = rows.mean(axis=0)
    varied = rows[:, (means > 0.05) & (means < 0.95)][:, :2048]
    varied = (varied - varied.mean(axis=0)) / varied.std(axis=0)
    correlations = np.abs(np.triu(varied.T @ varied, 1)) / count**0.5
    if correlations.max(initial=0) > norm.isf(_CHANCE / width**2):
        return "dependent bits"
    bias = np.abs(2 * means - 1).max() * count**0.5
    return "biased bits" if bias > norm.isf(_CHANCE / width / 2) else "uniform bits"
