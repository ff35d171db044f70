"""The public description of a service: all that a client needs, and no weights."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import UNSET, UnsetType

from chary.certify.ckks.parameters import NOISE_TAIL, PUBLIC, KeySpec, Parameters
from chary.certify.model.schema import Schema
from chary.certify.protocol.inputs import Box, Packing, is_power_of_two
from chary.certify.protocol.refresh import Rounds
from chary.certify.smoothing.noise import Noise, StoredNoise
from chary.certify.smoothing.verdict import (
    MAX_SAMPLES,
    NEAR_TIE,
    NO_MAJORITY,
    NO_SELECTION,
    Tally,
    Verdict,
    check_attainable,
    check_radius,
    probability_bound,
)
from chary.core.errors import InputError
from chary.core.stored import Kind, Stored
from chary.core.types import Floats

Reveal = Literal["counts", "label", "scores"]

MAX_CLASSES, MAX_OUTPUTS = 100, 1000  # the second for scores without a certificate
MAX_KEYS = 32
_FRAMING = 512  # bytes that an envelope adds to each ciphertext or key, at most


@dataclass(frozen=True)
class Readout:
    """How to read a reply: its size, the slot size of one vote or logit unit, and the bounds.

    A number read is within `error` of its true value, and an idle slot within `silence` of 0.
    With `doubt`, the energy's slot holds the doubt instead, and the field bounds every output.
    """

    level: int
    block: int
    outputs: int
    unit: float
    error: float
    silence: float
    threshold: int = 0
    logit_unit: float = 1.0
    energy: bool = False
    doubt: float | UnsetType = UNSET

    def __post_init__(self) -> None:
        sizes = abs(self.unit), self.error, self.silence, self.logit_unit
        if not (is_power_of_two(self.block) and all(0 < size < math.inf for size in sizes)):
            raise InputError("the reply's description is impossible")


@dataclass(frozen=True, eq=False)
class Route:
    """The fields of a card that differ between its two routes."""

    parameters: Parameters
    keys: tuple[KeySpec, ...]
    packing: Packing
    amplitude: float
    readout: Readout
    rounds: Rounds


@dataclass(frozen=True, eq=False, repr=False)
class Card(Stored):
    """What a service certifies, and the encryption parameters that it runs under.

    A card describes the one-message route, and its `second_route` is the interactive one. If the
    model does not fit in one message, the card itself is interactive, and has `rounds`.

    Attributes:
        schema: The inputs' columns or shape, and the classes' names.
        samples: The number of noisy copies that vote.
        alpha: The most by which a certificate may be wrong, as a probability.
        reveal: What a client sees: "counts", "label" or "scores".
        radius: The radius below which the service abstains, if it has one.
        box: The inputs that it accepts.
    """

    schema: Schema
    smoothing: StoredNoise | None
    samples: int
    alpha: float
    reveal: Reveal
    radius: float | None
    box: Box
    parameters: Parameters
    keys: tuple[KeySpec, ...]
    packing: Packing
    amplitude: float
    readout: Readout
    # Fields that are unset are not stored, so an older card keeps its bytes and with them its id.
    rounds: Rounds | UnsetType = UNSET
    second_route: Route | UnsetType = UNSET

    def __post_init__(self) -> None:
        top, slots, readout = self.parameters.top, self.parameters.slots, self.readout
        self.course.check(self.parameters)
        if not (1 <= self.samples <= MAX_SAMPLES and 0 < self.alpha < 0.5):
            raise InputError("the number of samples or alpha is out of range")
        if not 1 <= readout.outputs <= MAX_OUTPUTS or len(self.schema.classes) not in (
            0,
            self.classes,
        ):
            raise InputError("the classes do not fit the outputs")
        if self.noise:
            self.noise.check_features(self.features)
        elif self.reveal == "counts" or self.samples != 1:
            raise InputError("votes need noise")
        check_radius(self.radius, self.noise)
        used = readout.outputs + 1 if self.reveal == "scores" else self.classes * (self.classes - 1)
        if self.chooses:
            used = self.classes if self.reveal != "scores" else slots
        if not (
            self.schema.inputs == self.features <= self.packing.capacity
            and self.packing.terms * self.packing.period <= slots
            and 1 <= self.amplitude < math.prod(self.parameters.primes[: self.course.level]) / 8
            and 1 <= readout.level <= top
            and used < readout.block <= slots // 4
            and 0 <= readout.threshold <= self.samples
        ):
            raise InputError("the card's parts do not fit together")
        if len(self.keys) > MAX_KEYS or not all(
            PUBLIC <= key.step < slots and 1 <= key.level <= top for key in self.keys
        ):
            raise InputError("the card asks for impossible keys")
        self.interactive  # noqa: B018 (making it checks it)

    @cached_property
    def interactive(self) -> "Card":
        """The card of the route that `Remote` takes. It is this one if there is no other."""
        route = self.second_route
        return replace(self, **vars(route), second_route=UNSET) if route else self

    @property
    def course(self) -> Rounds:
        return self.rounds or Rounds(self.parameters.top, ())

    def check_one_message(self) -> None:
        """Refuse a model that has only the interactive route."""
        if self.course.refreshes:
            raise InputError(
                "This model takes several round trips, so a single request cannot be evaluated. "
                "Use `chary certify serve` and `ask`, or in Python an exchange."
            )

    @cached_property
    def id(self) -> str:
        """A fingerprint, which keys, requests and replies carry."""
        return hashlib.sha256(self.to_bytes()).hexdigest()[:32]

    @cached_property
    def noise(self) -> Noise | None:
        return self.smoothing.restore() if self.smoothing else None

    @property
    def selects(self) -> bool:
        """Whether the reply holds one class's count, times a selector."""
        return self.reveal == "label" and self.smoothing is not None and not self.chooses

    @property
    def chooses(self) -> bool:
        """Whether the client picks a class on the way, and only that one is counted."""
        return self.course.choosing is not None

    @property
    def features(self) -> int:
        return len(self.box.low)

    @property
    def classes(self) -> int:
        return max(2, self.readout.outputs)

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(map(self.schema.class_name, range(self.classes)))

    @property
    def low(self) -> Floats:
        return self.box.low

    @property
    def high(self) -> Floats:
        return self.box.high

    @property
    def reply_ciphertexts(self) -> int:
        blocks = self.parameters.slots // self.readout.block
        return math.ceil(self.samples / blocks) if self.reveal == "scores" else 1

    @property
    def key_bytes(self) -> int:
        """An upper bound on the size of the evaluation keys. The next three are bounds as well."""
        return _FRAMING + sum(self.parameters.key_bytes(key) + _FRAMING for key in self.keys)

    @property
    def request_bytes(self) -> int:
        return self.packing.ciphertexts * (
            self.parameters.fresh_bytes(self.course.level) + _FRAMING
        )

    @property
    def reply_bytes(self) -> int:
        size = self.parameters.ciphertext_bytes(self.readout.level)
        return self.reply_ciphertexts * (size + _FRAMING)

    @cached_property
    def message_bytes(self) -> tuple[int, ...]:
        """The size of each message of an exchange, in order. The two parties take turns."""
        course, sizes = self.course, [self.request_bytes]
        for number, refresh in enumerate(course.refreshes):
            down, up = course.sizes(number, self.parameters)
            returned = sum(course.returned(number, self.parameters.slots))
            sizes += down + refresh.ciphertexts * _FRAMING, up + returned * _FRAMING
        return (*sizes, self.reply_bytes)

    def check(self, inputs: Floats, radius: float | None = None) -> None:
        """Refuse encoded rows outside the box, where no noise bound holds, or a hopeless radius.

        Args:
            inputs: Rows from `schema.encode`.
            radius: The radius that will be asked for.
        """
        check_radius(radius, self.noise)
        if self.noise:
            check_attainable(self.noise, self.samples, self.alpha, radius)
        for row, index in np.argwhere(self.box.outside(inputs))[:1].tolist():
            subject = f"Row {row + 1}" if len(inputs) > 1 else "The input"
            raise InputError(
                f"{subject} is outside the card's box: "
                f"{self.schema.describe_input(index)} must lie between {self.low[index]:g} and "
                f"{self.high[index]:g}. Check its units, or ask for a service with a wider box."
            )

    def patterns(self, x: Floats) -> list[Floats]:
        """The slots of a request.

        Args:
            x: One encoded input.
        """
        self.check(x[None])
        return self.packing.pack(self.box.scaled(x) * self.amplitude)

    def verdict(self, tally: Tally, radius: float | None = None) -> Verdict:
        """The certificate that `tally` supports, or an abstention if it falls short of `radius`.

        Args:
            tally: What a reply says.
            radius: Abstain unless at least this much is certified.
        """
        check_radius(radius, self.noise)
        wanted = self.radius if radius is None else radius
        if self.reveal == "label":
            wanted = max(wanted or 0.0, self.radius or 0.0)
        all_counted = self.noise and self.reveal != "label" and not self.chooses
        votes, reason, reached = max(tally.counts, default=0), tally.reason, 0.0
        if self.noise and not reason:
            probability = probability_bound(votes, self.samples, self.alpha)
            if probability is None:
                reason = NO_MAJORITY
            elif (reached := self.noise.radius(probability)) < (wanted or 0):
                reason = f"the votes certify a radius of {reached:.4g}, short of {wanted:.4g}"
            if self.reveal == "label" and (probability is None or reached < (self.radius or 0)):
                votes, reason = 0, NO_SELECTION
        elif not (reason or votes):
            reason = NEAR_TIE
        value = tally.scores[0] if self.schema.regression and tally.scores else None
        label = None if reason or self.schema.regression else tally.counts.index(votes)
        return Verdict(
            label=label,
            name=None if label is None else self.schema.class_name(label),
            votes=votes,
            samples=self.samples,
            radius=0.0 if reason else reached,
            norm=self.noise.norm if self.noise else None,
            error_probability=(self.alpha if self.noise else 0.0) + NOISE_TAIL,
            reason=reason,
            counts=tally.counts if tally.counts and all_counted else None,
            scores=tally.scores,
            value=value,
        )

    def __repr__(self) -> str:
        return (
            f"Card({self.id[:8]}: {self.features} inputs, {self.classes} classes, {self.noise}, "
            f"{self.samples} samples, reveal={self.reveal!r})"
        )


Kind("certify-card", 1, Card, max_bytes=16 << 20)
