"""The options of a plan. The command line imports this module, so it stays light."""

from dataclasses import dataclass
from typing import Literal

from chary.core import checks
from chary.core.options import Options, option

Adversary = Literal["lying", "curious"]
ADVERSARIES: tuple[Adversary, ...] = ("lying", "curious")


@dataclass(frozen=True)
class PlanOptions(Options):
    """What `plan`, `simulate` and `summarize` take as keywords, and the commands as flags.

    Args:
        coordinator: "lying" may deviate at will; "curious" follows the protocol.
        colluders: Clients of a round on the coordinator's side, as a count or a share. By
            default 5%.
        dropouts: Clients that may vanish in a round, as a count or a share. By default 10%, or
            more in a small federation.
        group_size: Clients that are in a sum together or not at all. By default 3, or 1 for
            private training.
        cohort: Clients that take each round, in turns. By default all.
        neighbours: Fixes how many clients hold shares of each one's secrets.
        threshold: Fixes how many shares rebuild a secret.
        precision: The largest rounding error in the mean. By default the bound / 2²².
        clip: Clip values to their bound. Otherwise one beyond it is an error.
        min_weight: A round's mean weight must reach this, or the precision would be missed.
        max_weight: The largest weight of one client.
        metric_bound: The largest magnitude of a metric.
    """

    coordinator: Adversary = option(  # noqa: RUF009
        "lying",
        "lying: it may deviate at will. curious: it follows the protocol.",
        checks.choice,
        known=ADVERSARIES,
    )
    colluders: float | None = option(
        None, "Clients on its side: a count, or a share. By default 0.05.", checks.real, least=0
    )
    dropouts: float | None = option(
        None,
        "Clients that may vanish in a round: a count, or a share. Derived by default.",
        checks.real,
        least=0,
    )
    group_size: int | None = option(
        None,
        "Clients that are in a sum together or not at all. By default 3, or 1 with privacy.",
        checks.whole,
        least=1,
        most=32,
    )
    cohort: int | None = option(
        None, "Clients that take each round, in turns. By default all.", checks.whole
    )
    neighbours: int | None = option(
        None, "Neighbours per client. Derived by default.", checks.whole
    )
    threshold: int | None = option(None, "Shares that rebuild a secret. Derived too.", checks.whole)
    precision: float | None = option(
        None, "The largest rounding error. By default bound / 2^22.", checks.positive
    )
    clip: bool = option(False, "Clip values past their bound, instead of failing.")
    min_weight: float = option(1.0, "The least mean weight of a round.", checks.positive)
    max_weight: float = option(1e6, "The largest weight of one client.", checks.positive)
    metric_bound: float = option(1e6, "The largest magnitude of a metric.", checks.positive)
