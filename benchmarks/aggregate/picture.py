"""Draw the guide's picture from a real round.

python -m benchmarks.aggregate.picture docs/images/aggregate.png
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

from chary import aggregate
from chary.aggregate.protocol.messages import UPLOAD
from chary.core.report import canvas, save_figure

CLIENTS = 30


def main(path):
    digits = load_digits()
    updates = digits.images[digits.target == 3][:CLIENTS]
    identities = [aggregate.Identity.generate(f"{client:02}") for client in range(CLIENTS)]
    roster = aggregate.Roster.of(identity.public for identity in identities)
    plan, task = aggregate.plan(CLIENTS, bound=16, max_weight=1), aggregate.Task(like=updates[0])
    clients = [aggregate.Client(identity, roster, plan) for identity in identities]
    coordinator, seen = aggregate.Coordinator(roster, plan, task), []
    while stage := coordinator.stage:
        for client, update in enumerate(updates):
            contribution = aggregate.Contribution(plan, task, update)
            answer = clients[client].answer(stage, coordinator.request(client), contribution)
            coordinator.receive(client, answer)
            if stage is aggregate.Stage.UPLOAD:
                seen.append(UPLOAD.unpack(answer).values.view(np.uint32).reshape(8, 8))
        coordinator.advance()
    panels = {
        "One client's update": updates[0],
        "What the coordinator receives": seen[0],
        f"The mean of {CLIENTS} that it learns": coordinator.result.mean,
    }
    with canvas(7.5, 3.0) as figure:
        for axes, (title, image) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            axes.imshow(image, cmap="Blues")
            axes.set_title(title, fontsize=10)
            axes.set_axis_off()
        save_figure(figure, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
