"""How many rows the learner needs."""

import math


def uniform_affordable(suspects: int, max_degree: int, max_terms: int) -> bool:
    """Whether the learner can try every term, so that relations would add nothing."""
    return sum(math.comb(suspects, d) for d in range(1, min(max_degree, suspects) + 1)) <= 2e8


def rows_needed(
    suspects: int,
    max_degree: int,
    max_terms: int,
    *,
    relation_size: int,
    noise: float = 0.0,
    flip_rate: float = 0.0,
) -> int:
    """Rows over all labs."""
    rows = (max_terms + 4 * noise**2 + 1) * 2 * (max_degree * math.log(suspects + 1) + 5)
    return 100 * math.ceil(rows * 40 ** max(relation_size - 2, 0) / (1 - 2 * flip_rate) ** 2 / 100)
