"""Many classes: choose one from a few noisy samples, and count only its margins.

All pairs of K classes take K² slots a sample. Here only one block does, and the client moves the
slots. The last layer gives r = −logits, then a guard for each class, then the energy or −doubt.

    election   r[j] − r[c] for every pair, averaged over some samples, folded to a score a class
    choice     the client sees those scores, and encrypts e, which is 1 for the best class
    pick       −e·r, for every sample
    ballots    r[j] + Σ(−e·r) + e[j] − doubt: the chosen class's margins, and 1 against itself

Soundness does not rest on the election. A poor choice only gets few votes.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from chary.certify.circuit.layout import Layout
from chary.certify.protocol.inputs import power_of_two_from
from chary.certify.protocol.refresh import Mix
from chary.core.types import Indices

_VOTERS = 32  # samples in the election's average, if there are that many


class Runoff:
    """The maps that lead from the last layer's `outputs` to the ballots."""

    def __init__(self, layout: Layout, classes: int, outputs: int, doubts: bool) -> None:
        self._layout, self._classes = layout, classes
        self._outputs, self._doubts = outputs, doubts
        self._width = power_of_two_from(classes)  # of a sample's block in the pick
        self._samples = layout.ballots.batches * layout.ballots.blocks
        self._in_a_row = layout.slots // (classes - 1)  # classes whose pairs share a ciphertext
        self._batches = min(layout.batches, math.ceil(_VOTERS / layout.blocks))
        #: The number of samples that `pairs` adds up.
        self.voters = self._batches * layout.blocks
        self.election_ciphertexts = math.ceil(classes / self._in_a_row)
        self.pick_ciphertexts = math.ceil(self._samples * self._width / layout.slots)

    @cached_property
    def pairs(self) -> Mix:
        layout, rivals = self._layout, self._classes - 1
        ciphertext, slot = np.ogrid[: self.election_ciphertexts, : layout.slots]
        own = ciphertext * self._in_a_row + slot // rivals
        used = (slot // rivals < self._in_a_row) & (own < self._classes)
        rival = slot % rivals + (slot % rivals >= own)
        starts = np.arange(self._batches) * layout.slots
        terms = [np.where(used, start + rows, -1) for start in starts for rows in (rival, own)]
        return Mix(layout.blocks, layout.block, take=_take(*terms), signs=(1, -1) * self._batches)

    @cached_property
    def gather(self) -> Mix:
        """The sum over rivals. Every slot gets one of the classes, so all can be folded alike."""
        slots, rivals = self._layout.slots, self._classes - 1
        ciphertext, place = np.divmod(np.arange(slots) % self._classes, self._in_a_row)
        return Mix(rivals, real=True, take=_take(ciphertext * slots + place * rivals))

    @cached_property
    def factors(self) -> tuple[Mix, Mix]:
        """The two factors of the pick: from the choice, and from the last layer."""
        slot = np.arange(self.pick_ciphertexts * self._layout.slots)
        sample, place = np.divmod(slot, self._width)
        used = place < self._classes
        return (
            Mix(take=_take(np.where(used, place, -1)), signs=(-1,)),
            Mix(take=_take(np.where(used, self._start(sample) + place, -1))),
        )

    @cached_property
    def ballots(self) -> tuple[Mix, Mix, Mix]:
        """The three terms of the ballots: from the pick, the choice and the last layer."""
        sample, slot = np.ogrid[: self._samples, : self._layout.ballots.block]
        start, margin = self._start(sample), slot < self._classes
        kept = [np.where(slot < self._outputs - self._doubts, start + slot, -1)]
        kept += [np.where(margin, start + self._outputs - 1, -1)] * self._doubts
        return (
            Mix(self._classes, take=_take(np.where(margin, sample * self._width, -1))),
            Mix(take=_take(np.where(margin, slot + 0 * sample, -1))),
            Mix(take=_take(*kept)),
        )

    def _start(self, sample: Indices) -> Indices:
        """Where a sample's block starts in the last layer. Spare blocks repeat the first ones."""
        layout = self._layout
        return sample % (layout.batches * layout.blocks) * layout.block


def _take(*terms: ArrayLike) -> np.ndarray[tuple[int, ...], np.dtype[np.int32]]:
    return np.array([np.ravel(term) for term in terms], np.int32)
