"""Choose the ring, the layout, the primes and the rotation keys that run a program fastest."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from chary.certify.circuit.backend import route
from chary.certify.circuit.chain import Chain, Step, build_chain
from chary.certify.circuit.layout import Layout, Placement
from chary.certify.circuit.meter import Meter, measure
from chary.certify.circuit.plan import SCORE_NOISE, Plan, Program
from chary.certify.circuit.precision import NoiseModel, fold_stages, network_stages
from chary.certify.ckks.parameters import MODULUS_BITS, KeySpec, Parameters
from chary.certify.protocol.inputs import Packing, power_of_two_from
from chary.core.errors import UnsafeParameters

REQUEST_BYTES = 10_000_000
KEY_BYTES = 799_000_000
KEY_MEMORY = 2_700_000_000
_KEY_WORTH = 0.015  # a key that saves less than this share of the time is not worth its upload
_SMALLEST_BLOCK = 16  # leaves enough idle slots to tell a wrapped reply from a good one
_PRIME_SIZES = ((60, 60), (60, 50), (50, 60), (45, 45))  # the largest prime, and the special one


class TooDeep(UnsafeParameters):
    """No ring has room for the circuit at 128-bit security."""


@dataclass(frozen=True, eq=False)
class Priced:
    """A plan, with its keys and its predicted cost."""

    plan: Plan
    keys: tuple[KeySpec, ...]
    seconds: float
    constant_bytes: int


def _placements(widths: list[int], block: int) -> Iterator[tuple[Placement, ...]]:
    if len(widths) == 1:
        yield (Placement(1, block, block),)
        return
    period = min(block, power_of_two_from(widths[0]))
    first = Placement(math.ceil(widths[0] / period), period, block)
    last = Placement(1, widths[-1], widths[-1])
    if len(widths) == 2:
        yield first, last
        return
    groups = math.ceil(widths[1] / block)
    width = math.ceil(widths[1] / groups)
    for span in {width, max(width, block - period + 1), min(block, width + last.span - 1)}:
        yield first, Placement(groups, width, span), last


def _packings(inputs: int, period: int, slots: int, most: int) -> Iterator[Packing]:
    for lanes in (1 << power for power in range(period.bit_length())):
        terms = power_of_two_from(math.ceil(inputs / (most * lanes)))
        if terms * period <= slots:
            yield Packing(math.ceil(inputs / (terms * lanes)), terms, period, lanes)


def _rotations(layout: Layout) -> float:
    """The key switches of the layers, with each plaintext product as a thirtieth of one."""
    packing = layout.packing
    sources = [packing.ciphertexts, *(placed.groups for placed in layout.layers)]
    total = float(layout.layers[0].groups * (packing.terms.bit_length() - 1))
    for layer, (inputs, outputs) in enumerate(pairwise(sources)):
        diagonals = layout.diagonals(layer)
        count = inputs * (min(layout.baby, diagonals) - 1) + outputs * (
            (diagonals - 1) // layout.baby
        )
        total += (count + inputs * outputs * diagonals / 30) * (layout.batches if layer else 1)
    return total


def _layouts(program: Program, samples: int, degree: int) -> Iterator[Layout]:
    """For each block size, the layout with the fewest rotations."""
    slots, widths = degree // 2, [layer.outputs for layer in program.layers]
    most = min(8, REQUEST_BYTES // (MODULUS_BITS[degree] * degree // 8))
    idle = program.classes - 2 if program.schedule else 8
    block = power_of_two_from(max(_SMALLEST_BLOCK, widths[-1] + idle))
    largest = min(slots // 4, max(block, 2 * power_of_two_from(max(widths))))
    while block <= largest:
        yield min(
            (
                Layout(slots, block, samples, packing, placements, baby)
                for placements in _placements(widths, block)
                for packing in _packings(program.layers[0].inputs, placements[0].width, slots, most)
                for baby in range(1, min(block, 24) + 1)
            ),
            key=_rotations,
        )
        block *= 2


def _sketch(program: Program, layout: Layout) -> float:
    """The time of a layout under a stand-in chain, with a prime for each multiplication."""
    return measure(Plan(program, layout, _stand_in(2 * layout.slots, program.depth))).seconds()


def _stand_in(degree: int, depth: int) -> Chain:
    """Only the number of its factors matters to the counter, so they need not be prime."""
    primes = tuple(2 * degree * multiple + 1 for multiple in range(1, depth + 3))
    return Chain(Parameters(degree, primes), 1.0, (Step(1.0, 1.0, 1, 1.0),) * depth)


def _chain(
    program: Program, layout: Layout, keys: Collection[int] | None, sizes: tuple[int, int]
) -> Chain | float:
    def hops(step: int) -> int:
        return 1 if keys is None else len(route(step, keys))

    noise, schedule = NoiseModel(layout, *sizes), program.schedule
    tolerance = schedule.margin_noise if schedule else SCORE_NOISE
    amplitude, stages = network_stages(program.layers, layout, noise, hops, tolerance)
    if schedule:
        stages += fold_stages(schedule, program.selector, layout, noise, hops)
    return build_chain(2 * layout.slots, amplitude, stages, program.headroom(layout), *sizes)


def _specs(meter: Meter, steps: Collection[int]) -> tuple[KeySpec, ...]:
    levels: dict[int, int] = {}
    for step, level in meter.switches:
        for hop in route(step, steps) if step > 0 else [step]:
            levels[hop] = max(level, levels.get(hop, 0))
    return tuple(KeySpec(*entry) for entry in sorted(levels.items()))


def _choose_keys(meter: Meter, parameters: Parameters) -> set[int]:
    """Start with a key for every rotation, and give up the least useful while they are too many."""
    steps = {step for step, _ in meter.switches if step > 0}
    while len(steps) > 1:
        spare = min(sorted(steps), key=lambda step: meter.seconds(steps - {step}))
        specs = _specs(meter, steps)
        affordable = (
            sum(parameters.key_bytes(spec.level) for spec in specs) <= KEY_BYTES
            and len(specs) * parameters.key_memory() <= KEY_MEMORY
        )
        if affordable and meter.seconds(steps - {spare}) > (1 + _KEY_WORTH) * meter.seconds(steps):
            break
        steps.remove(spare)
    return steps


def _price(program: Program, layout: Layout, sizes: tuple[int, int]) -> Priced | float:
    """A plan, or the bits that it would need. Keys and primes depend on each other, so iterate."""
    keys = None
    for _ in range(3):
        chain = _chain(program, layout, keys, sizes)
        if not isinstance(chain, Chain):
            return chain
        plan = Plan(program, layout, chain)
        meter = measure(plan)
        if keys is not None:
            specs = _specs(meter, keys)
            if sum(chain.parameters.key_bytes(spec.level) for spec in specs) <= KEY_BYTES:
                return Priced(plan, specs, meter.seconds(keys), meter.constant_bytes)
        keys = _choose_keys(meter, chain.parameters)
    return math.inf


def best_plan(program: Program, samples: int) -> Priced:
    """The fastest plan for `samples` blocks, or TooDeep."""
    options: list[Priced] = []
    needed = math.inf
    for degree, bits in MODULUS_BITS.items():
        if 25 * (program.depth + 2) > bits and degree < max(MODULUS_BITS):
            continue
        layout = min(_layouts(program, samples, degree), key=lambda each: _sketch(program, each))
        for sizes in _PRIME_SIZES:
            outcome = _price(program, layout, sizes)
            if isinstance(outcome, Priced):
                options.append(outcome)
            else:
                needed = min(needed, outcome)
        if options:
            return min(options, key=lambda option: option.seconds)
    size = f"{needed:.0f} bits" if math.isfinite(needed) else "more bits"
    raise TooDeep(
        f"This circuit has {program.depth} levels and needs {size} of modulus, but 128-bit "
        f"security allows {max(MODULUS_BITS.values())}. Use one hidden layer fewer, narrow the "
        "input box, or train the network for a smaller range of logits."
    )
