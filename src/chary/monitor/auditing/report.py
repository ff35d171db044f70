"""An audit as an HTML page."""

from typing import TYPE_CHECKING

from chary.core.files import StrPath
from chary.core.report import COLOURS, Report
from chary.monitor.auditing.copying import LEARNERS
from chary.monitor.auditing.findings import (
    CUSTOMER,
    HONEST,
    HONEST_PLAYERS,
    Encounter,
    Findings,
    Player,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLES = {
    "default": "Default monitor",
    "prada": "PRADA",
    "extraction": "Extraction Monitor",
    "vardetect": "VarDetect",
}
ABOUT = {
    "default": "Bets on queries that are odd for every segment that they lie in. Its false alarms "
    "are bounded by {false_alarm:g} per client who draws from segments of the calibration traffic.",
    "prada": "Tests whether the distances between a client's queries are normal. It cannot alarm "
    "before 100 queries, and has no false-alarm bound.",
    "extraction": "Warns once a tree fitted to a client's answers has learned half of the model. "
    "It measures learning, so it flags honest clients who have seen enough.",
    "vardetect": "Compares the encodings of a client's last 100 queries with honest ones. It "
    "cannot alarm before 100 queries, and has no false-alarm bound.",
}
_NOT_COVERT = (
    " The covert designs look uniform, which this traffic does not, so a monitor may catch them "
    "here. That says nothing of a design made for this traffic."
)
TRAFFIC = {
    "uniform bits": "The honest inputs passed tests for uniform, independent bits, so honest "
    "clients drew fresh uniform rows. This is the case of the impossibility theorem: if learning "
    "parity with noise is hard, no efficient monitor both passes such clients and stops the "
    "copying of decision trees.",
    "biased bits": "The honest inputs are bits that seem independent, but are not uniform."
    + _NOT_COVERT,
    "dependent bits": "The honest inputs are bits, but neither uniform nor independent."
    + _NOT_COVERT,
    "not bits": "The features are not all 0 or 1, so Goldreich-Levin and the covert designs did "
    "not play. Their covertness needs honest traffic of uniform or independent bits.",
}


def write_report(audit: Findings, path: StrPath) -> None:
    page = Report("Extraction audit")
    page.notice(audit.advice, "warning")
    methods = list(audit.players[HONEST].against)
    missed = ", ".join(audit.undetected) or "none"
    page.facts(
        {
            "Recommended budget": f"{audit.budget:,} queries per client",
            "A copy counts as stolen at": f"{audit.stolen_at:.1%} fidelity",
            "Guessing the commonest answer gives": f"{audit.chance:.1%}",
            f"{TITLES[methods[0]]} let these steal it, in some run": missed,
        }
    )
    page.heading("What each client can copy")
    page.paragraph(
        "Fidelity is the share of fresh honest inputs on which a copy gives the model's answer. "
        f"The curve is the best of {LEARNERS}. No monitor can tell a thief who has honest data "
        "from a customer, so only a budget limits that thief."
    )
    with page.figure("Fidelity by the number of queries.", height=4.2) as figure:
        draw_fidelity(audit, figure)
    for method in methods:
        page.heading(TITLES[method])
        honest = audit.players[HONEST].against[method]
        low, high = honest.interval
        page.paragraph(ABOUT[method].format(false_alarm=audit.false_alarm))
        page.paragraph(
            f"Completeness: it passed {honest.trials - honest.flagged} of {honest.trials} honest "
            f"clients of {audit.players[HONEST].queries:,} queries "
            f"(95% interval {1 - high:.0%} to {1 - low:.0%})."
            + (f" The median alarm came at {n:,}." if (n := honest.queries_to_alarm) else "")
        )
        if customers := audit.players.get(CUSTOMER):
            met = customers.against[method]
            page.paragraph(
                f"It passed {met.trials - met.flagged} of {met.trials} segment customers, each of "
                "whom sends only one category, band of a number or predicted class."
            )
        page.paragraph(
            "Soundness: the table shows how many runs of each thief it flagged, with a 95% "
            "interval, and the median query of the alarm. The last two columns give the fidelity "
            "of the thief's copy: at the alarm, and if nothing stops the thief."
        )
        page.table(
            ["Thief", "Queries", "Flagged", "Alarm at", "Copy then", "At the end"],
            [
                [name, *_cells(player, player.against[method])]
                for name, player in audit.players.items()
                if name not in HONEST_PLAYERS
            ],
        )
    page.heading("What this does not show")
    page.bullets(
        [
            TRAFFIC[audit.traffic],
            "The budget is an estimate against these thieves and learners. A better learner, a "
            "pretrained model or the use of probabilities needs fewer queries.",
            "The budget assumes that flagged clients are blocked. A thief with several accounts "
            "gets several budgets.",
            "An honest client here draws from all your inputs, and a segment customer from those "
            "that share one value, band or class. Given the ids of real customers, calibrate "
            "measures their alarm rate.",
            "Fidelities come from one trial each. For a regression, the answer to match is the "
            "range in which the value falls.",
            *audit.notes,
        ]
    )
    page.save(path)


def draw_fidelity(audit: Findings, figure: "Figure") -> None:
    from matplotlib.ticker import PercentFormatter, StrMethodFormatter

    axes = figure.subplots()
    curve = audit.honest_curve
    axes.plot(list(curve), list(curve.values()), ".-", color=COLOURS[0], label="honest traffic")
    thieves = {name: player for name, player in audit.players.items() if name not in HONEST_PLAYERS}
    for (name, player), marker in zip(thieves.items(), "svo^<DPX*>", strict=False):
        method, first = next(iter(player.against.items()))
        caught = first.queries_to_alarm is not None
        axes.plot(
            first.queries_to_alarm or player.queries,
            player.fidelity_against(method),
            marker,
            color=COLOURS[2 if caught else 1],
            markersize=7,
            alpha=0.85,
            label=f"{name}, {'when flagged' if caught else 'not flagged'}",
        )
    axes.axhline(audit.stolen_at, color=COLOURS[5], linestyle="--", linewidth=1, label="stolen")
    axes.axvline(audit.budget, color=COLOURS[5], linestyle=":", linewidth=1, label="budget")
    axes.set(xscale="log", xlabel="queries", ylabel="fidelity of the copy", ylim=(0, 1.04))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", ncols=2, fontsize="small")


def _cells(player: Player, encounter: Encounter) -> list[object]:
    low, high = encounter.interval
    return [
        player.queries,
        f"{encounter.flagged} of {encounter.trials} ({100 * low:.0f}–{high:.0%})",
        encounter.queries_to_alarm,
        None if encounter.fidelity_at_alarm is None else f"{encounter.fidelity_at_alarm:.1%}",
        f"{player.fidelity:.1%}",
    ]
