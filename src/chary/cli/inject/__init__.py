"""`chary inject`: parsing and printing only."""

import typer

from chary.cli.common import example
from chary.cli.inject.bound import bound
from chary.cli.inject.estimate import estimate
from chary.cli.inject.mix import mix
from chary.cli.inject.plan import plan

app = typer.Typer()
app.command(
    epilog=example(
        "chary inject bound --records 5000 --genuine 0.3 --plot bound.png",
        "chary inject bound --records 5000 --genuine 0.7 --range 0..10 --attack mimic",
        "chary inject bound --records 50000 --epsilon 1 --categories 1000",
        "chary inject bound mixed.csv --column smoker",
    )
)(bound)
app.command(
    epilog=example(
        "chary inject plan --categories 4 --epsilon 1 --error 0.02",
        "chary inject plan survey.csv --column smoker=yes,no --error 0.03",
    )
)(plan)
app.command(
    epilog=example(
        "chary inject mix survey.csv --column smoker=yes,no --replace --epsilon 1 --out mixed.csv",
        "chary inject mix survey.csv --column age=18..99 --genuine 0.5 --out mixed.csv",
    )
)(mix)
app.command(
    epilog=example(
        "chary inject estimate mixed.csv --column smoker --by region --weights weight",
        "chary inject estimate poll.csv --column cheated --design 'warner(0.7)' --on age --on sex",
        "chary inject estimate reports.csv --column page --scheme page.scheme --top 10",
        "chary inject estimate reviews.csv --column stars=1,2,3,4,5 --genuine 0.9 --decoys unknown",
        "chary inject estimate sensors.csv --column heat --on load --genuine 0.7 --family linear",
    )
)(estimate)
