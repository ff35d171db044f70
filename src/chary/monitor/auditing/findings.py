"""What an audit found."""

from dataclasses import dataclass

from chary.monitor.auditing.target import Traffic
from chary.monitor.options import Method

HONEST, CUSTOMER = "honest client", "segment customer"
HONEST_PLAYERS = (HONEST, CUSTOMER)


@dataclass(frozen=True)
class Encounter:
    """One kind of client against one monitor, over all trials."""

    flagged: int
    trials: int
    interval: tuple[float, float]  #: of the share flagged, at 95%
    queries_to_alarm: int | None  #: the median, if most trials alarmed
    fidelity_at_alarm: float | None  #: of the first trial's copy, after that many queries


@dataclass(frozen=True)
class Player:
    """For an honest client, the share not flagged is completeness; for a thief, that flagged is
    soundness."""

    queries: int
    accounts: int
    fidelity: float  #: of the first trial's copy, if nothing stops it
    against: dict[Method, Encounter]

    def fidelity_against(self, method: Method) -> float:
        """What the thief gets away with if this monitor blocks on an alarm."""
        at_alarm = self.against[method].fidelity_at_alarm
        return self.fidelity if at_alarm is None else at_alarm


@dataclass(frozen=True)
class Findings:
    players: dict[str, Player]
    #: The fidelity that standard learners get from so many honest queries.
    honest_curve: dict[int, float]
    chance: float  #: the fidelity of guessing the commonest answer
    stolen_at: float  #: the fidelity at which a copy counts as stolen
    #: The thieves that reached `stolen_at` before the first monitor's latest alarm in any trial.
    undetected: tuple[str, ...]
    #: Queries per client below which none of them did, nor did honest traffic. An estimate.
    budget: int
    budget_set_by: str | None  #: None if no volume that was tried gave a stolen copy
    traffic: Traffic
    false_alarm: float
    notes: tuple[str, ...]
    fields: tuple[str, ...] = ()  #: the model's inputs, if they came as a table

    @property
    def fidelity_at_budget(self) -> float:
        """The best copy from honest traffic, with the budget rounded up to a volume tried."""
        enough = min(volume for volume in self.honest_curve if volume >= self.budget)
        return max(reached for volume, reached in self.honest_curve.items() if volume <= enough)

    @property
    def advice(self) -> str:
        left = f"Within that, honest traffic gave up to {self.fidelity_at_budget:.0%} fidelity."
        if self.budget_set_by is None:
            return (
                f"No undetected client reached {self.stolen_at:.0%} fidelity with the queries that "
                f"it was given. Block on an alarm, and allow each client at most {self.budget:,} "
                f"queries, the most honest traffic that was tried, or audit again with more. {left}"
            )
        return (
            f"Block on an alarm, and allow each client at most {self.budget:,} queries. {left} "
            f"With about twice as many, {self.budget_set_by} gave {self.stolen_at:.0%} or more. "
            "This is an estimate: a better thief needs fewer."
        )
