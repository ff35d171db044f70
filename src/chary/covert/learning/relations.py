"""The secret that every cover yields: which rows belong together."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from chary.covert.space import bits


@dataclass(frozen=True, eq=False)
class Relations:
    """Sets of w rows, each of which XORs to a probe z that the learner chose.

    For uniform rows, E[product of the w results] is the sum over terms of size**w * (-1)**(term.z).
    The probes are not stored, since the rows give them back.
    """

    members: NDArray[np.int32] = field(repr=False)
    """One line of w row numbers per relation, counted over all labs' rows together."""

    def __post_init__(self) -> None:
        if self.members.ndim != 2 or self.members.shape[1] < 2:
            raise ValueError("a relation must list at least two rows")
        if self.members.min(initial=0) < 0:
            raise ValueError("a relation lists a negative row number")

    def __len__(self) -> int:
        return len(self.members)

    @property
    def size(self) -> int:
        """The number of rows in each relation, w."""
        return int(self.members.shape[1])

    def probes(self, rows: bits.Packed) -> bits.Packed:
        return bits.xor_rows(rows, self.members)

    def products(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each relation's product of results: NaN where one of its experiments failed."""
        return np.asarray(values[self.members].prod(axis=1))

    def complete(self, values: NDArray[np.float64]) -> "Relations":
        """The relations none of whose experiments failed."""
        return Relations(self.members[~np.isnan(values)[self.members].any(axis=1)])
