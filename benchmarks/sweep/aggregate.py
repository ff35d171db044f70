import queue
import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.aggregate import over_http
from benchmarks.sweep.cases import Pair, case, command
from chary import aggregate
from chary.core.tables import write_table


def layers(count, seed=0):
    rng = np.random.default_rng(seed)
    return {f"layer{i}": rng.standard_normal((40, 50), np.float32) for i in range(count)}


@case("aggregate.simulate", "8 clients, 70,000 values")
def long_updates(scale):
    from benchmarks.aggregate.flower_peer import secagg_plus

    updates = list(np.random.default_rng(0).standard_normal((8, 70_000 * scale), np.float32))
    return Pair(
        lambda: aggregate.simulate(updates, 8, dropouts={0: "upload"}),
        lambda: secagg_plus(updates, 500, 1, 7, 5),
        "Flower SecAgg+",
    )


@case("aggregate.simulate, many clients", "15 clients, 2,000 values")
def many_clients(scale):
    return lambda: aggregate.simulate([layers(1)] * 15 * scale, 8, range(15 * scale))


@case("aggregate.simulate, many tensors", "6 clients, 60 tensors")
def many_tensors(scale):
    model, update = layers(60 * scale), layers(60 * scale, seed=1)
    return lambda: aggregate.simulate([update] * 6, aggregate.suggest_bounds(model), model=model)


@case("aggregate.simulate, with privacy", "6 clients, 50,000 values")
def private(scale):
    updates = [layers(25 * scale)] * 6
    return lambda: aggregate.simulate(updates, privacy=aggregate.Privacy(3, 1.0))


@case("aggregate.simulate, in cohorts", "300 clients, 30 a round")
def cohorts(scale):
    privacy = aggregate.Privacy(3, 1.0, rounds=50)
    return lambda: aggregate.simulate(
        [layers(1)] * 300 * scale, privacy=privacy, cohort=30, round=7
    )


@case("aggregate.simulate without masks, and LazyUpdates", "70 clients, 9,000 values")
def unmasked(scale):
    updates = aggregate.LazyUpdates(70 * scale, lambda client: np.full(9_000, client / 1e3))
    return lambda: aggregate.simulate(updates, 1, masks=False)


@case("aggregate.random_updates", "7 clients, 300,000 values")
def stand_ins(scale):
    return lambda: list(aggregate.random_updates(7, 300_000 * scale))


@case("aggregate.Client, Coordinator, Contribution and disk_shelf", "9 clients, 130,000 values")
def own_transport(scale):
    identities = [aggregate.Identity.generate(name) for name in "abcdefghi"]
    roster, plan = aggregate.Roster.of(each.public for each in identities), aggregate.plan(9)
    clients = [aggregate.Client(identity, roster, plan) for identity in identities]
    model, update = layers(65 * scale), layers(65 * scale, seed=1)

    def work():
        task = aggregate.Task(model)
        inputs = [aggregate.Contribution(plan, task, update) for _ in clients]
        with aggregate.disk_shelf() as shelf:
            hub = aggregate.Coordinator(roster, plan, task, shelf=shelf)
            while stage := hub.stage:
                for i in sorted(hub.awaited):
                    hub.receive(i, clients[i].answer(stage, hub.request(i), inputs[i]))
                hub.advance()
        return hub.result.mean

    return work


@case("aggregate.flower", "6 nodes in one process, 170,000 values")
def on_flower(scale):
    from benchmarks.aggregate.flower_nodes import secure_round

    over_http.prepare(6, 170_000 * scale)
    return lambda: secure_round(6, aggregate.load_arrays("model.npz"))


def patients(rows, seed):
    rng = np.random.default_rng(seed)
    return {
        "age": rng.uniform(0, 100, rows).round(1),
        "stage": rng.choice(["I", "II", "III"], rows),
    }


@case("aggregate.summarize", "7 sites, 30,000 rows each")
def summarize(scale):
    tables = [patients(30_000 * scale, site) for site in range(7)]
    columns = {"age": (0, 120), "stage": ["I", "II", "III"]}
    return lambda: aggregate.summarize(tables, columns, by="stage")


@case("aggregate.summarize with many figures, and Summary.save", "3 sites, 900 bins by 3")
def figures(scale):
    tables = [patients(4_000, site) for site in range(3)]
    columns = {"age": (0, 120), "stage": ["I", "II", "III"]}
    return lambda: aggregate.summarize(tables, columns, by="stage", bins=900 * scale).save("s.csv")


@case("aggregate.suggest_bounds, upload_bytes and model_format", "350 tensors")
def sizing(scale):
    model = layers(350 * scale)

    def work():
        aggregate.model_format("model.npz", model)
        plan = aggregate.plan(7, bound=aggregate.suggest_bounds(model))
        return aggregate.upload_bytes(plan, model)

    return work


@case("aggregate.FileTrainer", "npz, 500,000 values")
def file_trainer(scale):
    model = layers(250 * scale)
    aggregate.save_arrays("new.npz", model)
    return lambda: aggregate.FileTrainer("new.npz", inbox="global.npz")(model, 1)


@case("aggregate.save_arrays and load_arrays", "safetensors, 900,000 values")
def model_files(scale):
    model = layers(450 * scale)

    def work():
        aggregate.save_arrays("model.safetensors", model)
        return aggregate.load_arrays("model.safetensors")

    return work


@case("aggregate.Roster.revised and exposed", "300 members, 20 changes")
def revisions(scale):
    members = [aggregate.Identity.generate(f"{i}").public for i in range(300 * scale + 20)]

    def work():
        roster = aggregate.Roster.of(members[20:])
        for member in members[:20]:
            roster = roster.revised([member])
        return roster.exposed()

    return work


@case("aggregate.plan", "700 clients")
def planning(scale):
    return lambda: aggregate.plan(700 * scale)


@case("aggregate.trade_offs", "6 clients")
def trade_offs(scale):
    return lambda: aggregate.trade_offs(6 * scale)


@case("aggregate.cohort", "900 members, 45 a round, 100 rounds")
def schedule(scale):
    members = (aggregate.Member(f"{i}", secrets.token_bytes(32)) for i in range(900 * scale))
    roster, plan = aggregate.Roster.of(members), aggregate.plan(900 * scale, cohort=45)
    return lambda: [aggregate.cohort(roster, plan, number) for number in range(1, 101)]


@case("aggregate.create_identity, rotate_identity and Roster.merge", "13 sites")
def identities(scale):
    def work():
        keys = [aggregate.create_identity(f"site-{site}").secret for site in range(13 * scale)]
        return aggregate.Roster.merge(aggregate.rotate_identity(key).public for key in keys)

    return work


@case("aggregate.Ledger and FileLedger", "17 changes of the budget")
def ledgers(scale):
    def work():
        for ledger in (aggregate.Ledger(), aggregate.FileLedger("site.ledger")):
            for epsilon in range(1, 17 * scale + 1):
                ledger.allow(epsilon)
                ledger.read()

    return work


@case("aggregate.split_shamir and combine", "100 kB, 4 of 7")
def shamir(scale):
    secret = secrets.token_bytes(100_000 * scale)
    return lambda: aggregate.combine(aggregate.split_shamir(secret, 7, 4))


@case("aggregate.split_xor and combine", "100 kB, 7 holders")
def xor(scale):
    secret = secrets.token_bytes(100_000 * scale)
    return lambda: aggregate.combine(aggregate.split_xor(secret, 7))


@case("aggregate.serve and join", "4 clients, 300,000 values, 2 rounds")
def network(scale):
    over_http.prepare(4, 300_000 * scale)
    parties = aggregate.Roster.load("roster.chary"), aggregate.Plan.load("plan.chary")

    def work():
        model, urls = aggregate.load_arrays("model.npz"), queue.Queue()
        with ThreadPoolExecutor(5) as pool:
            hub = pool.submit(
                aggregate.serve, model, *parties, rounds=2, port=0, on_listening=urls.put
            )
            url = urls.get()
            for site in range(4):
                pool.submit(aggregate.join, url, f"{site}.key", *parties, lambda m, _: (m, 1, {}))
            return hub.result()

    return work


@case("chary aggregate serve and join", "3 processes, 300,000 values, 2 rounds")
def network_commands(scale):
    over_http.prepare(3, 300_000 * scale)

    def work():
        Path("global.npz.checkpoint").unlink(missing_ok=True)
        over_http.run(3, 2)

    return work


@case("chary aggregate plan", "50 tensors")
def plan_command(scale):
    aggregate.save_arrays("model.npz", layers(50 * scale))
    return command("aggregate plan 12 --like model.npz --out plan.chary")


@case("chary aggregate identity", "2 identities")
def identity_command(scale):
    return lambda: [
        command(f"aggregate identity {secrets.token_hex(8)}")() for _ in range(2 * scale)
    ]


@case("chary aggregate roster", "50 identities")
def roster_command(scale):
    names = [f"site-{site}" for site in range(50 * scale)]
    for name in names:
        aggregate.Identity.generate(name).public.save(name)
    return command(f"aggregate roster {' '.join(names)} --out roster.chary")


@case("chary aggregate simulate", "6 files, 200,000 values")
def simulate_command(scale):
    files = [f"update-{site}.npz" for site in range(6)]
    for site, name in enumerate(files):
        aggregate.save_arrays(name, layers(100 * scale, site))
    return command(f"aggregate simulate {' '.join(files)} --bound 8 --out mean.npz")


@case("chary aggregate summarize", "4 files, 7,000 rows each")
def summarize_command(scale):
    files = [f"site-{site}.csv" for site in range(4)]
    for site, name in enumerate(files):
        table = patients(7_000 * scale, site)
        write_table(
            name, list(table), zip(*(each.tolist() for each in table.values()), strict=True)
        )
    return command(
        f"aggregate summarize {' '.join(files)} --column age=0:120 --column stage=I,II,III"
    )


@case("chary aggregate rotate and budget", "1 of each")
def key_commands(scale):
    aggregate.create_identity("north")
    lines = ["aggregate rotate north.key", "aggregate budget north.key --epsilon 3"] * scale
    return lambda: [command(line)() for line in lines]
