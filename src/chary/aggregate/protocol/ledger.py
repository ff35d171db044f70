"""A site's ledger. It stops a second answer, an overspent budget and an unnoticed exposure."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chary.aggregate.errors import BudgetSpent, Exposed, Refused
from chary.aggregate.membership import groups
from chary.aggregate.membership.identity import Identity
from chary.aggregate.membership.roster import Roster
from chary.aggregate.membership.seating import group_of
from chary.aggregate.planning.plans import Plan
from chary.aggregate.planning.privacy import Loss, Privacy
from chary.aggregate.protocol.messages import Stage
from chary.aggregate.protocol.records import PURPOSES, Answered, Budget, Purpose, Record
from chary.core import checks
from chary.core.errors import InputError
from chary.core.files import StrPath

_ENDING = ".ledger"


class Ledger:
    """A site's memory, which lasts as long as this object.

    Its first plan with privacy sets its budget. After that, only `allow` changes it.
    """

    def __init__(self) -> None:
        self._record = Record()

    def read(self) -> Record:
        """A copy of what it holds, such as `budgets["training"].spent`."""
        with self._editing() as record:
            return copy.deepcopy(record)

    def allow(
        self, epsilon: float, delta: float | None = None, purpose: Purpose = "training"
    ) -> None:
        """Set the site's privacy budget. What it has spent still counts.

        Args:
            epsilon: The ε that all its uploads together may spend, past ones included.
            delta: The δ at which that is counted. By default it stays, or is 1e-6.
            purpose: "training" or "statistics".
        """
        purpose = checks.choice(purpose, "purpose", PURPOSES)
        with self._editing() as record:
            old = record.budgets.get(purpose) or Budget(1.0, Privacy.delta)
            record.budgets[purpose] = Budget(
                checks.positive(epsilon, "epsilon"), old.delta if delta is None else delta, old.loss
            )

    def allow_noiseless(self, purpose: Purpose = "training") -> None:
        """Let a site that has a budget also take part without noise, until its next `allow`.

        Args:
            purpose: "training" or "statistics".
        """
        with self._editing() as record:
            if budget := record.budgets.get(checks.choice(purpose, "purpose", PURPOSES)):
                budget.noiseless = True

    def count_earlier(self, spent: Plan | float) -> None:
        """Say what the uploads cost that a ledger of Chary 0.1 counted without their ε.

        Args:
            spent: One of the plans of that time. If those are lost, the ε that all the remaining
                uploads spent, at the budget's δ; 0 if they had no privacy.
        """
        with self._editing() as record:
            if isinstance(spent, Plan):
                if not _price(record, spent):
                    raise InputError("The ledger has no uploads left to count under this plan.")
                return
            if checks.real(spent, "earlier_epsilon", least=0):
                budget = record.budgets.setdefault("training", Budget(spent, Privacy.delta))
                budget.loss += Privacy(spent, delta=budget.delta).loss
            else:
                record.plain_uploads += sum(record.unpriced.values())
            record.unpriced = {}

    def admit(self, site: str, roster: Roster, plan: Plan, *, accepts: bool) -> None:
        """Raise `Refused` unless the site may take part in a round. `Client` calls this.

        Args:
            site: The site's name.
            roster: The roster that it pins.
            plan: The plan that it pins.
            accepts: Whether it has accepted what that roster may expose.
        """
        with self._editing() as record:
            record.site = site
            if not record.answered:
                record.lacks_past = any(site in change.rekeyed for change in roster.changes)
            _price(record, plan)
            _afford(record, plan)
            _join_group(record, roster, plan.tolerance.group_size, accepts)

    def claim(self, federation: str, serial: int, stage: Stage, plan: Plan) -> None:
        """Record that a stage is being answered, or raise `Refused`. `Client` calls this.

        Args:
            federation: The fingerprints of the roster and the plan.
            serial: The attempt at a round.
            stage: The stage. An upload is charged to the budget.
            plan: The plan, which says what an upload costs.
        """
        with self._editing() as record:
            last = record.answered.get(federation) or Answered()
            if stage is Stage.KEYS and serial <= last.serial:
                raise Refused(f"This client has seen serial {last.serial}, and takes only later.")
            if stage is not Stage.KEYS and (serial != last.serial or stage.rank <= last.stage.rank):
                raise Refused(f"This client is past the {stage} stage of that round.")
            if stage is Stage.UPLOAD and plan.privacy:
                record.budgets[purpose_of(plan)].loss = _afford(record, plan)
            elif stage is Stage.UPLOAD:
                record.plain_uploads += 1
            record.answered[federation] = Answered(serial, stage)

    @contextmanager
    def _editing(self) -> Iterator[Record]:
        yield self._record


class FileLedger(Ledger):
    """A ledger that outlives a crash, and that all processes of one site share.

    Args:
        path: Its file, which is made when it is first needed.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)

    @staticmethod
    def beside(identity: StrPath) -> "FileLedger":
        """The ledger of the site whose secret is in the file `identity`.

        That is IDENTITY.ledger. A new key that has none shares the one that an earlier key of
        the same name left in its folder, since the budget belongs to the site.
        """
        own = Path(f"{Path(identity).resolve()}{_ENDING}")
        if not own.exists():
            name = Identity.load(identity).name
            for other in sorted(own.parent.glob(f"*{_ENDING}")):
                with suppress(InputError):  # Someone else's, which this site cannot read.
                    if name == (
                        Record.load(other).site or Identity.load(other.with_suffix("")).name
                    ):
                        return FileLedger(other)
        return FileLedger(own)

    @contextmanager
    def _editing(self) -> Iterator[Record]:
        from filelock import FileLock  # Slow to import.

        lock = FileLock(f"{self.path}.lock")
        try:
            lock.acquire()
        except OSError as error:
            raise InputError(
                f"Cannot keep the ledger at {self.path}: {error.strerror}. "
                "Move it to a folder that can be written, and name it as `ledger`."
            ) from None
        try:
            record = Record.load(self.path) if self.path.exists() else Record()
            before = copy.deepcopy(record)
            yield record
            if record != before:
                record.save(self.path, replace=True)
        finally:
            lock.release()


def purpose_of(plan: Plan) -> Purpose:
    return "statistics" if plan.query else "training"


def _budget(record: Record, plan: Plan) -> Budget:
    assert plan.privacy is not None
    return record.budgets.setdefault(
        purpose_of(plan), Budget(plan.privacy.epsilon, plan.privacy.delta)
    )


def _price(record: Record, plan: Plan) -> bool:
    """Count the unpriced uploads that were made under this plan, and say if there were any."""
    uploads = record.unpriced.pop(plan.first_fingerprint, 0) if record.unpriced else 0
    if uploads and plan.privacy:
        _budget(record, plan).loss += plan.privacy.loss * uploads
    else:
        record.plain_uploads += uploads
    return uploads > 0


def _afford(record: Record, plan: Plan) -> Loss:
    """The site's loss after one more upload, if its budget covers that."""
    purpose = purpose_of(plan)
    if plan.client_privacy is None:
        if (own := record.budgets.get(purpose)) and not own.noiseless:
            raise BudgetSpent(
                f"This site has a privacy budget of ε = {own.epsilon:g} for {purpose}, "
                "but this plan adds no noise, and no ε covers that. Give the private `plan`, "
                "or allow that with `Ledger.allow_noiseless`."
            )
        return Loss()
    if record.unpriced and not plan.query:
        raise BudgetSpent(
            f"This site's ledger counts {sum(record.unpriced.values()):,} uploads under other "
            f"plans ({', '.join(record.unpriced)}), and Chary 0.1 did not record their ε. Name "
            "each plan once, or if they are lost, state what they spent in all, "
            "with `Ledger.count_earlier`."
        )
    if record.lacks_past and purpose not in record.budgets:
        raise BudgetSpent(
            f"The roster says that {record.site} had another key before, but its ledger began "
            "later. Name the old key's ledger as `ledger`. If that is lost, allow only what the "
            f"site has not yet spent on {purpose}, with `Ledger.allow`."
        )
    budget = _budget(record, plan)
    after = budget.loss + plan.client_privacy.loss
    if not after.within(budget.epsilon, budget.delta):
        raise BudgetSpent(
            f"This site's privacy budget for {purpose} is ε = {budget.epsilon:g}. It has "
            f"spent {budget.spent:.4g}, and another upload would make that "
            f"{after.epsilon(budget.delta):.4g}. To spend more, the site itself must raise it "
            "with `Ledger.allow`."
        )
    return after


def _join_group(record: Record, roster: Roster, size: int, accepts: bool) -> None:
    """One member's refusal keeps its whole group out of every sum, and so prevents an exposure."""
    if size == 1 or (own := group_of(roster, size, record.site)) in record.groups:
        return
    earlier = set(record.groups)
    if roster.changes:  # A newcomer has no record, so it learns from the roster what came before.
        past = {group for each in roster.history(size) for group in each}
        earlier |= {group for group in past - {own} if not set(own).isdisjoint(group)}
    if earlier and not accepts and (parts := groups.exposed(earlier, [own], size)):
        raise Exposed(
            f"This roster changes the group of {record.site}. By subtracting rounds under the two "
            f"rosters, the coordinator may isolate {groups.in_words(parts)}. "
            + "A roster revised from the earlier one would keep more groups. "
            * (not roster.changes)
            + f'To take part all the same, give `accept="{roster.fingerprint}"`.'
        )
    record.groups.append(own)
