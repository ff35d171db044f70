"""What a monitor says of a client."""

from dataclasses import dataclass

from chary.monitor.stores.entries import Account
from chary.monitor.watching.budgets import Budget
from chary.monitor.watching.notices import Notice, notices


@dataclass(frozen=True)
class Status:
    """One client's standing. An alarm stays until the client is reset or accepted.

    Args:
        client: Its id.
        alarm: Whether it is flagged.
        reason: Why, in words.
        evidence: How near it is to an alarm, which goes off at 1.
        queries: How many it has sent.
        alarm_at: The number of the query that raised the alarm.
        partner: The other account, after a cross-account alarm.
        remaining: What is left of its budget, if it has one.
        over_budget: Whether it has sent more than its budget.
        allowed: Whether it is on the allow-list.
        fields: The fields that counted most in the alarm.
        notices: Its fields that are missing or hold unknown values.
        accepted: Whether an operator has accepted it as normal.
    """

    client: str
    alarm: bool
    reason: str | None
    evidence: float
    queries: int
    alarm_at: int | None
    partner: str | None
    remaining: int | None
    over_budget: bool
    allowed: bool
    fields: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    accepted: bool = False


def status_of(client: str, account: Account, budget: Budget | None, allowed: bool) -> Status:
    standing, budget = (Account(), None) if allowed else (account, budget)
    return Status(
        client=client,
        alarm=standing.reason is not None,
        reason=standing.reason,
        evidence=standing.evidence,
        queries=account.queries,
        alarm_at=standing.alarm_at,
        partner=standing.partner,
        remaining=budget.left(account) if budget else None,
        over_budget=bool(budget and budget.exceeded(account)),
        allowed=allowed,
        fields=standing.fields,
        notices=notices(account.gaps),
        accepted=account.accepted,
    )
