"""Hold encrypted counts against rehearsed and exact ones, and CKKS noise against its bounds.

Half of the images are the test set's first. The rest are picked for a split vote, where near-ties
give the noise its best chance to change a count.
"""

import numpy as np
from chary.certify.circuit.precision import NoiseModel

from benchmarks.certify.published import arguments, compiled
from chary import certify
from chary.certify.protocol.reading import read_slots
from chary.core.randomness import Coins


def record(backend, operation):
    """Keep the first operand and the result of every call to one of a back end's operations."""
    calls, original = [], getattr(backend, operation)

    def recorded(value, argument):
        calls.append((value, original(value, argument)))
        return calls[-1][1]

    setattr(backend, operation, recorded)
    return calls


def main():
    parser = arguments(__doc__)
    parser.add_argument("--images", type=int, default=50)
    options = parser.parse_args()
    service, x = compiled(options.data, "mnist_mlp2_gaussian")
    card, plan, first = service.card, service.plan, options.images // 2
    split = [i for i, each in enumerate(service.rehearse(x[first:1000]), first) if each.votes < 115]
    client = certify.Client(card)
    session = service.session(client.evaluation_keys)
    encrypted, rehearsal = session._circuit._on, service._rehearsal[0]
    taps = (
        record(encrypted, "multiply"),
        record(encrypted, "rescale"),
        record(rehearsal, "multiply"),
    )
    squared, rescaled, rehearsed_squared = taps

    def decrypt(value):
        packed = encrypted.ring.pack_ciphertext(value)
        return client._holder.decrypt(packed, value.coeff_modulus_size())

    apart = overcounts = 0
    margin_noise, rescale_noise, bound = 0.0, 0.0, plan.program.schedule.margin_noise
    for done, index in enumerate([*range(first), *split][: options.images], start=1):
        noise = service._joint_sampler(Coins(), card.samples)
        ours, theirs = np.split(noise, [plan.program.layers[0].outputs], axis=1)
        counts = client.open(session._evaluate(client.encrypt(x[index]), ours)).counts
        rehearsed = read_slots(card, service._rehearsed_slots(x[index], ours)).counts
        apart = max(apart, np.abs(np.subtract(counts, rehearsed)).max())
        overcounts += np.greater(counts, service._exact_tally(x[index], theirs).counts).any()
        error = decrypt(squared[1][0]) - rehearsed_squared[1][0].values
        margin_noise = max(margin_noise, np.abs(error).max() / plan.chain.steps[2].after)
        before, after = [pair for pair in rescaled if pair[0] is not pair[1]][-1]
        error = (
            decrypt(after) - decrypt(before) / card.parameters.primes[after.coeff_modulus_size()]
        )
        rescale_noise = max(rescale_noise, np.abs(error).max())
        for calls in taps:
            calls.clear()
        print(
            f"{done} images: counts within {apart} of the rehearsal, {overcounts} overcounts; "
            f"noise as a share of its bound: {margin_noise / bound:.1%} on the margins, "
            f"and in a rescale {rescale_noise / NoiseModel(plan.layout, 60, 60).rescale:.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
