import importlib.util

import numpy as np
from scipy import stats

from benchmarks.sweep.cases import Pair, case, command
from chary import inject
from chary.core.tables import write_table

JOBS = [f"job {number}" for number in range(23)]
DECLARED = {"job": JOBS, "age": inject.Range(18, 90)}
MIX = f"inject mix people.csv --column 'job={','.join(JOBS)}' --replace --epsilon 2 --out m.csv"


def _people(records):
    random = np.random.default_rng(1)
    return {
        "id": np.arange(records),
        "job": np.array(JOBS, object)[random.binomial(22, 0.3, records)],
        "age": random.integers(18, 91, records),
        "district": random.integers(0, 40, records),
        "weight": random.uniform(0.5, 3, records).round(3),
    }


def _write_people(records):
    table = _people(records)
    write_table("people.csv", list(table), zip(*(c.tolist() for c in table.values()), strict=True))


def _vectors(count, letters):
    return np.random.default_rng(1).dirichlet(np.ones(letters), count)


def _lines(records):
    random = np.random.default_rng(1)
    x = random.normal(size=(records, 4))
    slopes = np.where(random.random((records, 1)) < 0.65, [1, 2, 0, -1], [0, -1, 1, 1])
    return x, random.normal((x * slopes).sum(axis=1))


@case("inject.divergence", "100,000 letters")
def divergence(scale):
    p, q = _vectors(2, 100_000 * scale)
    return lambda: inject.divergence(p, q, 0.7)


@case("inject.effective_sample_size", "Poisson means near 10,000")
def effective_sample_size(scale):
    p, q = stats.poisson(10_000 * scale), stats.poisson(10_100 * scale)
    return lambda: inject.effective_sample_size(1000, p, q, 0.7, "mimic")


@case("inject.best_attack", "5 hypotheses on 200 letters")
def best_attack(scale):
    hypotheses = _vectors(5, 200 * scale)
    return lambda: inject.best_attack(hypotheses, 0.7)


@case("inject.le_cam, fano, epsilon_for, genuine_for", "1,000 calls each")
def closed_forms(scale):
    return lambda: [
        (
            inject.le_cam(1, 1e-6, n),
            inject.fano(1, 1e-6, n, 9),
            inject.epsilon_for(inject.genuine_for(1, n), n),
        )
        for n in range(2, 1000 * scale)
    ]


@case("inject.frequency_bound", "1,000 categories")
def frequency_bound(scale):
    [decoys] = _vectors(1, 1000 * scale)
    return lambda: inject.frequency_bound(10**6, 0.4, len(decoys), decoys)


@case("inject.family_bound", "10,000 records")
def family_bound(scale):
    return lambda: inject.family_bound(stats.gamma, (1, 9), 10_000 * scale, 0.4, stats.expon(0, 5))


@case("inject.mean_bound", "10,000 records")
def mean_bound(scale):
    return lambda: inject.mean_bound(10_000 * scale, 0.7, "mimic", within=(0, 9))


@case("inject.regression_bound", "8 features")
def regression_bound(scale):
    return lambda: inject.regression_bound(10_000, 0.7, stats.norm(0, 3), features=8 * scale)


@case("inject.error_curve", "1 setting")
def error_curve(scale):
    settings = [(500 * step, 0.6) for step in range(1, 1 + scale)]
    return lambda: inject.error_curve(inject.FrequencyProblem(6), settings)


@case("inject.plan", "1,000 categories")
def plan(scale):
    return lambda: inject.plan(1000 * scale, records=10**7, error=0.01)


@case("inject.Plan.alternatives", "1,000 categories")
def alternatives(scale):
    return inject.plan(1000 * scale, epsilon=2, error=0.01).alternatives


@case("inject.sizes", "50,000 rows")
def sizes(scale):
    table = _people(50_000 * scale)
    return lambda: inject.sizes(table, "job")


@case("inject.randomize", "100,000 codes")
def randomize(scale):
    codes = np.random.default_rng(1).binomial(22, 0.3, 100_000 * scale)

    def ours():
        return np.bincount(inject.randomize(codes, 23, 2.0))

    if not importlib.util.find_spec("pure_ldp"):
        return ours
    from benchmarks.inject import peer

    from_one = (codes + 1).tolist()
    return Pair(ours, lambda: peer.collect(from_one, 23, 2.0), "pure-ldp")


def _pages(records, pages=7000):
    return np.minimum(np.random.default_rng(1).zipf(1.3, records), pages) - 1


def _poll(records):
    table = _people(records)
    trait = np.random.default_rng(2).random(records) < table["age"] / 200
    return table | {"answer": inject.crosswise(0.2).randomize(trait)}


@case("inject.scheme", "7,000 named categories")
def scheme(scale):
    names = [f"page {number}" for number in range(7000 * scale)]
    return lambda: inject.scheme(names, epsilon=3)


@case("inject.Scheme.save, load, noise, error", "7,000 named categories")
def scheme_file(scale):
    chosen = inject.scheme([f"page {number}" for number in range(7000 * scale)], epsilon=3)

    def work():
        chosen.save("page.scheme")
        loaded = inject.Scheme.load("page.scheme")
        return loaded.noise(10**6), loaded.error(10**6)

    return work


@case("inject.Scheme.randomize, estimate, top", "200,000 values of 7,000")
def scheme_reports(scale):
    chosen, pages = inject.scheme(7000 * scale, epsilon=3), _pages(200_000 * scale, 7000 * scale)
    return lambda: chosen.estimate(chosen.randomize(pages)).top()


@case("inject.Scheme.randomize, estimate, a number", "200,000 values")
def scheme_numbers(scale):
    chosen, ages = inject.scheme(within=(18, 90), epsilon=3), _people(200_000 * scale)["age"]
    return lambda: chosen.estimate(chosen.randomize(ages))


@case("inject.questionnaire", "300 respondents, one at a time")
def questionnaire(scale):
    form, answers = inject.questionnaire(DECLARED, 2), {"job": JOBS[3], "age": 40}
    return lambda: form.estimate([form.randomize(answers) for _ in range(300 * scale)])


@case("inject.Design.randomize, estimate", "50,000 answers under each of the four designs")
def design(scale):
    traits = np.arange(50_000 * scale) % 5 == 0
    designs = [inject.warner(0.7), inject.forced_response(0.1, 0.2)]
    designs += [inject.unrelated_question(0.7, 0.25), inject.crosswise(0.2)]
    return lambda: [chosen.estimate(chosen.randomize(traits)) for chosen in designs]


@case("inject.estimate, logistic", "5,000 rows of 2 predictors, 20 terms")
def logistic(scale):
    table, chosen = _poll(5000 * scale), inject.crosswise(0.2)
    return lambda: inject.estimate(table, "answer", design=chosen, on=["age", "job"])


@case("inject.bound, scheme_bound", "300 categories")
def bound(scale):
    return lambda: inject.bound(inject.Sizes(300 * scale), records=20_000, epsilon=3)


@case("inject.mix, appending", "50,000 rows")
def append(scale):
    table = _people(50_000 * scale)
    return lambda: inject.mix(table, DECLARED, genuine=0.3)


@case("inject.mix", "50,000 rows")
def mix(scale):
    table = _people(50_000 * scale)
    return lambda: inject.mix(table, DECLARED, genuine=0.6, replace=True)


@case("inject.estimate", "50,000 weighted rows in 40 groups")
def estimate(scale):
    mixed = inject.mix(_people(50_000 * scale), DECLARED, genuine=0.6, replace=True)
    options = {"recipe": mixed.recipe, "by": "district", "weights": "weight"}
    return lambda: inject.estimate(mixed.columns, "job", **options)


@case("inject.Mixed.save, Recipe.beside", "30,000 rows")
def save_mixed(scale):
    mixed = inject.mix(_people(30_000 * scale), DECLARED, epsilon=2, replace=True)
    return lambda: (mixed.save("m.csv"), inject.Recipe.beside("m.csv"))


@case("inject.describe, plot, report", "23 categories in 4 groups")
def describe(scale):
    table = _people(50_000)
    table["district"] %= 4 * scale
    found = inject.estimate(table, "job", genuine=1, by="district")

    def work():
        described = inject.describe(found)
        described.plot("shares.png")
        described.report("shares.html")

    return work


@case("inject.estimate_frequencies", "10,000 categories")
def estimate_frequencies(scale):
    counts = np.random.default_rng(1).poisson(300, 10_000 * scale)
    return lambda: inject.estimate_frequencies(counts, 0.4)


@case("inject.estimate_mean", "50,000 values, blind")
def estimate_mean(scale):
    random = np.random.default_rng(1)
    values = random.normal(2.5 * (random.random(50_000 * scale) < 0.3))
    return lambda: inject.estimate_mean(values, 0.7, None, family="normal")


@case("inject.estimate_regression, informed", "100,000 rows of 4 features")
def informed_regression(scale):
    x, y = _lines(100_000 * scale)
    return lambda: inject.estimate_regression(x, y, 0.65, inject.DecoyLine([0, 0, -1, 1, 1]))


@case("inject.estimate_regression, DecoyRows", "100,000 rows of 4 features")
def regression_among_rows(scale):
    x, y = _lines(100_000 * scale)
    rows = np.column_stack([x, y])
    return lambda: inject.estimate_regression(x, y, 0.65, inject.DecoyRows.like(rows))


@case("inject.estimate_regression, blind", "20,000 rows of 4 features")
def blind_regression(scale):
    x, y = _lines(20_000 * scale)
    return lambda: inject.estimate_regression(x, y, 0.65, None, family="linear")


@case("chary inject bound", "2,000 records")
def bound_command(scale):
    return command(f"inject bound --records {2000 * scale} --genuine 0.4 --range 0..9")


@case("chary inject plan", "30,000 rows")
def plan_command(scale):
    _write_people(30_000 * scale)
    return command("inject plan people.csv --column job --epsilon 2")


@case("chary inject mix", "30,000 rows")
def mix_command(scale):
    _write_people(30_000 * scale)
    return command(MIX)


@case("chary inject estimate", "30,000 weighted rows in 40 groups")
def estimate_command(scale):
    _write_people(30_000 * scale)
    command(MIX)()
    return command("inject estimate m.csv --column job --by district --weights weight")


@case("chary inject estimate --scheme", "100,000 reports of 7,000")
def top_command(scale):
    chosen = inject.scheme(7000, epsilon=3)
    chosen.save("page.scheme")
    write_table("r.csv", ["page"], zip(chosen.randomize(_pages(100_000 * scale)).tolist()))
    return command("inject estimate r.csv --column page --scheme page.scheme --top 10")


@case("chary inject estimate --design", "5,000 rows")
def design_command(scale):
    table = _poll(5000 * scale)
    write_table("poll.csv", list(table), zip(*(c.tolist() for c in table.values()), strict=True))
    return command("inject estimate poll.csv --column answer --design 'crosswise(0.2)' --on age")
