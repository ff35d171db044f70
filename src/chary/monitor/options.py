"""The options of a calibration. The command line imports this, so it must stay light."""

from dataclasses import dataclass
from typing import Literal, get_args

from chary.core import checks
from chary.core.options import Options, option

Method = Literal["default", "prada", "extraction", "vardetect"]
Predicts = Literal["labels", "probabilities", "values"]
Period = Literal["hour", "day"]

METHODS: tuple[Method, ...] = get_args(Method)
TOLERANCE, MAX_TOLERANCE = 0.05, 0.4
LEAST_FALSE_ALARM = 1e-12
TEXT_MODEL = "Xenova/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Recipe(Options):
    false_alarm: float = option(
        0.01,
        "The chance that an honest client is ever flagged.",
        checks.real,
        least=LEAST_FALSE_ALARM,
        below=1,
    )
    method: Method = option(  # noqa: RUF009
        "default", "The detector. Only the default has a bound.", checks.choice, known=METHODS
    )
    predicts: Predicts | None = option(  # noqa: RUF009
        None,
        "What the predictions are, if the guess is wrong.",
        checks.choice,
        known=get_args(Predicts),
    )
    tolerance: float | None = option(
        None,
        f"The share of an honest client's queries that may be anything. By default {TOLERANCE}.",
        checks.real,
        least=0,
        most=MAX_TOLERANCE,
    )
    threshold: float | None = option(None, "For the other methods.", checks.positive)
    text_model: str = option(
        TEXT_MODEL, "The encoder of free text: a name on the Hugging Face hub, or a folder."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method == "default":
            fault = "The default method takes `false_alarm`, and no `threshold`."
            checks.require(self.threshold is None, fault)
        else:
            checks.require(self.tolerance is None, "Only the default method takes a `tolerance`.")
