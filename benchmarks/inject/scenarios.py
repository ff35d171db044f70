"""Each estimator under each attack, as a known truth and a way to simulate one estimate of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from unittest import mock

import numpy as np
from scipy import special, stats

from chary import inject
from chary.core.randomness import Coins

SHARES = np.array([0.5, 0.25, 0.15, 0.08, 0.02])
LINE, OTHER_LINE = np.array([1.0, 2.0, -1.0]), np.array([-1.0, 0.0, 1.0])
LOG_ODDS = np.array([-2.0, 0.03, 0.8, -0.5])
ZIPF = 1 / np.arange(1, 301) / (1 / np.arange(1, 301)).sum()
BOX = [(-2, 2), (-2, 2), (-9, 11)]


@dataclass(frozen=True)
class Scenario:
    truth: np.ndarray | float
    estimate: Callable[[np.random.Generator], inject.Estimate]
    informed: bool


def is_narrow(name, outcome):
    """Shrunken and heavy-tailed estimates vary less than an honest interval is wide."""
    exempt = any(
        word in name for word in ("blind", "hyperplanes", "logistic", "lognormal", "20 genuine")
    )
    return exempt or not (outcome.width > 1.3).any()


@dataclass(frozen=True)
class Outcome:
    covered: np.ndarray
    """For each entry of the truth, the number of intervals that held it."""
    width: np.ndarray
    """The mean width over 2 × 1.96 standard deviations of the estimates. NaN with no estimate."""


def seeded_coins(random):
    return mock.patch.object(Coins, "__init__", lambda coins: coins._start(random.bytes(32)))


def simulate(scenario, runs, seed=0):
    random = np.random.default_rng(seed)
    with seeded_coins(random):
        found = [scenario.estimate(random) for _ in range(runs)]
    low, high = (
        np.array([getattr(f, end) for f in found]).reshape(runs, -1) for end in ("low", "high")
    )
    covered = ((low <= scenario.truth) & (scenario.truth <= high)).sum(axis=0)
    if any(each.value is None for each in found) or not np.isfinite([low, high]).all():
        return Outcome(covered, np.full(len(covered), np.nan))
    spread = np.std([each.value for each in found], axis=0)
    return Outcome(covered, (high - low).mean(axis=0) / (2 * 1.96 * spread))


def _genuine_rows(random, records, genuine, fixed):
    return np.arange(records) < records * genuine if fixed else random.random(records) < genuine


def _frequencies(genuine, decoys, told, random, records=2000, fixed=False):
    real = _genuine_rows(random, records, genuine, fixed).sum()
    counts = random.multinomial(real, SHARES) + random.multinomial(records - real, decoys)
    return inject.estimate_frequencies(counts, genuine, told, fixed_count=fixed)


def _mean(genuine, draw, draw_decoys, told, random, records=600, fixed=False, **options):
    real = _genuine_rows(random, records, genuine, fixed)
    values = np.where(real, draw(random, records), draw_decoys(random, records))
    return inject.estimate_mean(values, genuine, told, fixed_count=fixed, **options)


def _line(genuine, attack, told, random, records=1500, fixed=False, **options):
    real = _genuine_rows(random, records, genuine, fixed)
    x = random.uniform(-1.7, 1.7, (records, 2))
    design = np.column_stack([np.ones(records), x])
    rows = np.column_stack([x, design @ LINE + 0.5 * random.normal(size=records)])
    decoys = rows.copy()
    if attack == "mimic":
        decoys[:, 2] = design @ OTHER_LINE + 0.7 * random.normal(size=records)
    elif attack != "none":
        planted = slice(2, 3) if attack == "responses" else slice(0, 3)
        decoys[:, planted] = random.uniform(*np.transpose(BOX), (records, 3))[:, planted]
    rows = np.where(real[:, None], rows, decoys)
    return inject.estimate_regression(
        rows[:, :2], rows[:, 2], genuine, told, fixed_count=fixed, **options
    )


def _table(replace, columns, column, random, group=None, epsilon=None, **options):
    """A weighted survey, through `mix` and `estimate`. The south is sampled at a third the rate."""
    records = 2000
    south = random.random(records) < (0.25 if "weights" in options else 0.5)
    hours = random.integers(0, 11, records)
    table = {
        "region": south.astype(int),
        "smoker": (random.random(records) < np.where(south, 0.4, 0.1)).astype(int),
        "hours": hours,
        "job": np.where(random.random(records) < 0.5, 19 * south, random.integers(0, 20, records)),
        "pay": 2 * hours + 4 * south + random.integers(0, 5, records),
        "weight": np.where(south, 3.0, 1.0),
    }
    values = {
        "job": 20,
        "region": 2,
        "smoker": 2,
        "hours": inject.Range(0, 10),
        "pay": inject.Range(0, 30),
    }
    declared = {name: values[name] for name in columns}
    keep = [name for name in table if name not in declared and replace]
    privacy = {"genuine": 0.6} if epsilon is None else {"epsilon": epsilon}
    mixed = inject.mix(
        table, declared, replace=replace, keep=keep, allow_exposed=True, **privacy,
        one_each=epsilon is not None and options.get("by") not in columns and "on" not in options,
    )  # fmt: skip
    findings = inject.estimate(mixed.columns, column, recipe=mixed.recipe, **options)
    return (findings.overall if group is None else findings.groups[group]).estimate


_scheme = cache(inject.scheme)


def _reported(scheme, draw, records, random, entries=None):
    found = scheme().estimate(scheme().randomize(draw(random, records)))
    return found if entries is None else _some(found, entries)


def _some(found, entries):
    return inject.Estimate(found.value[entries], found.low[entries], found.high[entries], 0.95, "")


def _jobs(*arguments, **options):
    return _some(_table(True, *arguments, **options), [0, 19])


def _survey(design, records, random, on=(), weighted=False):
    """A third of the people are in group b, which a weighted survey samples at half the rate."""
    age = random.uniform(18, 70, records)
    group = random.choice(3, records, p=[0.72, 0.2, 0.08] if weighted else [0.6, 1 / 3, 1 / 15])
    odds = LOG_ODDS[0] + LOG_ODDS[1] * age + np.append(0, LOG_ODDS[2:])[group]
    trait = random.random(records) < (special.expit(odds) if on else 0.1 + 0.3 * (group == 1))
    table = {"age": age, "group": group, "answer": design.randomize(trait)}
    table["weight"] = 1 + (group == 1)
    options = {"declared": {"group": 3}, "weights": "weight" if weighted else None}
    return inject.estimate(table, "answer", design=design, on=on, **options).overall.estimate


def _heavy_decoys(mean, random, records=2000):
    """A twentieth of the rows are planted, with ten times the weight."""
    real = random.random(records) < 0.95
    table = {"x": np.where(real, random.random(records) < 0.2, 1), "w": np.where(real, 1, 10)}
    options = {"declared": {"x": 2}, "genuine": 0.95, "decoys": None, "weights": "w"}
    return inject.estimate(table, "x", mean=mean, **options).overall.estimate


def _lognormal(spread):
    return lambda random, size: random.lognormal(-(spread**2) / 2, spread, size)


def _zipf(random, size):
    return random.choice(len(ZIPF), size, p=ZIPF)


def _normal(mean, deviation=1.0):
    return lambda random, size: random.normal(mean, deviation, size)


def _uniform(low, high):
    return lambda random, size: random.uniform(low, high, size)


def _skewed(random, size):
    return 10 * random.beta(2, 6, size)


def _poisson(mean):
    return lambda random, size: random.poisson(mean, size)


def _exponential(mean):
    return lambda random, size: random.exponential(mean, size)


_EVEN, _MIRROR, _RAREST = np.full(5, 0.2), SHARES[::-1], np.eye(5)[4]
_IN_BOX, _STANDARD = inject.DecoyRows.uniform(BOX), _normal(0)
_ALL = ["region", "smoker", "hours", "pay"]
_FORCED, _PREDICTORS = inject.forced_response(1 / 6, 1 / 12), ["age", "group"]
_SOUTH = {"by": "region", "group": "1"}

_INFORMED = {
    "shares, uniform": (SHARES, partial(_frequencies, 0.3, _EVEN, "uniform")),
    "shares, mimic": (SHARES, partial(_frequencies, 0.5, _MIRROR, _MIRROR)),
    "shares, mimic, fixed count": (
        SHARES,
        partial(_frequencies, 0.5, _MIRROR, _MIRROR, fixed=True),
    ),
    "shares, weighted": (
        [0.75, 0.25],
        partial(_table, True, ["smoker"], "smoker", weights="weight"),
    ),
    "shares by group": ([0.6, 0.4], partial(_table, True, ["smoker"], "smoker", **_SOUTH)),
    "shares by replaced group": ([0.6, 0.4], partial(_table, True, _ALL, "smoker", **_SOUTH)),
    "shares by appended group": ([0.6, 0.4], partial(_table, False, _ALL, "smoker", **_SOUTH)),
    "shares, 20 genuine, appended": (
        SHARES[:3],
        lambda random: _some(_frequencies(0.2, _EVEN, "uniform", random, 100, True), [0, 1, 2]),
    ),
    "shares, hyperplanes": (
        ZIPF[[0, 1, 9, 299]],
        partial(_reported, partial(_scheme, 300, epsilon=2), _zipf, 3000, entries=[0, 1, 9, 299]),
    ),
    "shares, hyperplanes, weighted": (
        [0.275, 0.275],
        partial(_jobs, ["job"], "job", epsilon=1, weights="weight"),
    ),
    "shares, hyperplanes, by replaced group": (
        [0.025, 0.525],
        partial(_jobs, ["job", "region"], "job", epsilon=3, **_SOUTH),
    ),
    "shares, one column each": ([0.75, 0.25], partial(_table, True, _ALL, "smoker", epsilon=2)),
    "mean by hyperplane group": (
        12 + 4 * 21 / 22,
        partial(_table, True, ["job", "pay"], "pay", epsilon=3, by="job", group="19"),
    ),
    "mean, piecewise": (
        2.5,
        partial(_reported, partial(_scheme, within=(0, 10), epsilon=2), _skewed, 200),
    ),
    "mean, one bit": (
        2.5,
        partial(_reported, partial(_scheme, within=(0, 10), epsilon=0.4), _skewed, 2000),
    ),
    "mean, piecewise, weighted": (
        14.0,
        partial(_table, True, ["pay"], "pay", epsilon=2, weights="weight"),
    ),
    "mean, lognormal": (1.0, partial(_mean, 1.0, _lognormal(1.5), _STANDARD, 0.0, records=200)),
    "mean, lognormal among decoys": (
        1.0,
        partial(_mean, 0.7, _lognormal(1.5), _lognormal(0.5), 1.0, records=200),
    ),
    "mean, 20 genuine, appended": (
        0.0,
        partial(_mean, 0.5, _STANDARD, _normal(3), 3.0, records=40, fixed=True),
    ),
    "line, piecewise columns": (
        [4.0, 2.0],
        partial(_table, True, ["hours", "pay"], "pay", epsilon=6, on=["hours"]),
    ),
    "prevalence, Warner": (0.2, partial(_survey, inject.warner(0.7), 1000)),
    "prevalence, forced response": (
        0.2,
        partial(_survey, inject.forced_response(1 / 6, 1 / 12), 200),
    ),
    "prevalence, unrelated question": (
        0.2,
        partial(_survey, inject.unrelated_question(0.6, 0.25), 500),
    ),
    "prevalence, crosswise, weighted": (
        0.2,
        partial(_survey, inject.crosswise(0.2), 1000, weighted=True),
    ),
    "logistic, forced response": (LOG_ODDS, partial(_survey, _FORCED, 1500, on=_PREDICTORS)),
    "logistic, crosswise, small": (
        LOG_ODDS,
        partial(_survey, inject.crosswise(0.25), 400, on=_PREDICTORS),
    ),
    "logistic, weighted": (
        LOG_ODDS,
        partial(_survey, _FORCED, 1500, on=_PREDICTORS, weighted=True),
    ),
    "mean, uniform": (
        2.5,
        partial(_mean, 0.3, _skewed, _uniform(0, 10), "uniform", bounds=(0, 10)),
    ),
    "mean, mimic": (0.0, partial(_mean, 0.5, _STANDARD, _normal(3), stats.norm(3))),
    "mean, mimic, fixed count": (0.0, partial(_mean, 0.5, _STANDARD, _normal(3), 3.0, fixed=True)),
    "mean, weighted": (14.0, partial(_table, True, ["pay"], "pay", weights="weight")),
    "mean by replaced group": (16.0, partial(_table, True, _ALL, "pay", **_SOUTH)),
    "mean by appended group": (16.0, partial(_table, False, _ALL, "pay", **_SOUTH)),
    "line, uniform rows": (LINE, partial(_line, 0.5, "rows", _IN_BOX)),
    "line, uniform rows, fixed count": (LINE, partial(_line, 0.5, "rows", _IN_BOX, fixed=True)),
    "line, uniform responses": (LINE, partial(_line, 0.3, "responses", 1.0)),
    "line, mimic": (LINE, partial(_line, 0.5, "mimic", inject.DecoyLine(OTHER_LINE))),
    "line, mimic, fixed count": (
        LINE,
        partial(_line, 0.5, "mimic", inject.DecoyLine(OTHER_LINE), fixed=True),
    ),
    "line, replaced columns": ([4.0, 2.0], partial(_table, True, _ALL, "pay", on=["hours"])),
    "line, weighted": (
        [4.0, 2.0],
        partial(_table, True, ["pay"], "pay", on=["hours"], weights="weight"),
    ),
}
_BLIND = {
    "shares, uniform": (SHARES, partial(_frequencies, 0.8, _EVEN, None)),
    "shares, mimic": (SHARES, partial(_frequencies, 0.8, _MIRROR, None)),
    "shares, all in one category": (SHARES, partial(_frequencies, 0.8, _RAREST, None)),
    "mean, uniform": (2.5, partial(_mean, 0.8, _skewed, _uniform(0, 10), None, bounds=(0, 10))),
    "shares, heavy decoys": ([0.8, 0.2], partial(_heavy_decoys, False)),
    "mean, heavy decoys": (0.2, partial(_heavy_decoys, True)),
    "mean, far decoys": (0.0, partial(_mean, 0.8, _STANDARD, _normal(50), None)),
    "mean, uniform family": (
        2.5,
        partial(_mean, 0.4, _skewed, _uniform(0, 12), None, family="uniform"),
    ),
    "mean, normal mimic": (0.0, partial(_mean, 0.6, _STANDARD, _normal(3), None, family="normal")),
    "mean, normal mimic, α = 0.3": (
        0.0,
        partial(_mean, 0.3, _STANDARD, _normal(3), None, family="normal"),
    ),
    "mean, normal mimic, α = ½": (
        0.0,
        partial(_mean, 0.5, _STANDARD, _normal(3), None, family="normal"),
    ),
    "mean, close normal mimic": (
        0.0,
        partial(_mean, 0.6, _STANDARD, _normal(1), None, family="normal"),
    ),
    "mean, identical mimic": (
        0.0,
        partial(_mean, 0.6, _STANDARD, _STANDARD, None, family="normal"),
    ),
    "mean, Poisson mimic": (
        3.0,
        partial(_mean, 0.7, _poisson(3), _poisson(8), None, family="poisson"),
    ),
    "mean, exponential mimic": (
        1.0,
        partial(_mean, 0.7, _exponential(1), _exponential(5), None, family="exponential"),
    ),
    "line, mimic": (LINE, partial(_line, 0.6, "mimic", None, records=500, family="linear")),
    "line, uniform rows": (LINE, partial(_line, 0.4, "rows", None, family="uniform")),
    "line, uniform responses": (LINE, partial(_line, 0.4, "responses", None, family="uniform")),
}
SCENARIOS = {
    f"{learner} {name}": Scenario(np.asarray(truth), estimate, learner == "informed")
    for learner, cases in (("informed", _INFORMED), ("blind", _BLIND))
    for name, (truth, estimate) in cases.items()
}
