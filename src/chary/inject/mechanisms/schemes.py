"""The most accurate ε-locally private mechanism for one question, with its estimator.

Every scheme has the same two steps. A value is spread over a set of reports, one in `dilution` of
them all, and one of that set is drawn. With chance 1 - α a uniform decoy then takes its place. A
report's chance thus varies with the value by a factor of at most 1 + α·dilution/(1 - α), or e^ε.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core import checks
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.stored import Kind, Stored
from chary.core.tables import Table, as_table
from chary.core.types import Floats, Indices
from chary.inject.domains import arguments
from chary.inject.domains.columns import full_numbers, private_column
from chary.inject.domains.declared import Categories, Domain, Range
from chary.inject.estimators.estimates import Estimate, unit_weights
from chary.inject.estimators.frequencies import Tally, observed_rates, shares_from
from chary.inject.estimators.means import bounded_mean
from chary.inject.estimators.misfit import falls_short
from chary.inject.estimators.shrinkage import projection_shift
from chary.inject.mechanisms.direct import diluted_epsilon, diluted_genuine, overwrite
from chary.inject.mechanisms.hyperplanes import Hyperplanes, geometries
from chary.inject.mechanisms.windows import Windows, piecewise_variance, windows

Spread = Hyperplanes | Windows

_MOST_LEVELS = 1000
_FALSE_REFUSAL = 1e-9


class Scheme(msgspec.Struct, Stored, frozen=True, dict=True):
    """How devices randomise one question, and how their reports are read. `scheme` makes one.

    It is public. Devices and the server must use the same one, so `save` it and send it along.

    Args:
        domain: The categories, or the range of the number.
        genuine: The chance that a report is not a decoy, α.
        spread: The set of reports that each value has. With None it has one, its own code.
    """

    domain: Categories | Range
    genuine: float
    spread: Hyperplanes | Windows | None = None

    def __post_init__(self) -> None:
        arguments.share(self.genuine)
        domain, spread = self.domain, self.spread
        if isinstance(spread, Hyperplanes):
            points = spread.prime**spread.digits
            fits = isinstance(domain, Categories) and points // spread.prime < domain.size <= points
            checks.require(fits, "The geometry does not fit the categories.")
        elif isinstance(domain, Range):
            checks.require(spread or domain.step, "The range has no step.")
        else:
            checks.require(spread is None, "The windows need a range.")

    def __repr__(self) -> str:
        return f"<Scheme: {self.name} of {self.domain}, at ε = {self.epsilon:.4g}>"

    @cached_property
    def sets(self) -> Spread:
        """`spread`, with direct encoding as the case of sets of one."""
        if isinstance(self.domain, Categories):
            return self.spread or Hyperplanes(self.domain.size, 1)
        return self.spread or Windows(self.domain.size - 1, 1)

    @property
    def name(self) -> str:
        """The mechanism, such as "hyperplane response"."""
        if isinstance(self.spread, Windows):
            return "one-bit mechanism" if self.spread.reports == 2 else "piecewise mechanism"
        return "hyperplane response" if self.spread else "direct encoding"

    @property
    def epsilon(self) -> float:
        """The local differential privacy of one report."""
        return diluted_epsilon(self.genuine, self.sets.dilution)

    @property
    def bits(self) -> int:
        """The size of one report."""
        return (self.sets.reports - 1).bit_length()

    @property
    def rates(self) -> tuple[float, float]:
        """A report speaks for a category of share f with the chance floor + slope·f."""
        sets = self.sets
        floor = self.genuine * sets.overlap + (1 - self.genuine) / sets.dilution
        return floor, self.genuine * (1 - sets.overlap)

    def noise(self, records: int) -> float:
        """The standard error that randomising adds to a rare category's share, or a central mean.

        Args:
            records: The number of reports.
        """
        if isinstance(self.domain, Categories):
            floor, slope = self.rates
            variance = floor * (1 - floor) / slope**2
        else:
            variance = self.domain.width**2 * self._variance_at(0.5)
        return math.sqrt(variance / arguments.record_count(records))

    def error(self, records: int) -> float:
        """The root mean squared error at the worst truth: in any one share, or in the mean.

        Args:
            records: The number of reports.
        """
        if isinstance(self.domain, Categories):
            floor, slope = self.rates
            likeliest = min(0.5, floor + slope)
            # Every share pays for the noise that is left in the empty categories.
            bias = floor * (1 - floor) * projection_shift(self.domain.size) ** 2
            variance = (likeliest * (1 - likeliest) + bias) / slope**2
        else:
            variance = self.domain.width**2 * (self._variance_at(0.0) + 0.25)
        return math.sqrt(variance / arguments.record_count(records))

    def _variance_at(self, fractions: Any) -> Any:
        assert isinstance(self.sets, Windows)
        return self.sets.variance(fractions, self.genuine, rounds=self.spread is not None)

    def randomize(self, values: Any) -> Any:
        """What to send in place of each value: a whole number of `bits` bits.

        Each call spends ε again, so a device should store its report and resend that.

        Args:
            values: One value, which gives one report, or a list of them, which gives an array.
        """
        with private_column(values, self.domain) as (table, single):
            truth = self.read_values(table, "value")
        reports = self.draw(truth, Coins())
        return int(reports[0]) if single else reports

    def estimate(
        self, reports: ArrayLike, *, weights: ArrayLike | None = None, confidence: float = 0.95
    ) -> Any:
        """A `ShareEstimate` for categories, or an `Estimate` of the mean for a number.

        Args:
            reports: What `randomize` gave.
            weights: A survey weight for each report.
            confidence: The level of each interval.
        """
        codes = self.read_reports(as_table({"report": reports}, "The list of reports"), "report")
        shares = None if weights is None else unit_weights(weights, len(codes))
        if isinstance(self.domain, Categories):
            return self.shares(codes, shares, confidence)
        return self.mean(self.numbers(codes), shares, confidence)

    def read_values(self, table: Table, name: str) -> Any:
        """A column of true values, in the form that `draw` takes.

        :meta private:
        """
        if isinstance(self.domain, Range) and self.spread:
            return (self.domain.read(table, name) - self.domain.low) / self.domain.width
        return self.domain.encode(table, name)

    def draw(self, truth: Any, coins: Coins) -> Indices:
        genuine = self.spread.draw(truth, coins) if self.spread else truth
        return overwrite(genuine, self.sets.reports, self.genuine, coins)

    def read_reports(self, table: Table, name: str) -> Indices:
        """A column of reports. It is refused if it cannot have come from this scheme.

        :meta private:
        """
        count, column = self.sets.reports, table.raw(name)
        values = column if column.dtype.kind in "iu" else _unmarked(table, name)
        fractional = values.dtype.kind == "f" and (values % 1).any()
        if fractional or values.min() < 0 or values.max() >= count:
            row = int(((values % 1 != 0) | (values < 0) | (values >= count)).argmax())
            raise InputError(
                f"{table.where(row)}, column {name!r}: {values[row]:g} is no report of this "
                f"scheme, whose reports are the whole numbers from 0 to {count - 1:,}."
            )
        reports, width = values.astype(np.int64, copy=False), -(-count // 16)
        widths = np.diff([*range(0, count, width), count])
        seen = np.bincount(reports // width, minlength=len(widths)) / len(reports)
        if falls_short(seen, len(reports), (1 - self.genuine) * widths / count, _FALSE_REFUSAL):
            raise InputError(
                f"{table.source} lacks the decoys that this scheme adds. It holds true values, or "
                "reports that were made for other categories, another range or another epsilon."
            )
        return reports

    def totals(self, reports: Indices, weights: Floats | None) -> Floats:
        assert isinstance(self.sets, Hyperplanes)
        return self.sets.totals(reports, weights, self.domain.size)

    def shares(self, reports: Indices, weights: Floats | None, confidence: float) -> Estimate[Any]:
        assert isinstance(self.domain, Categories)
        seen = observed_rates(lambda each: self.totals(reports, each), len(reports), weights)
        tally = Tally(*seen, *self.rates)
        return shares_from(tally, self.domain.names, confidence, method=self.name, weights=weights)

    def numbers(self, reports: Indices) -> Floats:
        """A number for each report. It averages α·value + (1 - α)·the middle of the domain.

        :meta private:
        """
        sets, middle = self.sets, self.domain.moments[0]
        if isinstance(sets, Windows):
            assert isinstance(self.domain, Range)
            return self.domain.low + self.domain.width * sets.fractions(reports)
        assert isinstance(self.domain, Categories)
        if self.domain.size > _MOST_LEVELS:
            raise InputError(
                f"A mean over more than {_MOST_LEVELS:,} categories needs them declared as a range."
            )
        seen, places = np.unique(reports, return_inverse=True)
        sums = np.zeros(len(seen))
        for code, level in enumerate(self.domain.levels):
            sums += (level - middle) * sets.passes_through(seen, code)
        return np.asarray(middle + sums[places] / (1 - sets.overlap))

    def mean(self, numbers: Floats, weights: Floats | None, confidence: float) -> Estimate[float]:
        return bounded_mean(
            numbers, unit_weights(weights, len(numbers)), self.genuine, self.domain.moments[0],
            self.domain.ends, confidence, self.name,
        )  # fmt: skip


SCHEME = Kind("inject-scheme", 1, Scheme, max_bytes=32 << 20)


def marked(reports: NDArray[Any]) -> list[str | None]:
    return [None if report is None else f"r{report}" for report in reports.tolist()]


def _unmarked(table: Table, name: str) -> Floats:
    column = table.raw(name)
    if column.dtype == object:
        with suppress(ValueError, OverflowError):
            return np.array([int(cell.strip().lstrip("rR")) for cell in column.tolist()], float)
    return full_numbers(table, name)


def scheme(
    categories: int | Iterable[Any] | None = None,
    *,
    within: tuple[float, float] | Range | None = None,
    epsilon: float,
) -> Scheme:
    """The most accurate ε-locally private scheme for one question, chosen by exact variance.

    Args:
        categories: Every possible answer, or their number K for the codes 0 to K - 1.
        within: For the mean of a number instead, its lowest and highest possible values.
        epsilon: The local differential privacy of each report. Smaller is more private.
    """
    if categories is not None and within is None:
        return best_scheme(Categories.of(categories), epsilon)
    if categories is not None or within is None:
        raise InputError("Give either the `categories`, or the range that a number lies `within`.")
    return best_scheme(Range.of(within, "within"), epsilon)


def direct_scheme(domain: Domain, epsilon: float) -> Scheme:
    """The one whose reports are values of the domain, so that they look like answers."""
    return Scheme(domain, diluted_genuine(epsilon, domain.size))


def best_scheme(domain: Domain, epsilon: float) -> Scheme:
    listed = isinstance(domain, Categories)
    options = [direct_scheme(domain, epsilon)] if listed or getattr(domain, "step", None) else []
    epsilon = arguments.privacy(epsilon)
    spreads = geometries(domain.size, epsilon) if listed else windows(epsilon)
    options += [Scheme(domain, diluted_genuine(epsilon, each.dilution), each) for each in spreads]

    def mean_variance(option: Scheme) -> float:
        """At even shares, once they are made to sum to 1, which removes their common noise."""
        sets = option.sets
        assert isinstance(sets, Hyperplanes)
        unused = 1 / domain.size - 1 / sets.prime**sets.digits
        return float(1 / sets.prime + option.genuine * unused) / (option.genuine * option.rates[1])

    def worst_ratio(option: Scheme) -> float:
        """Where the numbers lie is unknown, so the choice must be good wherever that is."""
        fractions = np.linspace(0, 0.5, 11)
        return float(
            (option._variance_at(fractions) / piecewise_variance(fractions, epsilon)).max()
        )

    return min(options, key=mean_variance if listed else worst_ratio)


def advice(used: Scheme, records: int) -> tuple[str, ...]:
    """A note if direct encoding leaves mostly noise where another scheme would do much better."""
    domain = used.domain
    listed = isinstance(domain, Categories)
    telling = 1 / domain.size if isinstance(domain, Categories) else domain.width / 100
    if used.spread or used.noise(records) < telling or used.epsilon > arguments.MAX_EPSILON:
        return ()
    best = best_scheme(domain, used.epsilon)
    if best.noise(records) > used.noise(records) / 1.25:
        return ()
    subject, scale = ("a share", "the average share") if listed else ("the mean", "1% of the range")
    return (
        f"Direct encoding adds noise of ±{used.noise(records):.2g} to {subject}, which is more "
        f"than {scale}. With the same privacy, the {best.name} would add "
        f"±{best.noise(records):.2g}. inject.scheme takes it, and so do plan and mix if given an "
        f"epsilon of {used.epsilon:.3g} and no lookalike.",
    )
