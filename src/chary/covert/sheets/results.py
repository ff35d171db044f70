"""What the labs report for one response."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core.errors import InputError
from chary.core.types import Floats


@dataclass(frozen=True, eq=False)
class Results:
    """One response's results, as `Study.read_sheets` returns them: an entry for each row.

    Args:
        response: The column's name.
        values: The results. NaN is a failed experiment.
        censored: -1 for a result such as "<0.1", +1 for ">9", and otherwise 0.
        plates: Each row's plate, if a column named them.
    """

    response: str
    values: Floats = field(repr=False)
    censored: NDArray[np.int8] = field(repr=False)
    plates: NDArray[np.str_] | None = field(default=None, repr=False)

    @classmethod
    def from_labs(
        cls,
        response: str,
        sheet_rows: Sequence[NDArray[np.int32]],
        values: Sequence[ArrayLike],
        plates: Sequence[ArrayLike] | None = None,
    ) -> "Results":
        """From one array per lab, each in the order of its sheet.

        :meta private:
        """
        numbers = as_numbers(_gather(sheet_rows, values, "results"), "results")
        labels = None if plates is None else _gather(sheet_rows, plates, "plates").astype(str)
        return cls(response, numbers, np.zeros(len(numbers), np.int8), labels)


def as_numbers(values: ArrayLike, what: str) -> Floats:
    try:
        return np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must be numbers, with NaN for none: {error}.") from None


def _gather(
    sheet_rows: Sequence[NDArray[np.int32]], columns: Sequence[ArrayLike], what: str
) -> NDArray[Any]:
    if not isinstance(columns, Iterable) or isinstance(columns, str | Mapping):
        raise InputError(f"The {what} must be a list with one array for each lab.")
    parts: list[NDArray[Any]] = [np.asarray(column) for column in columns]
    if len(sheet_rows) == 1 and parts and parts[0].ndim == 0:
        parts = [np.asarray(columns)]
    if len(parts) != len(sheet_rows):
        raise InputError(
            f"Give one array of {what} for each of the {len(sheet_rows)} labs, not {len(parts):,}."
        )
    for lab, (part, rows) in enumerate(zip(parts, sheet_rows, strict=True), 1):
        if part.shape not in (rows.shape, (*rows.shape, 1)):
            raise InputError(
                f"Lab {lab}'s sheet has {len(rows):,} rows, but its {what} have the shape "
                f"{part.shape}."
            )
    listed = np.concatenate([part.ravel() for part in parts])
    gathered = np.empty_like(listed)
    gathered[np.concatenate(sheet_rows)] = listed
    return gathered
