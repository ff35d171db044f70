"""Two covert studies: a blind reaction screen, and a response that a lab cannot learn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Lasso
from sklearn.metrics import r2_score

from chary import covert
from chary.cli.demo.stage import Demo
from chary.core.tables import read_table, write_table

Rows = NDArray[np.uint8]

_HARD_FACTORS = 1024
_STRENGTHS = {
    "ligand": {
        "PPh3": -2.0,
        "XPhos": 0.6,
        "SPhos": 0.2,
        "RuPhos": 1.2,
        "BrettPhos": -0.5,
        "dppf": -1,
    },
    "base": {"KOH": 0.0, "CsF": 0.7, "K3PO4": 0.4, "Et3N": -1.2},
    "solvent": {"THF": 0.0, "DMF": 0.3, "dioxane": 0.6, "toluene": -0.6},
}


def run(demo: Demo) -> None:
    _reaction_screen(demo)
    _hard_study(demo)


def _yields(recipes: str) -> NDArray[np.float64]:
    """A made-up reaction, which needs the right ligand, base and solvent, and peaks at 100 °C."""
    table = read_table(recipes, expect=["ligand"])
    hidden: Any = sum(
        np.array([by[c] for c in table.text(name)]) for name, by in _STRENGTHS.items()
    )
    hidden -= ((table.numbers("heat") - 100) / 30) ** 2
    noise = np.random.default_rng().normal(0, 2, len(table))
    return np.asarray(np.clip(100 / (1 + np.exp(-1.5 * hidden)) + noise, 0, 100))


def _reaction_screen(demo: Demo) -> None:
    rows = [[name, "; ".join(levels), "", "", ""] for name, levels in _STRENGTHS.items()]
    write_table(
        "factors.csv",
        ["name", "levels", "low", "high", "step"],
        [*rows, ["heat", "", "60", "120", "10"]],
    )
    demo.say(
        "A contract lab will screen a made-up reaction: six ligands, four bases, four solvents and "
        "seven temperatures. XPhos does not go with KOH. One party makes the samples and another "
        "measures them, so neither sees both recipes and results. You run 100 rows yourself."
    )
    demo.command(
        "covert design --factors factors.csv --forbid ligand=XPhos,base=KOH --responses yield "
        "--budget 192 --blind --wells 96 --reference 100 --noise 2 --response-range 0 100 "
        "--false-alarm 1e-6"
    )
    _fill("study-reference.csv", "study-reference.csv", _yields("study-reference.csv"))
    honest = _yields("sheets/make-1.csv")
    _fill("sheets/measure-1.csv", "filled/measured.csv", honest)
    demo.say("The measurer fills in its sheet, and you fill in yours.")
    analyze = "covert analyze study.chary filled/{}.csv --reference study-reference.csv"
    demo.command(analyze.format("measured"))

    demo.say("Finish at home: try a few suggested rows on your own bench.")
    demo.command("covert suggest study-finding/model.chary --count 8")
    demo.say(f"The best of those eight yields {_yields('suggested.csv').max():.0f}%.")

    demo.say("Had the measurer guessed a third of its results, the checks would have shown it.")
    guessed = np.where(np.arange(len(honest)) % 3, honest, honest.mean())
    _fill("sheets/measure-1.csv", "filled/guessed.csv", guessed)
    demo.command(analyze.format("guessed"), exit_code=1)


def _hard_study(demo: Demo) -> None:
    secret = np.random.default_rng().choice(_HARD_FACTORS, 8, replace=False)

    def bench(rows: Rows) -> NDArray[np.float64]:
        odd = rows[:, secret[:5]].sum(axis=1) % 2 == 1
        return np.where(odd ^ (rows[:, secret[5:]].sum(axis=1) >= 2), -1.0, 1.0)

    demo.say(
        "A lab that is not blind could fit that model too. Now a harder response: of 1,024 "
        "factors, "
        "the XOR of five with the majority of three more."
    )
    demo.command(
        "covert design --factors 1024 --labs 2 --budget 1500 --max-degree 8 --max-terms 4 "
        "--study hard.chary --sheets hard-sheets"
    )
    study = covert.Study.load("hard.chary")
    for lab, sheet in enumerate(study.sheets, 1):
        _fill(f"hard-sheets/lab-{lab}.csv", f"filled/hard-{lab}.csv", bench(sheet))
    demo.command("covert analyze hard.chary filled/hard-1.csv filled/hard-2.csv")

    fresh = np.random.default_rng().integers(0, 2, (2000, _HARD_FACTORS), np.uint8)
    yours = r2_score(bench(fresh), covert.Model.load("hard-finding/model.chary").predict(fresh))
    sheet, results = study.sheets[0], bench(study.sheets[0])
    alone = covert.fit(sheet, results)
    boosted = GradientBoostingRegressor(n_estimators=50, max_depth=8, max_features=0.2)
    rivals = {
        "Chary's learner": alone.predict(fresh),
        "Lasso": Lasso(0.05).fit(sheet, results).predict(fresh),
        "gradient boosting": boosted.fit(sheet, results).predict(fresh),
    }
    scores = ", ".join(f"{name} {r2_score(bench(fresh), p):.2f}" for name, p in rivals.items())
    demo.say(
        f"R² on fresh rows, where 1 is perfect and 0 is guessing: your model {yours:.2f}. "
        f"From lab 1's sheet alone: {scores}."
    )


def _fill(blank: str, filled: str, results: NDArray[np.float64]) -> None:
    table = read_table(blank, expect=["id"])
    rows = zip(*table.columns[:-1], results.round(3).tolist(), strict=True)
    write_table(filled, table.names, rows, private=blank == filled)
