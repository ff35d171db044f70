"""Six sites train a digit classifier together, as seven processes on this machine."""

import inspect
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

from chary import aggregate
from chary.cli.demo import aggregate_training as training
from chary.cli.demo.stage import Demo

SITES = ("north", "south", "east", "west", "central", "lake")
ROUNDS = 12
FIRST_MODEL = {"weights": np.zeros((64, 10))}


def run(demo: Demo) -> None:
    demo.say(
        "Six sites each hold handwritten digits, but not all ten kinds. They want one "
        "classifier, and nobody may see another's update. Each makes an identity, and all "
        "agree on a roster. It puts them in two groups, and a sum holds all of a group or none."
    )
    images, labels = _deal_out_digits()
    aggregate.save_arrays("model.npz", FIRST_MODEL)
    Path("training.py").write_text(inspect.getsource(training), "utf-8")
    for site in SITES:
        demo.command(f"aggregate identity {site}")
    demo.command(f"aggregate roster {' '.join(f'{site}.pub' for site in SITES)} --out roster.chary")
    demo.command("aggregate plan 6")

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    demo.say(
        "Every site joins in a process of its own, as north does here. "
        f"West will quit in round {training.WEST_LEAVES_IN}, and take its group out of the sums."
    )
    demo.say(f"$ chary {_join_line('north', port)} &")
    with ExitStack() as stack:
        for site in SITES:
            log = stack.enter_context(Path(f"{site}.log").open("wb"))
            command = [sys.executable, "-m", "chary", *shlex.split(_join_line(site, port))]
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)
        demo.command(
            f"aggregate serve --model model.npz --rounds {ROUNDS} "
            f"--port {port} --train-deadline 120"
        )

    def accuracy(model: training.Model) -> str:
        return f"{np.mean((images @ model['weights']).argmax(axis=1) == labels):.1%}"

    [group] = [each for each in aggregate.Roster.load("roster.chary").groups() if "west" in each]
    secure = aggregate.load_arrays("global.npz")
    demo.say(
        f"On held-out digits, the secure model scores {accuracy(secure)}. "
        f"Unprotected averaging of the same sites scores {accuracy(_unprotected(SITES, group))}, "
        f"and north alone {accuracy(_unprotected(SITES[:1]))}. The coordinator saw only means."
    )


def _join_line(site: str, port: int) -> str:
    return (
        f"aggregate join http://127.0.0.1:{port} --identity {site}.key --train training.py:{site}"
    )


def _deal_out_digits() -> tuple[NDArray[Any], NDArray[Any]]:
    """Write each site's data, and return what is held out."""
    images, labels = load_digits(return_X_y=True)
    images, rng = images / 16, np.random.default_rng(0)
    held_out = rng.random(len(labels)) < 0.25
    owners = (labels + rng.integers(4, size=len(labels))) % len(SITES)
    for owner, site in enumerate(SITES):
        own = (owners == owner) & ~held_out
        aggregate.save_arrays(f"{site}.npz", {"images": images[own], "labels": labels[own]})
    return images[held_out], labels[held_out]


def _unprotected(sites: tuple[str, ...], leaving: tuple[str, ...] = ()) -> training.Model:
    model = FIRST_MODEL
    for number in range(1, ROUNDS + 1):
        present = [
            site for site in sites if site not in leaving or number < training.WEST_LEAVES_IN
        ]
        models, weights, _ = zip(*(training.train(s, model, number) for s in present), strict=True)
        model = {"weights": np.average([each["weights"] for each in models], 0, weights)}
    return model
