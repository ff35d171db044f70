"""The `chary monitor` commands."""

import typer

from chary.cli.common import example
from chary.cli.monitor import auditing, calibration, clients

app = typer.Typer()

app.command(epilog=example("chary monitor calibrate honest.jsonl --out api.monitor"))(
    calibration.calibrate
)
app.command(epilog=example("chary monitor scan api.monitor today.jsonl"))(clients.scan)
app.command(
    epilog=example("chary monitor status api.monitor", "chary monitor status api.monitor bob")
)(clients.status)
app.command(epilog=example("chary monitor accept api.monitor bob"))(clients.accept)
app.command(epilog=example("chary monitor reset api.monitor bob"))(clients.reset)
app.command(epilog=example("chary monitor audit model.onnx honest.csv --report audit.html"))(
    auditing.audit
)
