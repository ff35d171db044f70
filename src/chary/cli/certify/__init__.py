"""`chary certify`: the owner's commands, then the client's."""

from collections.abc import Callable

import typer

from chary.cli.certify import client, owner, server, training
from chary.cli.common import example

app = typer.Typer()

_COMMANDS: list[tuple[Callable[..., None], list[str]]] = [
    (
        training.train,
        [
            'train loans.csv --label repaid --sigma "age 5, hours 3" --leave-out sex --group sex',
            "train images.npz --teacher relu.onnx --sigma 0.25 --out student.onnx",
        ],
    ),
    (
        owner.compile,
        [
            'compile lender.onnx --calibration loans.csv --label repaid --sigma "age 5"',
            "compile model.onnx --calibration images.npz --sigma 0.5 --samples 128",
        ],
    ),
    (owner.rehearse, ["rehearse model.service test.npz --plot curve.png"]),
    (client.keygen, ["keygen model.card --key my.key --out my.keys"]),
    (client.encrypt, ["encrypt seven.png --key my.key --out seven.request"]),
    (server.evaluate, ["evaluate model.service seven.request --keys my.keys --out seven.reply"]),
    (client.decrypt, ["decrypt seven.reply --key my.key"]),
    (server.serve, ["serve model.service --port 8470"]),
    (client.ask, ["ask http://127.0.0.1:8470 applicants.csv --out decisions.csv"]),
]
for _command, _examples in _COMMANDS:
    app.command(epilog=example(*(f"chary certify {line}" for line in _examples)))(_command)
