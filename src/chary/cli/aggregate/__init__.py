"""The `chary aggregate` commands."""

import typer

from chary.cli.aggregate import network, setup, simulation
from chary.cli.common import example

app = typer.Typer()

app.command(
    epilog=example(
        "chary aggregate plan",
        "chary aggregate plan 5 --like model.npz --max-weight 50000 --out plan.chary",
    )
)(setup.plan)
app.command(epilog=example("chary aggregate identity north"))(setup.identity)
app.command(epilog=example("chary aggregate roster *.pub --out roster.chary"))(setup.roster)
app.command(
    epilog=example("chary aggregate serve --model model.npz --plan plan.chary --rounds 20")
)(network.serve)
app.command(
    epilog=example(
        "chary aggregate join https://hub.example:8470 --identity north.key \\",
        "    --plan plan.chary --train training.py:train --ca ca.pem",
    )
)(network.join)
app.command(
    epilog=example(
        "chary aggregate simulate site-*.npz --bound 8 --drop 3:upload --out mean.npz",
        "chary aggregate simulate --clients 100 --values 100000",
    )
)(simulation.simulate)
