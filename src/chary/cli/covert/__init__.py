"""`chary covert`."""

import typer

from chary.cli.common import example
from chary.cli.covert import analyze, design, simulate

app = typer.Typer()
app.command(epilog=example("chary covert plan --factors 1000 --labs 2 --max-degree 5"))(design.plan)
app.command(
    epilog=example(
        "chary covert design --factors factors.csv --forbid ligand=XPhos,base=KOH --budget 96",
        "chary covert design --factors A12G,A12V,L45M,T77S --changes 1 3 --blind --wells 96",
        "chary covert design --candidates configurations.csv --responses seconds --budget 200",
        "chary covert design --factors 100 --labs 2 --budget 1000",
    )
)(design.design)
app.command(epilog=example("chary covert sheets study.chary --sheets again --format xlsx"))(
    design.sheets
)
app.command(epilog=example("chary covert analyze study.chary lab-1.csv lab-2.csv"))(analyze.analyze)
app.command(epilog=example("chary covert extend study.chary --budget 96"))(design.extend)
app.command(epilog=example("chary covert suggest study-finding/model.chary --count 24"))(
    analyze.suggest
)
app.command(epilog=example("chary covert fit screen.csv --response yield"))(analyze.fit)
app.command(epilog=example("chary covert predict model.chary rows.csv --out predicted.csv"))(
    analyze.predict
)
app.command(
    epilog=example(
        "chary covert simulate --factors 100 --labs 2 --max-degree 4 --max-terms 20 --noise 0.5",
        "chary covert simulate --table measurements.csv --budget 200",
        "chary covert simulate --function bench.py:run --factors 12 --reference 80 --cheat flip",
    )
)(simulate.simulate)
