"""The coordinator's side on Flower."""

import logging
from typing import Any, NoReturn

from flwr.app import ArrayRecord
from flwr.serverapp import Grid
from flwr.serverapp import strategy as strategies
from flwr.serverapp.strategy import Result, Strategy

from chary.aggregate.flower.grid import SecureGrid
from chary.aggregate.flower.records import DEFAULT_WEIGHT_KEY
from chary.aggregate.membership.roster import Roster
from chary.aggregate.planning import plans
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol import derivation
from chary.core.errors import InputError
from chary.core.files import StrPath

log = logging.getLogger("flwr")

# Given only the mean, these would run without an error and without doing their job.
_NEED_SINGLE_UPDATES = (
    strategies.Bulyan,
    strategies.DifferentialPrivacyClientSideAdaptiveClipping,
    strategies.DifferentialPrivacyServerSideAdaptiveClipping,
    strategies.DifferentialPrivacyServerSideFixedClipping,
    strategies.FedMedian,
    strategies.FedTrimmedAvg,
    strategies.FedXgbBagging,
    strategies.FedXgbCyclic,
    strategies.MultiKrum,
    strategies.QFedAvg,
)


class SecureAggregation(Strategy):
    """Wraps a strategy that needs only the weighted mean, such as FedAvg, FedProx or FedAdam.

    The strategy gets one reply, which holds the mean of the arrays and metrics and the total
    weight. Every connected node is asked, whatever fraction the strategy samples.

    Args:
        strategy: The strategy to wrap.
        roster: The roster, or its path.
        plan: The plan that the nodes pin, or its path. By default `plan(len(roster))`.
        deadline: Seconds for each stage but the upload, which gets the `timeout` of `start`.
    """

    def __init__(
        self,
        strategy: Strategy,
        roster: Roster | StrPath,
        plan: Plan | StrPath | None = None,
        *,
        deadline: float = 600.0,
    ) -> None:
        self.strategy, self._deadline = strategy, deadline
        self.roster = roster if isinstance(roster, Roster) else Roster.load(roster)
        plan = plans.plan(len(self.roster)) if plan is None else plan
        self.plan = plan if isinstance(plan, Plan) else Plan.load(plan)
        derivation.federation(self.roster, self.plan)
        if self.plan.query:
            raise InputError("This plan is for statistics, which run over `serve` and `join`.")
        self._weight_key, self._noised_for = DEFAULT_WEIGHT_KEY, 0
        layer: object = strategy
        while layer is not None:
            if isinstance(layer, _NEED_SINGLE_UPDATES):
                raise InputError(
                    f"{type(layer).__name__} needs each node's own update, "
                    "which secure aggregation hides."
                )
            if getattr(layer, "accountant", None) is not None:
                raise InputError(
                    "Flower's privacy accountant needs a reply from each node, and would discard "
                    "every round. Put the privacy budget in the plan instead."
                )
            if isinstance(layer, strategies.DifferentialPrivacyClientSideFixedClipping):
                self._noised_for = layer.num_sampled_clients
            self._weight_key = getattr(layer, "weighted_by_key", self._weight_key)
            layer = getattr(layer, "strategy", None)

    def start(self, grid: Grid, initial_arrays: ArrayRecord, *more: Any, **options: Any) -> Result:
        """Run the wrapped strategy's `start`.

        Args:
            grid: The ServerApp's grid.
            initial_arrays: The first global model.
            *more: Passed on, such as the number of rounds.
            **options: Passed on, such as `timeout`.
        """
        self._announce()
        secure = SecureGrid(
            grid,
            self.roster,
            self.plan,
            initial_arrays,
            self._weight_key,
            self._deadline,
            self._noised_for,
        )
        result = self.strategy.start(secure, initial_arrays, *more, **options)
        if privacy := self.plan.client_privacy:
            log.info(
                "This run spent ε = %.3g at δ = %g.",
                privacy.spent(secure.most_uploads),
                privacy.delta,
            )
        return result

    def summary(self) -> None:
        """Log the fingerprints of the roster and the plan, and the wrapped strategy's summary."""
        self._announce()
        self.strategy.summary()

    def _refuse_wrapping(self, *arguments: Any, **options: Any) -> NoReturn:
        """Raises `InputError`. Only `start` runs rounds, so no other strategy may wrap this one."""
        raise InputError("SecureAggregation must be the outermost strategy, and run by start().")

    configure_train = aggregate_train = configure_evaluate = aggregate_evaluate = _refuse_wrapping

    def _announce(self) -> None:
        log.info(
            "Secure aggregation with roster %s and plan %s.",
            self.roster.fingerprint,
            self.plan.fingerprint,
        )
