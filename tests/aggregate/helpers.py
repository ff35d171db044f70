import numpy as np

from chary import aggregate
from chary.aggregate import (
    Client,
    Contribution,
    Coordinator,
    Identity,
    Refused,
    Roster,
    Stage,
    Task,
)
from chary.aggregate.membership.seating import seating
from chary.core.randomness import Coins


def identities(count):
    """The same keys in every run, and so the same graph."""
    coins = Coins._seeded(count)
    return [Identity(f"site-{client:04}", coins.token()) for client in range(count)]


class Federation:
    """Clients with known updates, and an honest coordinator whose messages can be tampered with."""

    def __init__(self, count, length=8, **options):
        self.identities = identities(count)
        self.roster = Roster.of(identity.public for identity in self.identities)
        self.plan = aggregate.plan(count, **{"bound": 1, "max_weight": 1} | options)
        self.seating = seating(self.roster, self.plan, 1)
        self.forget()
        self.updates = np.random.default_rng(count).uniform(-1, 1, (count, length))
        self.task = Task(np.zeros(length))
        self.refusals = {}

    def forget(self):
        self.clients = [Client(identity, self.roster, self.plan) for identity in self.identities]

    def contribution(self, client, task=None):
        return Contribution(self.plan, task or self.task, self.updates[client])

    def without(self, *dropouts):
        """Who is in the sum when these vanish before their upload."""
        return self.seating.whole(set(self.seating.clients) - set(dropouts))

    def fixed_point_sum(self, clients):
        scale = self.plan.scale(1, self.plan.bits)
        return np.rint(self.updates[list(clients)] * scale).sum(axis=0) / scale

    def play(self, tamper=lambda stage, client, answer: answer, contribute=None, round=1):
        """`tamper` returns the answer to deliver, or None to lose it."""
        coordinator = Coordinator(self.roster, self.plan, self.task, round=round)
        while stage := coordinator.stage:
            for client in sorted(coordinator.awaited):
                contribution = (
                    (contribute or self.contribution)(client) if stage is Stage.UPLOAD else None
                )
                try:
                    answer = self.clients[client].answer(
                        stage, coordinator.request(client), contribution
                    )
                    if (answer := tamper(stage, client, answer)) is not None:
                        coordinator.receive(client, answer)
                except Refused as error:
                    self.refusals[client] = str(error)
            coordinator.advance()
        return coordinator.result

    def save(self, folder):
        self.roster.save(folder / "roster.chary")
        self.plan.save(folder / "plan.chary")
        for client, identity in enumerate(self.identities):
            identity.save(folder / f"{client}.key")


def forged(kind, value):
    return b"".join(kind._unchecked_parts(value))
