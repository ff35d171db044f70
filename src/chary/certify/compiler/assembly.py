"""From the plans of the routes to a service, with its card and its report."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import reduce

from msgspec import UNSET

from chary.certify.circuit.plan import Plan
from chary.certify.compiler.calibration import FEW_ROWS, Choice
from chary.certify.compiler.planner import Priced
from chary.certify.compiler.routes import Planned
from chary.certify.model.network import Network
from chary.certify.protocol.card import Card, Readout, Route
from chary.certify.server.report import Compilation, ExchangeCost
from chary.certify.server.service import Service
from chary.core.binomial import upper_bound


def assemble(
    network: Network,
    card_for: Callable[..., Card],
    routes: list[Planned],
    rows: int,
    reference: float,
    agreement: float,
) -> Service:
    """`card_for` takes a route's fields. Agreement was judged on `rows`, at radius `reference`."""

    def service(priced: Priced, choice: Choice | None) -> Service:
        plan = priced.plan
        card = card_for(
            plan.chain.parameters,
            priced.keys,
            plan.layout.packing,
            plan.chain.amplitude,
            _readout(plan, network),
            plan.chain.rounds if plan.chain.level else UNSET,
        )
        report = _report(network, card, priced, rows)
        if choice:
            report = _with_abstentions(report, choice, reference, agreement)
        return Service(card, network, plan, report)

    return reduce(_with_second_route, (service(*route) for route in routes))


def _with_second_route(first: Service, second: Service) -> Service:
    route = Route(*(getattr(second.card, each.name) for each in fields(Route)))
    warnings = tuple(dict.fromkeys(first.report.warnings + second.report.warnings))
    report = replace(first.report, warnings=warnings, interactive=second.report)
    return Service(
        replace(first.card, second_route=route), first.network, first.plan, report, second.plan
    )


def _readout(plan: Plan, network: Network) -> Readout:
    program, layout = plan.program, plan.layout.ballots
    return Readout(
        level=plan.chain.reply_level,
        block=layout.block,
        outputs=network.outputs,
        unit=float(plan.unit),
        error=program.error(layout),
        silence=program.silence(layout),
        threshold=program.threshold,
        logit_unit=program.logit_unit,
        energy=bool(network.activations),
        doubt=program.largest_output if program.gates and not program.schedule else UNSET,
    )


def _report(network: Network, card: Card, priced: Priced, rows: int) -> Compilation:
    program, layout, parameters = priced.plan.program, priced.plan.layout, card.parameters
    # Beside the keys: SEAL's tables for every level, and the ciphertexts of the widest layer.
    ciphertexts = layout.baby * max(placed.groups for placed in layout.layers) + 10
    ciphertexts += 3 * max((each.ciphertexts for each in card.course.refreshes), default=0)
    working = 3 * parameters.key_memory() + 16 * parameters.degree * parameters.top * ciphertexts
    warnings = []
    if rows < FEW_ROWS:
        warnings.append(
            f"Only {rows} calibration row{'s' * (rows > 1)}: other inputs may leave the range and "
            "abstain, or fall outside the box. A few thousand rows are better."
        )
    return Compilation(
        shape=network.shape,
        ring=parameters.degree,
        levels=program.depth,
        folds=len(program.schedule.folds) if program.schedule else 0,
        primes=len(parameters.primes),
        modulus_bits=parameters.bits,
        rotation_keys=sum(key.step > 0 for key in card.keys),
        ciphertexts=layout.batches,
        key_bytes=card.key_bytes,
        request_bytes=card.request_bytes,
        reply_bytes=card.reply_bytes,
        memory_bytes=len(card.keys) * parameters.key_memory()
        + priced.constant_bytes
        + working
        + 200_000_000,
        seconds=priced.seconds,
        calibration_rows=rows,
        summary=network.summary,
        warnings=tuple(warnings),
        exchange=ExchangeCost(len(card.message_bytes) // 2, sum(card.message_bytes), priced.leak)
        if card.rounds
        else UNSET,
    )


def _with_abstentions(
    report: Compilation, choice: Choice, reference: float, agreement: float
) -> Compilation:
    logit_range = float(choice.bounds.pair_ranges().max())
    extra = min(choice.rows, choice.lost + choice.out_of_range)
    warnings = report.warnings
    if round(choice.expected_loss, 3) > round(1 - agreement, 3):  # as the warning prints them
        warnings += (
            f"The {'interactive' if report.exchange else 'one-message'} route has room for "
            f"{report.folds} folds, so about {choice.expected_loss:.1%} of its decisions will be "
            f"extra abstentions, not {1 - agreement:.1%}. Training for a smaller range of logits "
            "would help.",
        )
    return replace(
        report,
        logit_range=logit_range,
        margin=(logit_range + choice.most_doubt) * choice.schedule.margin,
        reference_radius=reference,
        extra_abstentions=extra / choice.rows,
        extra_abstentions_bound=upper_bound(extra, choice.rows, 0.05),
        out_of_range=choice.out_of_range / choice.rows,
        out_of_range_bound=upper_bound(choice.out_of_range, choice.rows, 0.05),
        warnings=warnings,
    )
