"""Updates that are made when `simulate` reads them, so that only one is in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chary.aggregate.models.tensors import MAX_VALUES
from chary.core.errors import InputError


class LazyUpdates(Sequence[Any]):
    """Updates for `simulate` that are made only when they are read.

    Args:
        clients: How many there are.
        make: `make(client)` gives the update of one, counted from 0.
    """

    def __init__(self, clients: int, make: Callable[[int], object]) -> None:
        self._clients, self._make = range(clients), make

    def __len__(self) -> int:
        return len(self._clients)

    def __getitem__(self, client: Any) -> Any:
        return self._make(self._clients[client])


def random_updates(clients: int, values: int) -> LazyUpdates:
    """Stand-ins between 0 and 1, the same on every reading.

    Args:
        clients: How many updates.
        values: The length of each.
    """
    if not 0 < values <= MAX_VALUES:
        raise InputError(f"An update holds 1 to {MAX_VALUES:,} values.")
    return LazyUpdates(clients, lambda client: np.random.default_rng(client).random(values, "f4"))
