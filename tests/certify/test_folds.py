"""The fold schedule: a score is at most 1, and at most 0 for a sample that did not win."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chary.certify.folds.enclosure import Enclosure, Fold
from chary.certify.folds.proof import prove, selector_folds, sharpest_schedule
from chary.certify.folds.search import propose

SCHEDULES = [(1, 8), (1, 14), (2, 12), (4, 15), (9, 18)]
each_schedule = pytest.mark.parametrize(("rivals", "folds"), SCHEDULES)


def awkward_margins(schedule, rng, count=30_000):
    """Mostly wins, so that a single tie, near-tie or end of the range decides the sample."""
    shape, margin = (count, schedule.rivals), schedule.margin
    kinds = [
        rng.uniform(margin, 1, shape),
        rng.uniform(-1, 0, shape),
        rng.uniform(-margin, 2 * margin, shape),
        rng.choice([-1, -1e-15, 0, 1e-15, margin, 1], shape),
    ]
    odd = rng.random(shape) < rng.choice([0.1, 0.5, 1], (count, 1))
    return np.choose(odd * rng.integers(1, 4, (count, 1)), kinds)


def noisy_scores(schedule, margins, rng, strength=1.0):
    """The folds under complex noise: the worst allowed on the margins, and a third at each fold."""

    def noise(bound, shape):
        return strength * bound * np.exp(2j * np.pi * rng.random(shape))

    values, previous = margins + noise(schedule.margin_noise, margins.shape), 0
    for done, fold in enumerate(schedule.folds, start=1):
        centred = values - fold.centre
        values, previous = (
            (centred**2 + (fold.carry and fold.carry * previous)) / fold.divisor,
            centred,
        )
        if done == schedule.gather:
            values = values.mean(axis=-1).real
        if done < len(schedule.folds):
            values = values + noise(fold.noise / 3, values.shape)
    return (values.real - schedule.zero) / (schedule.one - schedule.zero)


@each_schedule
def test_no_score_is_too_high_under_noise(rivals, folds):
    schedule, rng = sharpest_schedule(rivals, folds), np.random.default_rng(folds)
    margins = awkward_margins(schedule, rng)
    scores, won = noisy_scores(schedule, margins, rng), margins.min(axis=1) > 0
    assert (scores <= won).all()
    assert scores[margins.min(axis=1) >= schedule.margin].min() > 0.99


def test_that_check_catches_more_noise_than_was_proven():
    schedule, rng = sharpest_schedule(9, 18), np.random.default_rng(0)
    margins = awkward_margins(schedule, rng)
    assert (noisy_scores(schedule, margins, rng, strength=20) > (margins.min(axis=1) > 0)).any()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1, 1) | st.floats(-0.01, 0.01), min_size=9, max_size=9))
def test_no_margins_score_too_high(margins):
    assert sharpest_schedule(9, 18).score(np.array([margins]))[0] <= (min(margins) > 0)


def test_without_the_guard_a_margin_beyond_the_range_would_win():
    schedule = sharpest_schedule(1, 14)
    with np.errstate(over="ignore", invalid="ignore"):
        assert np.nanmax(schedule.score(np.linspace(-1.2, -1, 100_000)[:, None])) > 0.9


@each_schedule
def test_guards_die_out_within_their_limit_and_explode_beyond_it(rivals, folds):
    schedule = sharpest_schedule(rivals, folds)
    values = np.append(np.linspace(0, schedule.quiet, 50), schedule.guard)
    with np.errstate(over="ignore"):
        for fold in schedule.folds:
            values = (values - fold.idle_centre) ** 2 / fold.divisor
    assert values[:-1].max() < 0.003
    assert values[-1] > 2.0**64


@pytest.mark.parametrize("residue", [1e-5, 1e-10])
def test_the_selector_silences_every_loser(residue):
    schedule = sharpest_schedule(9, 18)
    margins = awkward_margins(schedule, np.random.default_rng(0))
    values = schedule.score(margins) * (schedule.one - schedule.zero) + schedule.zero
    for fold in selector_folds(schedule, residue):
        values = (values - fold.centre) ** 2 / fold.divisor
    assert np.abs(values[margins.min(axis=1) <= 0]).max() < residue
    assert values[margins.min(axis=1) >= schedule.margin] == pytest.approx(1, abs=0.2)


def test_the_proof_rejects_a_chain_that_does_not_separate():
    proposal = propose(2, 12, 0.004)[0]
    assert prove(proposal, 2)
    assert prove(proposal._replace(win=proposal.win * 1.05, lose=proposal.lose * 1.05), 2) is None
    assert sharpest_schedule(9, 6) is None


def test_an_enclosure_holds_the_images_of_its_points():
    rng = np.random.default_rng(0)
    first, second = Fold(0.2, 0, 0, 1.44, 0.003), Fold(0.4, 0, 0, 0.5, 0.0, carry=0.3)

    def circle(radius):
        return radius * np.exp(2j * np.pi * rng.random(500))

    points = rng.uniform(-1, 1, 500) + circle(0.02) - first.centre
    start = Enclosure.around(-1, 1, 0.02)
    squares = points**2 / first.divisor
    for enclosure, images in (
        (start.folded(first.centre, first.divisor), squares),
        (
            start.twice_folded(replace(first, noise=0.0), second).recut(),
            ((squares - second.centre) ** 2 + second.carry * points) / second.divisor,
        ),
        (
            start.twice_folded(first, second).recut(),
            ((squares + circle(0.003) - second.centre) ** 2 + 0.3 * points) / second.divisor,
        ),
    ):
        nearest = np.clip(images.real[:, None], enclosure.starts, enclosure.ends)
        inside = np.abs(images[:, None] - nearest) <= enclosure.radii + enclosure.spreads
        assert inside.any(axis=1).all()
        assert enclosure.width < 1.3 * np.ptp(images.real)
