"""A lying coordinator plays 200 rounds under the default plan, and combines all its sums.

It picks the dropouts, withholds shares, shows different survivor lists and nudges the model.

python -m benchmarks.aggregate.subtraction
"""

import numpy as np

from chary.cli.common import aligned
from tests.aggregate.helpers import Federation
from tests.aggregate.subtraction import fewest_isolated, learn_sums

# Clients, group size, rounds. Beyond 64 clients the default graph is sparse.
ROWS = [(12, None, 200), (12, 1, 40), (66, None, 200), (66, 1, 40)]


def main():
    rows = []
    for clients, size, rounds in ROWS:
        federation = Federation(clients, length=2, group_size=size)
        sums, limits = learn_sums(federation, rounds), federation.plan.tolerance
        found = [len(sums), int(np.linalg.matrix_rank(sums)), fewest_isolated(sums, 3) or "over 3"]
        rows.append([clients, limits.neighbours, rounds, federation.plan.isolated, *found])
    names = ["clients", "neighbours", "rounds", "plan says", "sums learned", "rank", "isolated"]
    print(*aligned(names, rows), sep="\n")


if __name__ == "__main__":
    main()
