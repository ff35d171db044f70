"""From the slots of a reply, decrypted or rehearsed, to a tally."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.certify.protocol.card import Card
from chary.certify.smoothing.verdict import IN_DOUBT, NO_SELECTION, OUT_OF_RANGE, Tally

Blocks = NDArray[Any]

_MOST_DOUBT = 2.0**-7  # of the outputs' typical size, on scores that are given out


def read_slots(card: Card, slots: list[NDArray[Any]]) -> Tally:
    """Each count is a lower bound on the true one.

    A tripped guard wraps around the modulus and leaves every slot random, so all the slots that
    should be silent are checked, and a failure there is the only thing reported. If the client
    has chosen a class, the slots of that choice come last.
    """
    if card.chooses:
        return _read_chosen(card, *slots)
    blocks = np.concatenate(slots).reshape(-1, card.readout.block) / card.readout.unit
    if card.reveal == "scores":
        return _read_scores(card, blocks[: card.samples])
    rivals = card.classes - 1
    counted = np.zeros(blocks.shape, bool)
    counted[: 2 if card.selects else None, : card.classes * rivals : rivals] = True
    if not _within(blocks[~counted], card.readout.silence):
        return Tally(reason=OUT_OF_RANGE)
    values = blocks[counted].reshape(-1, card.classes)
    if not _within(values, 4 * card.samples):
        return Tally(reason=OUT_OF_RANGE)
    if card.selects:
        return _read_selected(card, values)
    return _whole_votes(card, values[0].real - card.readout.error)


def _within(values: NDArray[Any], bound: float) -> bool:
    return bool((np.abs(values) <= bound).all())  # false for NaN too


def _whole_votes(card: Card, lower_bounds: NDArray[Any]) -> Tally:
    """A count is whole, so its lower bound may be rounded up."""
    return Tally(tuple(np.clip(np.ceil(lower_bounds), 0, card.samples).astype(int).tolist()))


def _read_chosen(card: Card, reply: NDArray[Any], choice: NDArray[Any]) -> Tally:
    counts, idle = np.split(reply.reshape(-1, card.readout.block) / card.readout.unit, [1], axis=1)
    if not (_within(idle, card.readout.silence) and _within(counts, 4 * card.samples)):
        return Tally(reason=OUT_OF_RANGE)
    return _whole_votes(card, choice[: card.classes] * (counts[0, 0].real - card.readout.error))


def _read_selected(card: Card, values: Blocks) -> Tally:
    """The two rows are s·(count − threshold) and s·(count − threshold + samples).

    Dividing the selector s out makes the count sound whatever value a near-tie gave it.
    """
    selectors = (values[1] - values[0]) / card.samples
    label = int(np.abs(selectors).argmax())
    strength = abs(selectors[label])
    if not 0.5 <= strength <= 2 or abs(values[0, label]) > 1.25 * card.samples * strength:
        return Tally(reason=NO_SELECTION)
    bounds = np.zeros(card.classes)
    above = (values[0, label] / selectors[label]).real
    bounds[label] = card.readout.threshold + above - 4 * card.readout.error / strength
    tally = _whole_votes(card, bounds)
    return tally if tally.counts[label] >= card.readout.threshold else Tally(reason=NO_SELECTION)


def _read_scores(card: Card, blocks: Blocks) -> Tally:
    readout = card.readout
    logits, rest = np.split(blocks, [readout.outputs], axis=1)
    energy, idle = np.split(rest, [int(readout.energy)], axis=1)
    if not (
        (_within(blocks, 1.25 * readout.doubt) if readout.doubt else _within(energy, 1))
        and _within(idle, readout.silence)
        and _within(logits.imag, readout.error)
    ):
        return Tally(reason=OUT_OF_RANGE)
    scores = logits.real if readout.outputs > 1 else np.pad(logits.real, ((0, 0), (1, 0)))
    winners = scores.argmax(axis=1)
    if card.noise:
        ordered = np.sort(scores, axis=1)
        doubt = energy[:, 0].real + readout.error if readout.doubt else 0.0
        winners = winners[ordered[:, -1] - ordered[:, -2] > 2 * readout.error + doubt]
    counts = tuple(np.bincount(winners, minlength=card.classes).tolist())
    if card.noise:
        return Tally(counts)
    if readout.doubt and energy[0, 0].real > _MOST_DOUBT:
        return Tally(reason=IN_DOUBT)
    # The last digits are CKKS noise, which would tell of the secret key.
    step = readout.error / 16
    rounded = np.round(logits[0].real / step) * step * readout.logit_unit
    return Tally(counts, scores=tuple(rounded.tolist()))
