import re
import time
from pathlib import Path

import numpy as np
import pytest

from chary import aggregate
from chary.aggregate.http.file_trainer import FileTrainer
from chary.core.errors import InputError
from tests.aggregate.network import WAIT, Network, background, stepper

FIVE = " ".join(f"u{site}.npz" for site in range(5))


@pytest.fixture
def updates(tmp_path):
    for site in range(5):
        arrays = {
            "file": np.full(3, site, np.float32),
            "bn.running_var": np.ones(2),
            "n": np.array(9),
        }
        aggregate.save_arrays(tmp_path / f"u{site}.npz", arrays)


def test_plan_says_what_small_groups_tolerate(chary):
    choices = chary("aggregate plan --json").json["choices"]
    assert {c["clients"] for c in choices} == {3, 5, 6, 10}
    assert min(c["clients"] for c in choices if c["colluders"] and c["dropouts"]) == 6
    assert "Dropouts are given up" in chary("aggregate plan 3").out
    assert "Colluders are given up" in (
        alone := chary("aggregate plan 4 --dropouts 1 --group-size 1").out
    )
    assert "can read that client's update" in alone
    assert "isolates fewer than 3 clients" in chary("aggregate plan 6").out
    assert "--group-size 1 avoids that" in chary("aggregate plan 5 --dropouts 1", code=2).err
    assert "if all its partners collude" in chary("aggregate plan 100").out
    assert (
        chary("aggregate plan 100 --coordinator curious --group-size 1 --json").json["neighbours"]
        == 16
    )


def test_plan_suggests_bounds_and_shows_a_file(chary, updates):
    made = chary("aggregate plan 5 --like u3.npz --bound n=50 --out plan.chary --json").json
    assert made["bounds"] == {"bn.running_var": 256, "file": 16, "n": 50}
    assert made["fingerprint"] in chary("aggregate plan --show plan.chary").out
    np.savez("deep.npz", *np.ones((20, 2)))
    assert "and 8 more" in chary("aggregate plan 5 --like deep.npz").out
    private = chary("aggregate plan 100 --epsilon 3 --clip-norm 1 --rounds 50").out
    assert "ε = 3" in private
    assert "99 neighbours" in private
    turns = chary("aggregate plan 1000 --cohort 100 --epsilon 3 --clip-norm 1 --rounds 50").out
    assert "in 5 of which a client takes part" in turns


def test_identities_are_private_and_rosters_merge_in_any_order(chary):
    for name in "abcd":
        chary("aggregate identity", name)
    assert Path("a.key").stat().st_mode & 0o777 == 0o600
    secret = Path("a.key").read_bytes()
    chary("aggregate roster a.pub b.pub c.pub --out three.chary")
    merged = chary("aggregate roster d.pub three.chary --json").json
    assert merged["fingerprint"] in chary("aggregate roster c.pub b.pub d.pub a.pub").out
    for line, complaint in [
        ("identity a", "already exists"),
        ("identity e --out e.pub", "public file"),
        ("roster a.key b.pub c.pub", "aggregate-identity"),
        ("roster a.pub b.pub", "3 to 100,000"),
        ("roster three.chary --out a.key", "already exists"),
        ("simulate --clients 3 --values 1 --out a.key", "already exists"),
    ]:
        assert complaint in chary(f"aggregate {line}", code=2).err
    assert Path("a.key").read_bytes() == secret


def test_simulate_writes_the_mean_or_the_sum(chary, updates):
    line = f"aggregate simulate {FIVE} --bound 8 --weights 1,1,1,5,1 --drop 4:shares --out out.npz"
    line += " --group-size 1"
    assert chary(f"{line} --json").json["included"] == [0, 1, 2, 3]
    assert (np.load("out.npz")["file"][0], np.load("out.npz")["n"]) == (2.25, 9)
    chary(f"{line} --sum --model u1.npz")
    assert np.load("out.npz")["file"][0] == 18
    assert "Only 3 of 5" in chary(f"{line} --drop 0", code=1).err
    chary("aggregate plan 3 --epsilon 2 --clip-norm 1 --rounds 1 --out plan.chary")
    assert "spent ε = 2" in chary("aggregate simulate --clients 3 --values 9 --plan plan.chary").out


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("plan --out p", "how many clients"),
        ("plan 5 --show p", "Leave out"),
        ("plan 5 --epsilon 1", "needs all of"),
        ("plan 5 --bound wide", "Write --bound"),
        ("plan 5 --like u0.npz --bound typo=1", "no tensor named 'typo'"),
        ("simulate", "either one file"),
        ("simulate --clients 3 --values 0", "1 to 250,000,000"),
        (f"simulate {FIVE}", "Give a --bound"),
        (f"simulate {FIVE} --bound 2", "Client 3: Tensor 'file'"),
        (f"simulate {FIVE} --bound 8 --drop x", "Write --drop"),
        (f"simulate {FIVE} missing.npz --bound 8", "Cannot read missing.npz"),
        (f"simulate {FIVE} --bound 8 --out ./u1.npz", "u1.npz is also an input"),
        ("plan 5 --like u0.npz --out u0.npz", "u0.npz is also an input"),
        ("plan 5 --delta 1e-9", "--delta is for differential privacy"),
        ("simulate --clients 3 --out mean.pt", "end its name in .safetensors or .npz"),
        ("roster --remove a", "Name that with --from"),
        ("budget a.key --ledger book --statistics", "need --epsilon"),
        ("plan 5 --column age", "Write --column"),
        ("plan 5 --column age=0:x", "Write --column"),
        ("plan 5 --column age=0:9 --bins many", "Write --bins"),
        ("serve --model u0.npz --out final.pt", "safetensors.torch.load_file"),
        ("serve --model u0.npz --sum", "needs --like"),
        ("join URL --identity 0.key --update u0.npz --out final.pt", "end its name in"),
        ("join URL --identity 0.key --table t.csv", "is for training"),
        ("serve --model u0.npz --out state --checkpoint state", "state is also an input"),
        ("join URL --identity a.key --update u0.npz --inbox u0.npz", "u0.npz is also an input"),
        ("serve", "either --model"),
        ("serve --model u0.npz --out u0.npz", "would be overwritten"),
        ("join URL --identity a.key", "either --train"),
        ("join URL --identity a.key --train train", "file or module"),
        ("join URL --identity a.key --train no_such_module:train", "Cannot load"),
        ("join URL --identity a.key --train json:train", "no function 'train'"),
    ],
)
def test_bad_input_is_a_message(chary, tmp_path, updates, line, complaint):
    Network(tmp_path, 3)
    assert complaint in chary(f"aggregate {line}", code=2).err


def test_join_from_files_or_a_function(chary, tmp_path):
    network = Network(tmp_path, 3)
    server = network.serve(rounds=1)

    def other_program():
        while not (tmp_path / "old-1.npz").exists():
            time.sleep(0.02)
        aggregate.save_arrays(tmp_path / "new-1.npz", {"w": np.full(3, 6.0), "steps": 0})

    background(other_program)
    for site in (1, 2):
        network.join(site, stepper(site, metrics=False))
    line = f"aggregate join {network.url} --identity 0.key --plan plan.chary --out final.npz --json"
    joined = chary(f"{line} --update new-{{round}}.npz --weight 5 --inbox old-{{round}}.npz")
    assert joined.json["rounds"] == [1]
    assert np.load("final.npz")["w"][0] == server.result(WAIT).model["w"][0] == np.float32(3.8)
    assert not np.load("old-1.npz")["w"].any()

    server = network.serve(rounds=1)
    Path("own.py").write_text("def train(model, number):\n    return model, 3, {'round': 1}\n")
    for site in (1, 2):
        network.join(site)
    chary(f"aggregate join {network.url} --identity 0.key --plan plan.chary --train own.py:train")
    assert server.result(WAIT).model["w"][0] == 1


def test_an_update_left_by_another_run_is_refused_but_a_rejoin_keeps_its_own(tmp_path):
    trainer = FileTrainer(f"{tmp_path}/new-{{round}}.npz", inbox=f"{tmp_path}/old-{{round}}.npz")
    aggregate.save_arrays(tmp_path / "old-2.npz", {"w": np.zeros(2)})
    aggregate.save_arrays(tmp_path / "new-2.npz", {"w": np.ones(2)})
    for _ in range(2):
        with pytest.raises(InputError, match=r"new-2\.npz .* trained from another model"):
            trainer({"w": np.full(2, 0.5)}, 2)
    assert trainer({"w": np.zeros(2)}, 2)[0]["w"].all()


def test_serve_averages_plain_values(chary, tmp_path, updates, monkeypatch):
    network, serve = Network(tmp_path, 3), aggregate.serve

    def join_all(url):
        network.url = url
        for site in range(3):
            network.join(site, FileTrainer(f"u{site}.npz"))

    monkeypatch.setattr(
        aggregate, "serve", lambda *a, **o: serve(*a, **o | {"on_listening": join_all})
    )
    line = "aggregate serve --like u4.npz --plan plan.chary --port 0 --silence 300"
    assert "Round 1: 3 clients" in chary(line).err
    assert (np.load("global.npz")["file"][0], np.load("global.npz")["n"]) == (1, 9)
    assert "1 finished rounds" in chary(line, code=2).err
    chary(f"{line} --sum --out total.safetensors")
    total = aggregate.load_arrays("total.safetensors")
    assert (total["file"][0], total["n"], total["n"].dtype) == (3, 27, np.int64)


def test_the_demo_matches_unprotected_averaging(chary):
    outcome = chary("demo aggregate --keep kept")
    secure, plain, alone = map(float, re.findall(r"([\d.]+)%", outcome.out))
    assert secure == pytest.approx(plain, abs=3)
    assert secure > alone + 20
    assert "Round 12: 3 clients" in outcome.err
    assert Path("kept/aggregate/training.py").exists()
