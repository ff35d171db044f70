import csv

import numpy as np

from chary import covert
from chary.core.randomness import Coins
from chary.covert.simulation.rehearsal import rehearse
from chary.covert.studies.designing import draw_study

FACTORS = 64
SMALL = {"max_degree": 2, "max_terms": 3}
REACTION = {
    "ligand": ["XPhos", "SPhos", "RuPhos", "BrettPhos", "PPh3"],
    "base": ["KOH", "CsF", "K3PO4"],
    "solvent": ["DMF", "THF", "water"],
    "heat": covert.Range(60, 120, step=10),
}
FORBID = [{"ligand": "XPhos", "base": "KOH"}, {"solvent": "THF", "heat": covert.Range(80, 120)}]
MUTATIONS = [f"A{site}{acid}" for site in range(1, 13) for acid in "GVP"[: 1 + site % 3]]
TERMS = {(): 2.0, (3,): 1.0, (5, 40): -0.8, (7, 63): 0.6}


def design(factors=FACTORS, budget=400, seed=0, **options):
    return draw_study(Coins._seeded(seed), factors, budget, **options)


def reaction(rows, noise=0.0, seed=0):
    """A yield from 0 to 100, which peaks at RuPhos, CsF, DMF and 100 degrees."""
    ligand, base, solvent = (np.asarray(rows[name]) for name in ("ligand", "base", "solvent"))
    hidden = 2.0 * (ligand == "RuPhos") - 3 * (ligand == "PPh3") + (base == "CsF")
    hidden += (solvent == "DMF") * (0.5 + (base == "CsF")) - (
        (np.asarray(rows["heat"]) - 100) / 30
    ) ** 2
    return 100 / (1 + np.exp(1 - hidden)) + np.random.default_rng(seed).normal(0, noise, len(base))


def can_react(rows):
    ligand, base, solvent, heat = (np.asarray(rows[name]) for name in REACTION)
    return not (((ligand == "XPhos") & (base == "KOH")) | ((solvent == "THF") & (heat >= 80))).any()


def reactions(budget=60, **options):
    return design(covert.define(REACTION, forbid=FORBID), budget, **options)


def oracle(noise=0.0, flip_rate=None, seed=0, terms=None, factors=FACTORS):
    if terms is None:
        terms = TERMS if flip_rate is None else {k: v for k, v in TERMS.items() if k}
    generator = np.random.default_rng(seed)
    return covert.Planted(covert.Factors.of(factors), terms, noise, flip_rate, generator)


def run(response, cheat=None, seed=0, **options):
    study = design(seed=seed, **{"labs": 2, **SMALL, **options})
    return rehearse(study, response, cheat, Coins._seeded(seed + 10**6))


def random_rows(count, factors=FACTORS, seed=0):
    return np.random.default_rng(seed).integers(0, 2, (count, factors), np.uint8)


def sent(study, rows):
    """The places of those `rows` that are on a sheet."""
    sheets = {row.tobytes() for sheet in study.sheets for row in sheet}
    return {index for index, row in enumerate(rows) if row.tobytes() in sheets}


def xor_majority(rows):
    return (1 - 2.0 * (rows[:, :5].sum(1) % 2)) * np.where(rows[:, 5:8].sum(1) >= 2, -1, 1)


def read(path):
    with open(path, encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        return list(csv.reader(file))


def write(path, rows, delimiter=","):
    with open(path, "w", encoding="utf-8", newline="") as file:  # noqa: PTH123
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def fill(path, *columns):
    """Put results into a sheet's last columns, and return its cells."""
    header, *rows = read(path)
    for row, *values in zip(rows, *columns, strict=True):
        row[-len(values) :] = map(str, values)
    write(path, [header, *rows])
    return [header, *rows]
