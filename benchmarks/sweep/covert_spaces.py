from pathlib import Path

import numpy as np

from benchmarks.sweep.cases import case, command
from chary import covert
from chary.core.tables import write_table

FACTORS = {
    "metal": [f"m{at}" for at in range(9)],
    "acid": [f"a{at}" for at in range(7)],
    "solvent": [f"s{at}" for at in range(6)],
    "hours": covert.Range(1, 24, 1),
    "lid": ["open", "shut"],
}
FORBID = [{"metal": "m1", "acid": ["a0", "a3"]}, {"solvent": "s2", "lid": "open"}]
SIZE = "5 factors, 100 rows"


def _bench(codes):
    return np.tanh(np.sin(codes * [1.3, 2.1, 0.7, 0.1, 1.0]).sum(axis=1))


def _study(scale, **options):
    study = covert.design(FACTORS, 100 * scale, forbid=FORBID, **options)
    return study, [_bench(study.sheets[0])]


def _finding(scale):
    study, results = _study(scale)
    return study.analyze(results)


def _write(path, columns):
    write_table(path, list(columns), zip(*(c.tolist() for c in columns.values()), strict=True))


def _without(pattern, work):
    """For work that refuses to replace its own files."""
    return lambda: ([path.unlink() for path in Path().glob(pattern)], work())


@case("covert.define from candidates", "50,000 rows of 8 columns")
def define(scale):
    codes = np.random.default_rng(1).integers(0, 7, (8, 50_000 * scale))
    columns = {f"f{at}": np.array([*"abcdefg"])[column] for at, column in enumerate(codes)}
    return lambda: covert.define(candidates=columns)


@case("covert.read_factors, plan and assumptions", "300 factors")
def read_factors(scale):
    rows = ([f"f{at}", f"a; b; c{at}"] for at in range(300 * scale))
    write_table("factors.csv", ["name", "levels"], rows)

    def work():
        space = covert.define(covert.read_factors("factors.csv"))
        return covert.assumptions(covert.plan(space), space)

    return work


@case("covert.Landscape.read and space", "20,000 rows of 8 columns")
def landscape(scale):
    codes = np.random.default_rng(1).integers(0, 7, (9, 20_000 * scale))
    _write("table.csv", {f"f{at}": column for at, column in enumerate(codes)})
    return lambda: covert.Landscape.read("table.csv").space()


@case("covert.design, balanced and blind", SIZE)
def design(scale):
    return lambda: _study(scale, blind=True, wells=96)


@case("covert.design of mutants", "150 mutations, 100 rows")
def design_mutants(scale):
    names = [f"A{site}{acid}" for site in range(1, 51) for acid in "GVL"]
    return lambda: covert.design(names, 100 * scale, changes=(1, 4))


@case("covert.Study.extend", SIZE)
def extend(scale):
    study = _study(1)[0]
    return lambda: study.extend(100 * scale)


@case("covert.Study.analyze, a surface", SIZE)
def analyze(scale):
    study, results = _study(scale)
    return lambda: study.analyze(results)


@case("covert.fit", SIZE)
def fit(scale):
    study, (results,) = _study(scale)
    return lambda: covert.fit(study.tables[0], results)


@case("covert.Model.forecast", "100 measured rows, 3,000 new")
def forecast(scale):
    model = _finding(1).model
    rows = {
        name: np.resize(column, 3000 * scale) for name, column in _study(1)[0].tables[0].items()
    }
    return lambda: model.forecast(rows)


@case("covert.Finding.suggest", SIZE)
def suggest(scale):
    finding = _finding(scale)
    return lambda: finding.suggest(24)


@case("covert.suggest and write_suggestions", "100 measured rows, 40 new")
def suggest_many(scale):
    model = _finding(1).model
    return lambda: covert.write_suggestions(model, covert.suggest(model, 40 * scale), "next.csv")


@case("covert.write_findings: effects, best and measured rows", SIZE)
def write_findings(scale):
    finding = _finding(scale)
    return lambda: covert.write_findings([finding], "finding", report=False)


@case("chary covert fit --no-report", SIZE)
def fit_command(scale):
    study, (results,) = _study(scale)
    _write("table.csv", study.tables[0] | {"y": results})
    return command("covert fit table.csv --no-report")


@case("chary covert extend", SIZE)
def extend_command(scale):
    _study(1)[0].save("study.chary")
    return command(f"covert extend study.chary --budget {100 * scale}")


@case("chary covert suggest", SIZE)
def suggest_command(scale):
    _finding(scale).model.save("model.chary")
    return _without("suggested.csv", command("covert suggest model.chary"))
