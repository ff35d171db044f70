"""What a released table hides, and how it stays tied to its recipe."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from chary import InputError, UnsafeParameters, inject

pytestmark = pytest.mark.usefixtures("repeatable")
JOBS = [f"job {number}" for number in range(40)]
DECLARED = {"job": JOBS, "age": inject.Range(18, 99), "smokes": ["yes", "no"]}
VECTORS = Path(__file__).parent.parent / "vectors" / "inject-recipe"


def people(records=6000):
    random = np.random.default_rng(0)
    job = np.where(random.random(records) < 0.4, 3, random.integers(0, 12, records))
    age = (25 + 2 * job + random.uniform(0, 10, records)).round()
    smokes = np.where(random.random(records) < 0.2, "yes", "no")
    town = random.choice(["Oslo", "Bergen"], records)
    return pd.DataFrame({"job": np.array(JOBS)[job], "age": age, "smokes": smokes, "town": town})


def test_a_kill_between_the_two_files_leaves_no_pair_that_misleads(tmp_path, monkeypatch):
    path, table = tmp_path / "m.csv", {"a": [1] * 200 + [0] * 800}
    inject.mix(table, {"a": 2}, genuine=0.9, replace=True).save(path)
    Path(f"{path}.recipe").write_bytes((VECTORS / "valid.chary").read_bytes())
    rename = Path.replace

    def killed_at_the_second(source, target):
        monkeypatch.setattr(Path, "replace", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", killed_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        inject.mix(table, {"a": 2}, genuine=0.2, replace=True).save(path)
    with pytest.raises(InputError, match="not the table"):
        inject.estimate(pd.read_csv(path), "a", recipe=inject.Recipe.beside(path))


@pytest.mark.parametrize("options", ["--epsilon 2", "--epsilon 2 --one-each", "--genuine 0.5"])
def test_a_recipe_survives_a_spreadsheet_and_refuses_other_rows(chary, options):
    people(900).to_csv("p.csv", index=False)
    columns = f"--column 'job={','.join(JOBS)}' --column age=18..99 --column smokes=yes,no"
    chary(f"inject mix p.csv {columns} --replace {options} --out m.csv")
    before = chary("inject estimate m.csv --column age --json").json["value"]
    saved = pd.read_csv("m.csv").sort_values(["town", "age"]).iloc[:, ::-1]
    saved["smokes"], saved["age"] = (
        saved.smokes.str.upper(),
        saved.age * 1.0 if "genuine" in options else saved.age,
    )
    saved.to_excel("saved.xlsx", index=False)
    saved.to_csv("saved.csv", index=False, sep=";", decimal=",", float_format="%.2f")
    for name in ("saved.xlsx", "saved.csv"):
        line = f"inject estimate {name} --recipe m.csv.recipe --column age --json"
        assert chary(line).json["value"] == pytest.approx(before)
    saved[saved.town == "Oslo"].to_csv("saved.csv", index=False)
    assert "--subset" in chary(line, code=2).err
    assert chary(line, "--subset").json["rows"] < 500
    saved[["town"]].to_csv("saved.csv", index=False)
    assert "not its own" in chary(line.replace("age", "town"), code=2).err


def test_a_recipe_of_the_first_release_opens_whole():
    recipe = inject.Recipe.load(VECTORS / "valid-replaced.chary")
    smokes, age = recipe.columns
    assert (smokes.name, smokes.domain.names, smokes.genuine) == ("smokes", ("yes", "no"), 0.5)
    assert (age.domain, recipe.replaced, recipe.uniform) == (inject.Range(18, 99, 1), True, True)
    found = inject.estimate({"smokes": ["yes"] * 35 + ["no"] * 65}, "smokes", recipe=recipe)
    assert found.overall.estimate.value == pytest.approx([0.2, 0.8])


def test_one_column_each_beats_splitting_epsilon():
    table = people()
    one, split = (
        inject.mix(table, DECLARED, epsilon=1, replace=True, one_each=each)
        for each in (True, False)
    )
    assert one.epsilon == pytest.approx(1) == split.epsilon
    assert (pd.DataFrame(one.columns)[list(DECLARED)].notna().sum(axis=1) == 1).all()
    for name, truth in (("smokes", 0.2), ("age", table.age.mean())):
        ours, theirs = (
            inject.estimate(each.columns, name, recipe=each.recipe, by="town", confidence=0.999)
            for each in (one, split)
        )
        ours, theirs = ours.overall.estimate, theirs.overall.estimate
        assert (
            ours.low[0] < truth < ours.high[0] < ours.low[0] + 0.7 * (theirs.high - theirs.low)[0]
        )
    with pytest.raises(InputError, match="every row reports on both"):
        inject.estimate(one.columns, "smokes", recipe=one.recipe, by="job")


def test_mixed_columns_can_be_related_unless_one_each_is_asked_for(chary):
    people().to_csv("p.csv", index=False)
    columns = f"--column 'job={','.join(JOBS)}' --column smokes=yes,no --drop age"
    line = f"inject mix p.csv {columns} --replace --epsilon 4 --out m.csv"
    assert "--one-each is more accurate" in chary(line).out
    found = chary("inject estimate m.csv --column smokes --by job --json").json
    assert found["groups"]["job 3"]["value"] == pytest.approx([0.2, 0.8], abs=0.1)
    assert "--lookalike" in chary(line, "--one-each", "--lookalike", code=2).err


def test_categories_that_a_spreadsheet_rewrites(chary):
    for cells, saved, code in [(["0.5", "1.5"], "0,5", 0), (["1-2", "3-5"], "02-Jan", 2)]:
        table = {"size": cells * 100, "town": ["Oslo"] * 200}
        inject.mix(table, {"size": cells}, epsilon=1, replace=True).save("m.csv")
        rows = pd.read_csv("m.csv", dtype=str).replace({cells[0]: saved, "1.5": "1,5"})
        rows.to_csv("m.csv", sep=";", index=False)
        said = chary("inject estimate m.csv --column size", code=code)
        assert "as it was released" in said.err if code else "0.5" in said.out
        assert "declare" not in said.err


def test_a_lookalike_holds_only_possible_answers():
    mixed = inject.mix(people(), DECLARED, epsilon=3, replace=True, lookalike=True)
    assert set(mixed.columns["job"]) == set(JOBS) and set(mixed.columns["age"]) == set(
        range(18, 100)
    )
    assert mixed.epsilon == pytest.approx(3) and "piecewise" in mixed.notes[1]


def test_what_reports_can_and_cannot_answer():
    table = people(20_000).assign(score=lambda rows: rows.age.astype(int) - 25)
    declared = {"score": 40, "age": DECLARED["age"]}
    mixed = inject.mix(table, declared, epsilon=4, replace=True, drop=["job"])

    def ask(column, **options):
        return inject.estimate(mixed.columns, column, recipe=mixed.recipe, **options)

    assert ask("score", mean=True).overall.estimate.value == pytest.approx(
        [table.score.mean()], abs=2
    )
    assert ask("age", epsilon=2).mechanism.name == "piecewise mechanism"
    for options, words in [
        ({"on": "score"}, "cannot be a feature"),
        ({"decoys": None}, "decoys are known"),
        ({"epsilon": 1}, "Leave the share out"),
    ]:
        with pytest.raises(InputError, match=words):
            ask("age", **options)
    with pytest.raises(InputError, match="not its single values"):
        ask("score", by="age")
    with pytest.raises(InputError, match="for shares"):
        ask("age").top()


@pytest.mark.parametrize("epsilon", [1, 6])
def test_reports_from_devices_through_the_commands(chary, epsilon):
    table, scheme = people(), inject.scheme(JOBS + list(range(30)), epsilon=epsilon)
    scheme.save("job.scheme")
    table.assign(job=scheme.randomize(table.job)).to_csv("r.csv", index=False)
    line = "inject estimate r.csv --column job --scheme job.scheme"
    assert chary(line, "--json").json["top"][0]["category"] == "job 3"
    out = chary(f"{line} --top 1 --by town --plot top.png").out
    assert out.count("job 3") == 3 and scheme.name in out and "job 4" not in out


def test_commands_name_the_scheme(chary):
    people().to_csv("p.csv", index=False)
    Path("jobs.txt").write_text("\n".join(JOBS + [f"rare {number}" for number in range(500)]))
    mix = "inject mix p.csv --column job=@jobs.txt --replace --epsilon 1 --drop age"
    for line in (
        "inject plan p.csv --column job=@jobs.txt --epsilon 1 --plot plan.svg",
        f"{mix} --out m.csv",
        "inject estimate m.csv --column job",
        "inject bound m.csv --column job",
    ):
        assert "hyperplane response" in chary(line).out
    assert pd.read_csv("m.csv").job.str.fullmatch(r"r\d+").all()
    assert "hyperplane response would add" in chary(f"{mix} --lookalike --out l.csv").out
    assert "None of the 540" in chary("inject estimate l.csv --column job --report r.html").out


def test_appending_measures_what_it_hides_and_refuses_to_hide_nothing():
    table = people()
    assert inject.mix(table, {"town": ["Oslo", "Bergen"]}, genuine=0.5).exposure < 0.53
    smokes = inject.mix(table, {"smokes": ["yes", "no"]}, genuine=0.5)
    assert smokes.exposure == pytest.approx(0.8 / 1.3, abs=0.02)
    with pytest.raises(UnsafeParameters, match="next to nothing"):
        inject.mix(table, DECLARED, genuine=0.5)
    assert inject.mix(table, DECLARED, genuine=0.5, allow_exposed=True).exposure > 0.94


def test_a_mirror_image_of_half_the_rows_is_not_taken_for_exposed():
    table = {"vote": np.arange(2000) < 1960}
    for _ in range(10):
        assert inject.mix(table, {"vote": 2}, genuine=0.5, decoys="mimic").exposure < 0.8
    with pytest.raises(UnsafeParameters, match="next to nothing"):
        inject.mix(table, {"vote": 2}, genuine=0.7, decoys="mimic")


def test_columns_that_are_even_alone_but_tied_together_are_exposed():
    first = np.arange(3000) % 30
    with pytest.raises(UnsafeParameters, match="next to nothing"):
        inject.mix({"a": first, "b": 7 * first % 30}, {"a": 30, "b": 30}, genuine=0.5)


@pytest.mark.parametrize(("real", "planted"), [(20, 20), (20, 2), (20, 180), (5, 5), (60, 15)])
@pytest.mark.parametrize("decoys", [0.5, 0.2, 0.02])
def test_appended_shares_are_covered_by_exact_enumeration(real, planted, decoys):
    rows, shares = real + planted, np.linspace(0, 1, 101)
    found = [
        inject.estimate_frequencies(
            [k, rows - k], real / rows, [decoys, 1 - decoys], fixed_count=True
        )
        for k in range(rows + 1)
    ]
    low, high = np.array([(each.low[0], each.high[0]) for each in found]).T
    of_decoys = stats.binom.pmf(range(planted + 1), planted, decoys)
    for share in shares:
        chances = np.convolve(stats.binom.pmf(range(real + 1), real, share), of_decoys)
        assert chances[(low <= share + 1e-12) & (share <= high + 1e-12)].sum() >= 0.95


@pytest.mark.parametrize(("highest", "named"), [(225, "none"), (270, "'0'")])
def test_a_table_of_noisy_shares_says_which_high_ones_are_no_luck(highest, named):
    table = {"page": np.repeat(np.arange(20), [highest] + [185] * 19)}
    found = inject.estimate(table, "page", genuine=0.04, declared={"page": 20})
    assert found.overall.estimate.low[0] > 1 / 20  # its own interval would mislead
    described = inject.describe(found)
    assert len(described.rows) == 20
    assert f"above the average share: {named}." in described.summary[1]


def test_codes_keep_their_leading_zeros_under_decimal_commas(chary):
    rows = (f"0{1000 + 7 * n % 60};{n % 7},5;{'ab'[n * n % 11 % 2]}" for n in range(60))
    Path("d.csv").write_text("\n".join(["zip;weight;secret", *rows]))
    chary("inject mix d.csv --column secret=a,b --replace --epsilon 1 --decimal , --out m.csv")
    released = pd.read_csv("m.csv", dtype=str)
    assert sorted(released.zip) == [f"0{1000 + n}" for n in range(60)]
    assert released.weight.min() == "0.5"
