from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.sweep.cases import case, command
from chary import covert
from chary.core.tables import write_table

SHAPE = {"labs": 2, "max_degree": 4, "max_terms": 12}
FLAGS = "--labs 2 --max-degree 4 --max-terms 12"
FACTORS = 700
SIZE = "700 factors, 1,500 rows"


def _study(scale, **options):
    study = covert.design(FACTORS, 1500 * scale, **SHAPE, **options)
    oracle = covert.planted(FACTORS, 12, 4, noise=0.4, seed=1)
    return study, oracle, [oracle(sheet) for sheet in study.sheets]


def _finding(scale):
    study, _, results = _study(scale)
    return study.analyze(results)


def _new_rows(scale):
    return np.random.default_rng(1).integers(0, 2, (20_000 * scale, FACTORS), np.uint8)


def _filled(scale):
    study, _, results = _study(scale)
    study.save("study.chary")
    for path, values in zip(study.write_sheets("sheets"), results, strict=True):
        header, *lines = path.read_bytes().splitlines()
        filled = [line + b"%.3f" % value for line, value in zip(lines, values, strict=True)]
        path.write_bytes(b"\n".join([header, *filled]))
    return study


def _fresh(work):
    """For work that refuses to replace its own files."""

    def again():
        for path in [*Path().glob("*.chary"), *Path().glob("**/lab-*.csv")]:
            path.unlink()
        return work()

    return again


@case("covert.plan", "one lab, a parity among 3,000 factors")
def plan(scale):
    return lambda: covert.plan(3000 * scale, max_degree=40, max_terms=1, flip_rate=0.01)


@case("covert.design", SIZE)
def design(scale):
    return lambda: covert.design(FACTORS, 1500 * scale, **SHAPE).sheets


@case("covert.design with a measured reference", "700 factors, 300 reference rows")
def design_with_reference(scale):
    def work():
        rows = np.random.default_rng().integers(0, 2, (300 * scale, FACTORS), np.uint8)
        own = rows, rows[:, 0]
        return covert.design(FACTORS, 1500 * scale, reference=own, ledger="ledger", **SHAPE)

    return work


@case("covert.Study.analyze", SIZE)
def analyze(scale):
    study, _, results = _study(scale)
    return lambda: study.analyze(results)


@case("covert.Study.analyze with verification", SIZE)
def verify(scale):
    study, oracle, results = _study(
        scale, ledger="ledger", reference=200 * scale, response_range=(-20, 20), false_alarm=1e-9
    )
    own = oracle(study.reference_rows)
    return lambda: study.analyze(results, reference=own)


@case("covert.Study.write_sheets", SIZE)
def write_sheets(scale):
    study = _study(scale)[0]
    return _fresh(lambda: study.write_sheets("sheets"))


@case("covert.Study.read_sheets", SIZE)
def read_sheets(scale):
    study = _filled(scale)
    return lambda: study.read_sheets(["sheets/lab-1.csv", "sheets/lab-2.csv"])


@case("covert.Study.save and load", SIZE)
def save_and_load(scale):
    study = _study(scale)[0]
    return _fresh(lambda: (study.save("study.chary"), covert.Study.load("study.chary")))


@case("covert.Finding.predict", "700 factors, 20,000 rows")
def predict(scale):
    return partial(_finding(1).predict, _new_rows(scale))


@case("covert.Finding.best", SIZE)
def best(scale):
    return _finding(scale).best


@case("covert.Study.analyze_sheets", SIZE)
def analyze_sheets(scale):
    study = _filled(scale)
    return lambda: study.analyze_sheets(["sheets/lab-1.csv", "sheets/lab-2.csv"])


@case("covert.Study.find_terms", SIZE)
def find_terms(scale):
    study, _, results = _study(scale)
    return lambda: study.find_terms(results)


@case("covert.Study.extend with canaries and cross-checks", SIZE)
def extend_checked(scale):
    study = _study(1, ledger="ledger", reference=300, cross_checks=50)[0]
    return lambda: study.extend(1500 * scale, ledger="ledger")


@case("covert.StudyFiles.design, sheets and extend", SIZE)
def study_files(scale):
    def work():
        covert.StudyFiles("study.chary", "sheets").design(FACTORS, 1500 * scale, **SHAPE)
        covert.StudyFiles("study.chary", "again").sheets()
        covert.StudyFiles("study.chary", "sheets").extend(1500 * scale)

    return _fresh(work)


@case("covert.Finding.interval", "700 factors, 20,000 rows")
def interval(scale):
    return partial(_finding(1).interval, _new_rows(scale))


@case("covert.Finding.report, with the exposure", SIZE)
def report(scale):
    finding = _finding(scale)
    return lambda: finding.report("report.html")


@case("covert.Model.save and load", SIZE)
def save_model(scale):
    model = _finding(scale).model
    return lambda: (model.save("model.chary"), covert.Model.load("model.chary"))


@case("covert.planted, and its results", "700 factors, 20,000 rows")
def planted(scale):
    rows = np.random.default_rng(1).integers(0, 2, (20_000 * scale, FACTORS), np.uint8)
    return lambda: covert.planted(FACTORS, 12, 4, noise=0.4)(rows)


@case("covert.simulate with a Cheat", SIZE)
def simulate_cheat(scale):
    options = {"factors": FACTORS, "cheat": covert.Cheat("huge"), "cross_checks": 50, **SHAPE}
    return lambda: covert.simulate(None, 1500 * scale, noise=0.4, **options)


@case("covert.simulate", SIZE)
def simulate(scale):
    oracle = covert.planted(FACTORS, 12, 4, noise=0.4, seed=1)
    return lambda: covert.simulate(oracle, 1500 * scale, **SHAPE)


@case("chary covert plan", "700 factors")
def plan_command(scale):
    return command(f"covert plan --factors {FACTORS * scale} {FLAGS}")


@case("chary covert design", SIZE)
def design_command(scale):
    return _fresh(command(f"covert design --factors {FACTORS} --budget {1500 * scale} {FLAGS}"))


@case("chary covert sheets", "xlsx, 40 factors, 500 rows")
def sheets_command(scale):
    covert.design(40, 500 * scale).save("study.chary")
    work = command("covert sheets study.chary --format xlsx")
    return lambda: (Path("sheets/lab-1.xlsx").unlink(missing_ok=True), work())


@case("chary covert analyze", SIZE)
def analyze_command(scale):
    _filled(scale)
    return command("covert analyze study.chary sheets/lab-1.csv sheets/lab-2.csv")


@case("chary covert predict", "700 factors, 750 rows")
def predict_command(scale):
    _finding(1).model.save("model.chary")
    _filled(scale)
    return command("covert predict model.chary sheets/lab-1.csv --out predicted.csv")


@case("chary covert simulate", "a table of 5,000 rows, budget 150")
def simulate_command(scale):
    rows = np.random.default_rng(1).integers(0, 2, (5000 * scale, 12))
    values = np.tanh(rows @ np.linspace(-1, 1, 12)) + rows[:, 0] * rows[:, 5]
    cells = ([*row, value] for row, value in zip(rows.tolist(), values.tolist(), strict=True))
    write_table("table.csv", [*"abcdefghijkl", "y"], cells)
    return command(f"covert simulate --table table.csv --budget {150 * scale}")
