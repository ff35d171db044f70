"""The `chary aggregate` commands."""

import typer

from chary.cli.aggregate import members, network, planning, simulation
from chary.cli.common import example

app = typer.Typer()

app.command(
    epilog=example(
        "chary aggregate plan",
        "chary aggregate plan 6 --like model.safetensors --max-weight 50000 --out plan.chary",
        "chary aggregate plan 6 --column age=0:120 --column stage=I,II,III --out plan.chary",
    )
)(planning.plan)
app.command(epilog=example("chary aggregate identity north"))(members.identity)
app.command(epilog=example("chary aggregate rotate north.key"))(members.rotate)
app.command(
    epilog=example(
        "chary aggregate roster *.pub --out roster.chary",
        "chary aggregate roster lake.pub --from roster.chary --remove west --out roster-2.chary",
    )
)(members.roster)
app.command(
    epilog=example(
        "chary aggregate budget north.key", "chary aggregate budget north.key --epsilon 5"
    )
)(members.budget)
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
app.command(
    epilog=example(
        "chary aggregate summarize site-*.csv --column age=0:120 --column stage=I,II,III --by stage"
    )
)(simulation.summarize)
