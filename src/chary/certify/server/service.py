"""The party with the model: a compiled service, and rehearsals of it without encryption."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from msgspec import UNSET, UnsetType

from chary.certify.circuit.backend import Rehearsal, Slots
from chary.certify.circuit.circuit import Circuit
from chary.certify.circuit.plan import Plan
from chary.certify.model.network import Network, winners
from chary.certify.model.schema import Rows
from chary.certify.protocol.card import Card
from chary.certify.protocol.keys import EvaluationKeys
from chary.certify.protocol.reading import read_slots
from chary.certify.protocol.refresh import Rounds
from chary.certify.server.report import Compilation
from chary.certify.server.session import Session
from chary.certify.server.sharing import SharedSession
from chary.certify.smoothing.noise import Sampler
from chary.certify.smoothing.verdict import OUTSIDE_BOX, Tally, Verdict
from chary.core import checks
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.progress import track
from chary.core.randomness import Coins
from chary.core.stored import Kind, Stored
from chary.core.types import Floats


@dataclass(frozen=True)
class Comparison:
    """The circuit beside exact, unencrypted smoothing, on the same noise.

    Attributes:
        rehearsed: The circuit's verdict on each input.
        exact: The verdict by exact counting.
        overcounts: The number of inputs with a count above the exact one. It should be 0.
    """

    rehearsed: list[Verdict]
    exact: list[Verdict]
    overcounts: int

    def agreement(self, radius: float = 0.0) -> float:
        """The share of inputs on which both certify the same label at `radius`, or neither does.

        Args:
            radius: The radius at which decisions are compared.
        """

        def decision(verdict: Verdict) -> int | None:
            return verdict.label if verdict.radius >= radius else None

        pairs = zip(self.rehearsed, self.exact, strict=True)
        return sum(decision(ours) == decision(exact) for ours, exact in pairs) / len(self.exact)


@dataclass(frozen=True, eq=False, repr=False)
class Service(Stored):
    """A compiled model. It holds the weights, so only its `card` is for clients.

    Like its card, it describes the one-message route if the model fits that. `interactive` is the
    same model on the route that `serve` takes.

    Attributes:
        card: The public description.
        network: The model, before it was lowered to the circuit.
        report: What `compile` chose, and what that costs.
    """

    card: Card
    network: Network
    plan: Plan
    report: Compilation
    second_plan: Plan | UnsetType = UNSET

    def __post_init__(self) -> None:
        card, plan = self.card, self.plan
        if (
            card.parameters != plan.chain.parameters
            or card.packing != plan.layout.packing
            or (card.reveal == "scores", card.selects, card.samples)
            != (
                not plan.program.schedule,
                bool(plan.program.selector),
                plan.program.counted(plan.layout),
            )
            or (card.readout.level, card.readout.block)
            != (plan.chain.reply_level, plan.layout.ballots.block)
            or not card.features == self.network.inputs == plan.program.layers[0].inputs
            or not card.classes == self.network.classes == plan.program.classes
            or _outline(card.course) != _outline(plan.chain.rounds)
            or not bool(card.second_route)
            == bool(self.second_plan)
            == bool(self.report.interactive)
        ):
            raise InputError("its card does not describe its plan")
        self.interactive  # noqa: B018 (making it checks it)

    @cached_property
    def interactive(self) -> "Service":
        """The service on the interactive route. It is this one if there is no other."""
        if self.second_plan and self.report.interactive:
            card, report = self.card.interactive, self.report.interactive
            return Service(card, self.network, self.second_plan, report)
        return self

    def route_of(self, card_id: str) -> "Service":
        """The route that keys or messages with this id were made for, if either.

        Args:
            card_id: The id that they carry.
        """
        return self.interactive if card_id == self.interactive.card.id else self

    def save(self, path: StrPath, *, replace: bool | None = True) -> None:
        """Write the service, readable by its owner alone.

        Args:
            path: The file.
            replace: Whether it may take the place of an earlier service.
        """
        self.kind.save(path, self, replace=replace)

    def session(self, keys: EvaluationKeys, processes: int = 1) -> Session:
        """Load one client's keys, for either route.

        Args:
            keys: The client's evaluation keys.
            processes: How many processes share the ciphertexts of one large request, on the
                one-message route.
        """
        if not isinstance(keys, EvaluationKeys):
            raise InputError(
                "A session needs client.evaluation_keys, or EvaluationKeys.load(path)."
            )
        route = self.route_of(keys.card_id)
        processes = min(checks.whole(processes, "processes", 1), route.plan.layout.batches)
        if processes == 1 or route.plan.chain.pauses:
            return Session(route, keys)
        return SharedSession(route, keys, processes)

    def rehearse(self, x: Rows, radius: float | None = None) -> list[Verdict]:
        """The verdicts that the encrypted circuit would give, under fresh noise.

        Args:
            x: Raw rows: an array, a data frame or a dict of columns.
            radius: Abstain unless at least this much is certified.
        """
        trials = self.interactive._trials(x, Coins(), exact=False)
        return [self.card.verdict(tally, radius) for tally, _ in trials]

    def compare(self, x: Rows, radius: float | None = None) -> Comparison:
        """Rehearse, and count exactly as well.

        Args:
            x: Raw rows: an array, a data frame or a dict of columns.
            radius: Abstain unless at least this much is certified.
        """
        return self._compare(x, Coins(), radius)

    def _compare(self, x: Rows, coins: Coins, radius: float | None = None) -> Comparison:
        trials = list(self.interactive._trials(x, coins, exact=True))
        return Comparison(
            [self.card.verdict(tally, radius) for tally, _ in trials],
            [self.card.verdict(exact, radius) for _, exact in trials],
            sum(any(map(int.__gt__, tally.counts, exact.counts)) for tally, exact in trials),
        )

    def _trials(self, x: Rows, coins: Coins, *, exact: bool) -> Iterator[tuple[Tally, Tally]]:
        width = self.plan.program.layers[0].outputs
        draw = self._joint_sampler if exact else self.sampler
        for row in track(self.card.schema.encode(x), "Rehearsing"):
            noise = draw(coins, self.card.samples)
            if self.card.box.outside(row).any():
                tally = Tally(reason=OUTSIDE_BOX)
            else:
                tally = read_slots(self.card, self._rehearsed_slots(row, noise[:, :width]))
            yield tally, self._exact_tally(row, noise[:, width:]) if exact else tally

    def _exact_tally(self, x: Floats, first_layer_noise: Floats) -> Tally:
        logits = self.network.finish(self.network.layers[0](x) + first_layer_noise)
        counts = np.bincount(winners(logits), minlength=self.card.classes)
        scores = None if self.card.noise else tuple(logits[0].tolist())
        return Tally(tuple(counts.tolist()), scores=scores)

    def _rehearsed_slots(self, x: Floats, noise: Floats) -> list[Floats]:
        backend, circuit = self._rehearsal
        with np.errstate(over="ignore", invalid="ignore"):  # a tripped guard overflows
            request = [
                backend.fresh(each, self.card.course.level) for each in self.card.patterns(x)
            ]
            return [slots.values for slots in circuit.simulate(backend, request, noise)]

    @cached_property
    def _rehearsal(self) -> tuple[Rehearsal, Circuit[Slots]]:
        backend = Rehearsal(self.card.parameters)
        return backend, Circuit(self.plan, backend)

    def _through(self, weights: Floats) -> Sampler:
        if self.card.noise:
            return self.card.noise.through(weights)
        return lambda _, count: np.zeros((count, len(weights)))

    @property
    def _first_weights(self) -> Floats:
        return self.plan.program.layers[0].weights / self.card.box.half_widths

    @cached_property
    def sampler(self) -> Sampler:
        """Draws the smoothing noise as the circuit's first layer sees it."""
        return self._through(self._first_weights)

    @cached_property
    def _joint_sampler(self) -> Sampler:
        """The same, and beside it that noise as the original network's first layer sees it."""
        return self._through(np.vstack([self._first_weights, self.network.layers[0].weights]))

    def __reduce__(self) -> tuple[type["Service"], tuple[object, ...]]:
        return Service, tuple(getattr(self, each.name) for each in fields(self))  # without caches

    def __repr__(self) -> str:
        return f"Service({self.network}, {self.card})"


def _outline(rounds: Rounds) -> list[object]:
    return [rounds.level, *((r.ciphertexts, r.level, len(r.parts)) for r in rounds.refreshes)]


Kind("certify-service", 1, Service, max_bytes=1 << 30, secret=True)
