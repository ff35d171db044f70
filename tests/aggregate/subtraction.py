"""A lying coordinator that plays many rounds, and then combines all the sums that it learned."""

import random
from itertools import combinations

import numpy as np

from chary.aggregate import Task
from tests.aggregate.liar import Liar


def learn_sums(federation, rounds, colluders=(), seed=0):
    """A row for each sum that it can compute, with a 1 for each honest client in it.

    It nudges the model in every round, so that no two look alike.
    """
    chance, rows = random.Random(seed), []
    length = federation.updates.shape[1]
    for serial in range(1, rounds + 1):
        task = Task(np.full(length, serial * 1e-9))
        delivered, listed = _lies(federation, chance)
        liar = Liar(federation, colluders, serial).invite().introduce()
        liar.deliver(delivered, lambda client, task=task: task).announce(listed).unmask()
        rows += [np.isin(range(len(federation.roster)), list(each)) for each in liar.learned()]
    return np.array(rows, float)


def fewest_isolated(rows, most):
    """The size of the smallest set, up to `most`, on which some combination of the rows lives."""
    rows = np.unique(rows, axis=0)
    rank = np.linalg.matrix_rank(rows)
    for size in range(1, most + 1):
        for clients in combinations(np.flatnonzero(rows.any(axis=0)), size):
            if np.linalg.matrix_rank(np.delete(rows, clients, axis=1)) < rank:
                return size
    return None


def _lies(federation, chance):
    """For each client, whose shares it gets and which survivor list it is shown."""
    everyone, seats = set(range(len(federation.roster))), federation.seating
    most = max(1, federation.plan.tolerance.dropouts)
    dropouts = chance.sample(sorted(everyone), chance.choice([1, chance.randint(1, most)]))
    whole, victim = set(federation.without(*dropouts)), dropouts[0]
    with_victim = set(federation.without(*dropouts[1:]))
    near = {victim, *seats.neighbours(victim)}
    side = set(chance.sample(sorted(everyone), len(everyone) // 2))
    lists = chance.choice(
        [
            lambda client: with_victim,
            lambda client: whole,
            lambda client: whole,
            lambda client: everyone - set(dropouts),
            lambda client: whole if client in near else with_victim,
            lambda client: with_victim if client in near else whole,
            lambda client: whole if client in side else with_victim,
        ]
    )
    partners = set(seats.group(victim)) - {victim}
    shares = chance.choice(
        [
            *[lambda client: everyone] * 3,
            lambda client: everyone - {victim},
            lambda client: everyone - {victim} if client in partners else everyone,
            lambda client: everyone - partners if client == victim else everyone,
        ]
    )
    return shares, lists
