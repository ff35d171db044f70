"""A column of yes and no, however a survey spells them."""

import numpy as np

from chary.core.categories import category_key, distinct, spelling
from chary.core.errors import InputError
from chary.core.tables import Table
from chary.core.types import Flags
from chary.inject.domains.declared import Categories, Domain

# The key of True is "1". "Same" and "different" are the answers of the crosswise design.
_MEANINGS = dict.fromkeys(["1", "yes", "y", "same"], True)
_MEANINGS |= dict.fromkeys(["0", "no", "n", "different"], False)


def read_yes_no(table: Table, name: str, declared: Domain | None = None) -> tuple[Flags, str]:
    """Which rows say yes, and the word for it. Of two declared words unknown here, the first."""
    if declared is not None:
        if not isinstance(declared, Categories) or declared.size != 2:
            raise InputError(f"{name!r} must have two categories, one for yes and one for no.")
        yes = int([_MEANINGS.get(category_key(each)) for each in declared.names] == [False, True])
        return declared.encode(table, name) == yes, str(declared.names[yes])
    values, positions = distinct(table.raw(name))
    meanings = [_MEANINGS.get(category_key(value)) for value in values]
    if None in meanings:
        strange = meanings.index(None)
        place = f"{table.where(int((positions == strange).argmax()))}, column {name!r}"
        if not (word := spelling(values[strange])):
            raise InputError(f"{place} has no answer. Leave such rows out.")
        raise InputError(
            f"{place}: {word[:40]!r} is neither yes nor no. Correct it, or declare the "
            f"two answers, the one for yes first: {name}=agree,disagree."
        )
    said = np.array(meanings, bool)
    return said[positions], spelling(values[said.argmax()]) if said.any() else "yes"
