"""A client's quota of queries: for life, or for each day or hour by the UTC clock."""

import math
from dataclasses import dataclass
from time import time

from msgspec.structs import replace

from chary.core.errors import PeerError
from chary.monitor.options import Period
from chary.monitor.stores.entries import Account

HOUR, DAY = 3600, 24


class OverBudget(PeerError):
    """A client asked for more answers than its budget has left.

    Args:
        message: What is left, and what was asked.
        retry_after: The seconds until the request would fit, or None if waiting cannot help.
    """

    def __init__(self, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass(frozen=True)
class Budget:
    queries: int
    per: Period | None

    def left(self, account: Account) -> int:
        return max(0, self.queries - (account.spent - self._before(account)))

    def exceeded(self, account: Account) -> bool:
        return account.queries - self._before(account) > self.queries

    def require(self, account: Account, count: int) -> None:
        if count <= (left := self.left(account)):
            return
        wait = None
        if self.per and count <= self.queries:
            hours = 1 if self.per == "hour" else DAY - account.hour % DAY
            wait = max(1, math.ceil((account.hour + hours) * HOUR - time()))
        when = {"hour": " this hour", "day": " today", None: ""}[self.per]
        raise OverBudget(
            f"The query budget has {left:,} left{when}, and this needs {count:,}.", wait
        )

    def _before(self, account: Account) -> int:
        before = {"hour": account.before_hour, "day": account.before_day, None: 0}[self.per]
        return min(before, account.spent)


def up_to_date(account: Account) -> Account:
    """With the marks of a new hour and day. A clock that is behind never moves them back."""
    hour = int(time() // HOUR)
    if hour <= account.hour:
        return account
    before_day = account.spent if hour // DAY > account.hour // DAY else account.before_day
    before_day = min(before_day, account.spent)
    return replace(account, hour=hour, before_hour=account.spent, before_day=before_day)
