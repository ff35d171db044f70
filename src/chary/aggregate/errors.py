"""The ways in which a round fails, and how much of each a site may tell the coordinator."""

from chary.core.errors import InputError, PeerError, UnsafeParameters


class Aborted(PeerError):
    """The round ended without a result: too few clients stayed, or one of them cheated."""


class Refused(PeerError):
    """A message broke the protocol, and its receiver takes no further part with the sender."""


class NotScheduled(Refused):
    """The round belongs to another cohort."""


class BudgetSpent(Refused, UnsafeParameters):
    """Another upload would take the site past its privacy budget."""

    exit_code = UnsafeParameters.exit_code


class Exposed(Refused, UnsafeParameters):
    """A new roster would expose a site's update, and this site has not accepted that."""

    exit_code = UnsafeParameters.exit_code


class UnfitUpdate(InputError):
    """An update or a table does not fit the plan."""


BUDGET_SPENT = "Its privacy budget does not cover this round."
FAILED = "It failed or was stopped. Its own log says why."


def told(error: BaseException, *, private: bool) -> str:
    """Why a site leaves a round, in words that hold nothing of its data.

    Only a refusal is quoted, since it speaks of the coordinator's own messages. Under
    differential privacy even the kind of a local failure stays at home, as it takes no noise.
    """
    if isinstance(error, BudgetSpent):
        return BUDGET_SPENT
    if isinstance(error, Exposed):
        return "It has not accepted what the new roster would expose."
    if isinstance(error, Refused):
        return str(error)
    if isinstance(error, PeerError):
        return "It lost touch with the round."
    if isinstance(error, UnfitUpdate) and not private:
        return "Its update or table does not fit the plan. Its own log says where."
    return FAILED
