"""Choose the ring, the layout, the primes and the rotation keys that run a program fastest."""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from msgspec import UNSET, UnsetType

from chary.certify.circuit.backend import route
from chary.certify.circuit.chain import Chain, Step
from chary.certify.circuit.layout import Layout, Placement
from chary.certify.circuit.meter import Meter, measure
from chary.certify.circuit.plan import Plan, Program
from chary.certify.ckks.parameters import MAX_PRIME_BITS, MODULUS_BITS, PUBLIC, KeySpec, Parameters
from chary.certify.ckks.primes import prime_below
from chary.certify.compiler.precision import Hops, NoiseModel, stages_of
from chary.certify.compiler.refreshes import Placed, Search
from chary.certify.compiler.rescales import build_chain
from chary.certify.protocol.inputs import Packing, power_of_two_from
from chary.core.errors import UnsafeParameters

REQUEST_BYTES = 10_000_000
KEY_BYTES = 799_000_000
KEY_MEMORY = 2_700_000_000
INTERACTIVE_KEY_BYTES = {1 << 13: 29_000_000, 1 << 14: 29_000_000, 1 << 15: 250_000_000}
_KEY_WORTH = 0.015  # a key that saves less than this share of the time is not worth its upload
_KEY_SECONDS = 0.05  # many clients of the interactive route ask once, and first make every key
_SMALLEST_BLOCK = 16  # leaves enough idle slots to tell a wrapped reply from a good one
_MOST_SOURCES = 16  # ciphertexts that the client uploads for one layer and batch
_BABY_STEPS = (*range(1, 25), 32, 48)
# The statistical distance that a masked ciphertext may leave. Gates can need more precision than
# the first allows, and then take the least that has a plan.
_LEAKS = (2.0**-15, 2.0**-13, 2.0**-11)
_PRIME_SIZES = ((60, 60), (60, 50), (50, 60), (45, 45))  # the largest prime, and the special one
# For the interactive route: the ring, the size of every prime but the first, and the special one.
_RINGS = (
    *((1 << 13, *sizes) for sizes in ((39, 41), (49, 60), (54, 50))),
    *((1 << 14, bits, 60) for bits in (35, 39, 42, 45, 49, 53, 60)),
    (1 << 15, 60, 60),  # for deep squares, whose first layers are too precise for a refresh
)


class TooDeep(UnsafeParameters):
    """No ring has room for the circuit at 128-bit security."""


@dataclass(frozen=True, eq=False)
class Priced:
    """A plan, with its keys and its predicted cost. `leak` is what its refreshes' masks leave."""

    plan: Plan
    keys: tuple[KeySpec, ...]
    seconds: float
    constant_bytes: int
    leak: float = 0.0


def _spread(units: int, block: int, span: int = 0) -> Placement:
    groups = math.ceil(units / block)
    width = math.ceil(units / groups)
    return Placement(groups, width, max(width, span))


def _placements(program: Program, block: int) -> Iterator[tuple[Placement, ...]]:
    widths = [layer.outputs for layer in program.layers]
    if len(widths) == 1:
        yield (Placement(1, block, block),)
        return
    period = min(block, power_of_two_from(widths[0]))
    first = Placement(math.ceil(widths[0] / period), period, block)
    middle, last = [_spread(units, block) for units in widths[1:-1]], _spread(widths[-1], block)
    yield first, *middle, last
    if middle and not program.gates:
        # Repeating a layer's units shortens the next layer's lead, and lengthens its own.
        for span in sorted({block - period + 1, min(block, middle[-1].width + last.span - 1)}):
            yield first, *(_spread(units, block, span) for units in widths[1:-1]), last


def _sources(
    program: Program, placements: tuple[Placement, ...], block: int, narrow: bool
) -> Iterator[tuple[Placement, ...] | UnsetType]:
    """How a refresh places the inputs of the layers after a gate, if it can.

    `narrow` ones take more ciphertexts, but need no lead.
    """
    sources = tuple(
        _spread(layer.inputs, block - placed.span + 1 if narrow else block, block)
        for layer, placed in zip(program.layers[1:], placements[1:], strict=True)
    )
    if not narrow or all(placed.groups <= _MOST_SOURCES for placed in sources):
        yield sources if program.gates else UNSET


def _packings(inputs: int, period: int, slots: int, most: int) -> Iterator[Packing]:
    """For each number of lanes, the fewest terms that fit, and the fewest ciphertexts."""
    for lanes in (1 << power for power in range(period.bit_length())):
        fewest, needed = (power_of_two_from(math.ceil(inputs / (n * lanes))) for n in (most, 1))
        if fewest * period <= slots:
            for terms in sorted({fewest, min(needed, slots // period)}):
                yield Packing(math.ceil(inputs / (terms * lanes)), terms, period, lanes)


def _rotations(layout: Layout) -> float:
    sums = layout.layers[0].groups * (layout.packing.terms.bit_length() - 1)
    later = sum(layout.switches(layer) for layer in range(1, len(layout.layers)))
    return sums + layout.switches(0) + layout.batches * later


def _interactive_cost(program: Program, layout: Layout) -> float:
    """In rotations. A step on one ciphertext costs several, with its share of the refreshes."""
    steps = sum(
        layout.ballots.batches
        if operation.kind in ("elect", "pick", "vote", "select")
        else layout.batches * layout.layers[operation.layer].groups
        for operation in program.operations
    )
    plaintexts = sum(map(layout.products, range(len(layout.layers))))
    sources = layout.batches * sum(placed.groups for placed in layout.sources or ())
    return (
        _rotations(layout) + 4 * (layout.packing.ciphertexts + sources) + 6 * steps + plaintexts / 6
    )


def _layouts(
    program: Program, samples: int, degree: int, interactive: bool, narrow: bool = False
) -> Iterator[Layout]:
    """For each block size, the layout that costs least."""
    slots, widths = degree // 2, [layer.outputs for layer in program.layers]
    most = 32 if program.gates else min(8, REQUEST_BYTES // (MODULUS_BITS[degree] * degree // 8))
    idle = program.schedule.rivals - 1 if program.schedule else 8
    block = smallest = power_of_two_from(max(_SMALLEST_BLOCK, widths[-1] + idle))
    if program.election and smallest <= slots // 4:
        block = power_of_two_from(widths[-1])
    largest = min(slots // 4, max(block, 2 * power_of_two_from(max(widths))))
    while block <= largest:
        moved = interactive and program.schedule and block > smallest and len(widths) > 1
        layouts = [
            Layout(
                slots,
                block,
                samples,
                packing,
                placements,
                baby,
                sources,
                smallest if moved or program.election else UNSET,
            )
            for placements in _placements(program, block)
            for sources in _sources(program, placements, block, narrow)
            for packing in _packings(program.layers[0].inputs, placements[0].width, slots, most)
            for baby in _BABY_STEPS
            if baby <= block
        ]
        if layouts:
            yield min(
                layouts, key=partial(_interactive_cost, program) if interactive else _rotations
            )
        block *= 2


def _sketch(program: Program, layout: Layout) -> float:
    """The time of a layout under a stand-in chain, with a prime for each multiplication."""
    return measure(Plan(program, layout, _stand_in(2 * layout.slots, program.depth))).seconds()


def _stand_in(degree: int, depth: int) -> Chain:
    """Only the number of its factors matters to the counter, so they need not be prime."""
    primes = tuple(2 * degree * multiple + 1 for multiple in range(1, depth + 3))
    return Chain(Parameters(degree, primes), 1.0, (Step(1.0, 1.0, 1, 1.0),) * depth)


def _hops(keys: Collection[int] | None) -> Hops:
    return lambda step: 1 if keys is None else len(route(step, keys))


def _chain(
    program: Program, layout: Layout, keys: Collection[int] | None, sizes: tuple[int, int]
) -> Chain | float:
    noise = NoiseModel(layout, program.depth, *sizes)
    amplitude, stages = stages_of(program, layout, noise, _hops(keys))
    return build_chain(
        2 * layout.slots, amplitude, stages, program.headroom(layout.ballots), *sizes
    )


def _specs(meter: Meter, steps: Collection[int]) -> tuple[KeySpec, ...]:
    levels: dict[int, int] = {}
    for step, level in meter.switches:
        for hop in route(step, steps) if step > 0 else [step]:
            levels[hop] = max(level, levels.get(hop, 0))
    return tuple(KeySpec(*entry) for entry in sorted(levels.items()))


def _choose_keys(meter: Meter, parameters: Parameters, budget: int, worth: float = 0.0) -> set[int]:
    """Start with a key for every rotation, and give up the least useful while they are too many.

    A key stays only if it saves `worth` seconds, and its share of the time.
    """
    steps = {step for step, _ in meter.switches if step > 0}
    while len(steps) > 1:
        spare = min(sorted(steps), key=lambda step: meter.seconds(steps - {step}))
        specs = _specs(meter, steps)
        affordable = (
            sum(map(parameters.key_bytes, specs)) <= budget
            and len(specs) * parameters.key_memory() <= KEY_MEMORY
        )
        if (
            affordable
            and meter.seconds(steps - {spare}) > (1 + _KEY_WORTH) * meter.seconds(steps) + worth
        ):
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
            if sum(map(chain.parameters.key_bytes, specs)) <= KEY_BYTES:
                return Priced(plan, specs, meter.seconds(keys), meter.constant_bytes)
        keys = _choose_keys(meter, chain.parameters, KEY_BYTES)
    return math.inf


def one_message_plan(program: Program, samples: int) -> Priced:
    """The fastest plan for `samples` blocks without a refresh, or TooDeep."""
    if program.gates or program.election or 25 * program.depth > max(MODULUS_BITS.values()):
        raise TooDeep(f"This circuit has {program.depth} levels, too many for one message.")
    options: list[Priced] = []
    needed = math.inf
    for degree, bits in MODULUS_BITS.items():
        if 25 * (program.depth + 2) > bits and degree < max(MODULUS_BITS):
            continue
        if not (layouts := list(_layouts(program, samples, degree, interactive=False))):
            continue
        layout = min(layouts, key=lambda each: _sketch(program, each))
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


def _placed(
    program: Program,
    layout: Layout,
    keys: Collection[int] | None,
    leak: float,
    bits: int,
    special_bits: int,
) -> Placed | None:
    degree = 2 * layout.slots
    others = (MODULUS_BITS[degree] - MAX_PRIME_BITS - special_bits) // bits
    primes: list[int] = []
    for size in (MAX_PRIME_BITS, *[bits] * others, special_bits):
        prime = prime_below(2.0**size, degree, primes)
        assert prime
        primes.append(prime)
    levels = 1 + others * 4.0 ** (bits - MAX_PRIME_BITS)
    noise = NoiseModel(layout, program.depth, MAX_PRIME_BITS, special_bits, levels)
    amplitude, stages = stages_of(program, layout, noise, _hops(keys))
    parameters, request = Parameters(degree, tuple(primes)), layout.packing.ciphertexts
    return Search(
        parameters, request, amplitude, stages, program.headroom(layout.ballots), leak
    ).best()


def interactive_plan(program: Program, samples: int) -> Priced:
    """The fastest plan for `samples` blocks with a client who refreshes, or TooDeep."""
    # The rough cost ranks layouts of one kind. Only the search can tell narrow from wide.
    kinds = (False, True) if program.gates else (False,)
    layouts = {
        (degree, narrow): min(
            _layouts(program, samples, degree, interactive=True, narrow=narrow),
            key=partial(_interactive_cost, program),
            default=None,
        )
        for degree in {ring[0] for ring in _RINGS}
        for narrow in kinds
    }

    def options(leak: float) -> list[tuple[Placed, Layout, float, list[int]]]:
        found = [
            (placed, layout, leak, sizes)
            for degree, *sizes in _RINGS
            for layout in dict.fromkeys(layouts[degree, narrow] for narrow in kinds)
            if layout and (placed := _placed(program, layout, None, leak, *sizes))
        ]
        return sorted(found, key=lambda option: option[0].cost)

    for sketch, layout, leak, sizes in itertools.chain.from_iterable(
        map(options, _LEAKS[: None if program.gates else 1])
    ):
        # A rotation without a key of its own adds noise, so place the refreshes again.
        meter = measure(Plan(program, layout, sketch.chain))
        keys = _choose_keys(
            meter, sketch.chain.parameters, INTERACTIVE_KEY_BYTES[2 * layout.slots], _KEY_SECONDS
        )
        spare = {step for step, _ in meter.switches if step > 0} - keys
        placed = _placed(program, layout, keys | {1}, leak, *sizes) if spare else sketch
        if placed:
            plan = Plan(program, layout, placed.chain)
            meter = measure(plan)
            if math.isfinite(seconds := meter.seconds(keys)):
                public = (KeySpec(PUBLIC, 2),) if plan.chain.pauses else ()
                specs = public + _specs(meter, keys)
                return Priced(plan, specs, seconds, meter.constant_bytes, placed.leak)
    raise TooDeep(
        "This circuit needs more precision, or more samples, than a refresh can carry. Narrow the "
        "input box, use fewer samples, or train the network for a smaller range of logits."
    )
