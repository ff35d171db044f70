"""Hold encrypted counts against rehearsed and exact ones, and the margins' noise against its bound.

Half of the images are the test set's first. The rest are picked for a split vote, where near-ties
give the noise its best chance to change a count.
"""

import numpy as np

from benchmarks.certify.published import arguments, compiled
from chary.certify.protocol.reading import read_slots
from chary.core.randomness import Coins
from tests.certify.helpers import connect, converse


def squared_values(backend):
    """A list that receives everything that this back end squares."""
    values, multiply = [], backend.multiply

    def recorded(left, right):
        values.append(left)
        return multiply(left, right)

    backend.multiply = recorded
    return values


def main():
    parser = arguments(__doc__)
    parser.add_argument("--images", type=int, default=50)
    parser.add_argument("--one-message", action="store_true")
    options = parser.parse_args()
    service, x = compiled(options.data, "mnist_mlp2_gaussian")
    service = service if options.one_message else service.interactive
    card, plan, first = service.card, service.plan, options.images // 2
    split = [i for i, each in enumerate(service.rehearse(x[first:1000]), first) if each.votes < 115]
    client, session = connect(service)
    encrypted, rehearsal = session._open()[0], service._rehearsal[0]
    ours, rehearsed = squared_values(encrypted), squared_values(rehearsal)
    # The first fold squares the margins, after the hidden layer of one batch or of them all.
    margins = plan.layout.batches if plan.program.first_fold - 1 in plan.chain.pauses else 1
    amplitude = plan.chain.steps[plan.program.first_fold - 1].after

    different = overcounts = 0
    worst = 0.0
    chosen = [*range(first), *split][: options.images]
    for index in chosen:
        noise = service._joint_sampler(Coins(), card.samples)
        noise, theirs = np.split(noise, [plan.program.layers[0].outputs], axis=1)
        if options.one_message:
            counts = client.open(session._evaluate(client.encrypt(x[index]), noise)).counts
        else:
            counts = converse(service, x[index], noise)[0].counts
        different += counts != read_slots(card, service._rehearsed_slots(x[index], noise)).counts
        overcounts += np.greater(counts, service._exact_tally(x[index], theirs).counts).any()
        packed = encrypted.ring.pack_ciphertext(ours[margins])
        slots = client._holder.decrypt(packed, ours[margins].coeff_modulus_size())
        worst = max(worst, np.abs(slots - rehearsed[margins].values).max() / amplitude)
        ours.clear()
        rehearsed.clear()
    print(
        f"{len(chosen)} images: {different} with any count unlike the rehearsal's, {overcounts} "
        f"overcounts. The margins' noise reached {worst / plan.program.schedule.margin_noise:.1%} "
        "of its bound."
    )


if __name__ == "__main__":
    main()
