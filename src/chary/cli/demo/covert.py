"""Two covert studies: one of a model of real data, and one that a lab cannot repeat."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.linear_model import Lasso
from sklearn.metrics import r2_score

from chary import covert
from chary.cli.demo.stage import Demo
from chary.core.tables import read_table, write_table

Rows = NDArray[np.uint8]
Bench = Callable[[Rows], NDArray[np.float64]]

_HARD_FACTORS = 1024


def run(demo: Demo) -> None:
    _real_study(demo)
    _hard_study(demo)


def _real_study(demo: Demo) -> None:
    data = load_breast_cancer()
    high = data.data > np.median(data.data, axis=0)
    model = GradientBoostingClassifier(n_estimators=30, max_depth=2).fit(high, data.target == 0)
    noise = np.random.default_rng()

    def bench(rows: Rows) -> NDArray[np.float64]:
        return np.asarray(model.decision_function(rows) + noise.normal(0, 0.1, len(rows)))

    write_table(
        "factors.csv", ["name", "off", "on"], [[n, "low", "high"] for n in data.feature_names]
    )
    demo.say(
        "Two labs can run an experiment that you cannot. Here it is a model fitted to the "
        "Wisconsin breast cancer data: it turns 30 measurements, each low or high, into the "
        "log-odds of malignancy. You also measure a few reference rows yourself."
    )
    demo.command(
        "covert design --factors factors.csv --responses risk --labs 2 --budget 800 "
        "--max-degree 2 --noise 0.1 --reference 400 --response-range -5 5 --false-alarm 1e-6"
    )
    study = covert.Study.load("study.chary")
    _fill("study-reference.csv", "study-reference.csv", bench(study.reference_rows))
    for lab, sheet in enumerate(study.sheets, 1):
        _fill(f"sheets/lab-{lab}.csv", f"filled/lab-{lab}.csv", bench(sheet))
    demo.say("The labs fill in their sheets, and you fill in yours.")
    analyze = "covert analyze study.chary filled/lab-1.csv {} --reference study-reference.csv"
    demo.command(analyze.format("filled/lab-2.csv"))

    demo.say("Had lab 2 inflated the effect of one factor, the canaries would have shown it.")
    sheet = study.sheets[1]
    _fill("sheets/lab-2.csv", "filled/lab-2-altered.csv", bench(sheet) + sheet[:, 0])
    demo.command(analyze.format("filled/lab-2-altered.csv"), exit_code=1)


def _hard_study(demo: Demo) -> None:
    secret = np.random.default_rng().choice(_HARD_FACTORS, 8, replace=False)

    def bench(rows: Rows) -> NDArray[np.float64]:
        odd = rows[:, secret[:5]].sum(axis=1) % 2 == 1
        return np.where(odd ^ (rows[:, secret[5:]].sum(axis=1) >= 2), -1.0, 1.0)

    demo.say(
        "With 30 factors a lab can fit that model too. Now a harder response: of 1,024 factors, "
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
