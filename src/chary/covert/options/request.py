"""What the user asks of a study. Each option is declared here once, with its check and its help."""

from dataclasses import dataclass, fields

from chary.core import checks
from chary.core.checks import choice, real, whole
from chary.core.options import Options, option

COVERS = ("uniform", "split", "masked")
PROBES = ("sparse", "goldreich-levin")
MAX_LABS = 26
MAX_ROWS = 20_000_000
MAX_CELLS = 1 << 33  # rows times factors
MAX_JUNTA = 10
PLATES = {96: 12, 384: 24}
"""The columns of a plate of so many wells."""


@dataclass(frozen=True)
class Request(Options):
    """The options of `plan`, `design` and `simulate`. None is unknown, or left to the plan."""

    labs: int = option(1, "How many labs get a sheet.", whole, least=1, most=MAX_LABS)
    max_degree: int | None = option(
        None, "The most factors in one term.", whole, least=1, most=100_000
    )
    max_terms: int | None = option(
        None, "The most terms that matter.", whole, least=1, most=100_000
    )
    noise: float | None = option(
        None, "The standard deviation of one measurement. 0 is exact.", real, least=0, below=1e100
    )
    flip_rate: float | None = option(
        None, "The chance that a two-valued result is wrong.", real, least=0, below=0.5
    )
    min_effect: float = option(
        0.5, "The smallest term worth finding, in the same units.", real, above=1e-100, below=1e100
    )
    cover: str | None = option(
        None, "uniform, split or masked. Chosen for you if left out.", choice, known=COVERS
    )
    collusion: int | None = option(
        None, "How many labs may pool their sheets; all but one if left out.", whole, least=1
    )
    security: float = option(
        128.0, "The masked cover's least strength, in bits.", real, least=0, most=1024
    )
    pivots_per_row: int | None = option(
        None, "Fix the masked cover's relation size.", whole, least=3, most=1024
    )
    probes: str | None = option(
        None, "sparse or goldreich-levin. Chosen for you if left out.", choice, known=PROBES
    )
    tau: float | None = option(
        None, "Find each term of this share of half the response's range.", real, least=1e-3, most=1
    )
    delta: float = option(
        0.05, "The chance that a stated guarantee fails.", real, least=1e-30, below=1
    )
    false_alarm: float = option(0.01, "The chance of accusing honest labs.", checks.probability)
    response_range: tuple[float, float] | None = option(
        None, "The lowest and highest possible result.", checks.interval
    )
    canaries: int | None = option(
        None, "How many reference rows hide in the sheets.", whole, most=MAX_ROWS
    )
    rounds: int = option(1, "Test-or-learn rounds, for an exact response.", whole, least=1, most=64)
    cross_checks: int = option(
        0, "Rows that both of two labs run, to expose a cheat.", whole, most=MAX_ROWS
    )
    junta: int | None = option(
        None, "Find the truth table of at most this many factors.", whole, least=1, most=MAX_JUNTA
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for broken, message in self._conflicts():
            checks.require(not broken, message)

    def _conflicts(self) -> list[tuple[object, str]]:
        low, high = self.response_range or (0, 1)
        return [
            (high - low >= 1e100, "`response_range` is too wide."),
            (
                self.noise and self.flip_rate is not None,
                "Give `noise` for real results or `flip_rate` for two-valued ones, not both.",
            ),
            (
                self.cover == "split" and self.labs < 2,
                "The split cover needs at least two `labs`.",
            ),
            (
                self.collusion is not None and self.collusion >= self.labs,
                "`collusion` must be less than `labs`. Against all of them, use the masked cover.",
            ),
            (
                (self.cross_checks or self.junta) and self.labs != 2,
                "Cross-lab checks and exact juntas need exactly two labs.",
            ),
            (
                self.rounds > 1 and not self.exact,
                "Test-or-learn rounds need an exact response: say `noise=0` or `flip_rate=0`. "
                "For a noisy one, reference rows alone give canaries and a bound on the loss.",
            ),
            (
                self.rounds > 1 and (self.canaries is not None or self.cross_checks or self.junta),
                "Test-or-learn rounds take the place of canaries, cross-lab checks and juntas.",
            ),
            (
                self.junta and (self.noise or self.flip_rate or self.cover not in (None, "split")),
                "An exact junta needs a response without noise, and the split cover.",
            ),
            (
                self.cover == "uniform" and self.wants_goldreich_levin,
                "Goldreich-Levin probes need the split or the masked cover.",
            ),
            (
                self.tau is not None and self.probes == "sparse",
                "Only Goldreich-Levin probes give a guarantee for `tau`. Leave out `probes`.",
            ),
        ]

    @property
    def exact(self) -> bool:
        """Whether the user promised that a row always gives the same result."""
        return not self.flip_rate and (self.noise == 0 or self.flip_rate == 0 or bool(self.junta))

    @property
    def wants_goldreich_levin(self) -> bool:
        return self.probes == "goldreich-levin" or self.tau is not None

    @property
    def needs_relations(self) -> bool:
        return bool(self.junta or self.wants_goldreich_levin or self.pivots_per_row)


@dataclass(frozen=True)
class Handling(Options):
    """The options of `design` and `simulate` for blinding, replicates and plates."""

    blind: bool = option(False, "Write one sheet for who makes the samples, one for who measures.")
    replicates: int | None = option(
        None, "Rows that are run twice; a tenth of the budget if blind.", whole, most=MAX_ROWS
    )
    wells: int | None = option(None, "Lay the rows out on plates of 96 or 384 wells.", whole)
    controls: int | None = option(
        None, "Wells of each plate that hold the control row; 1 in 24 if left out.", whole
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.require(isinstance(self.blind, bool), "`blind` must be True or False.")
        checks.require(self.wells in (None, *PLATES), "`wells` must be 96 or 384.")
        if self.controls:
            checks.require(self.wells, "`controls` are counted by the plate, so they need `wells`.")
            whole(self.controls, "controls", most=(self.wells or 0) // 4)


for _kind in (Request, Handling):  # the API reference lists each option with its help
    _kind.__doc__ = f"{_kind.__doc__}\n\nArgs:\n" + "".join(
        f"    {each.name}: {each.metadata['help']}\n" for each in fields(_kind)
    )
