"""A coordinator and sites on threads of their own, talking over loopback."""

import queue
import threading
from concurrent.futures import Future

import numpy as np

from chary import aggregate
from chary.aggregate import Deadlines
from chary.aggregate.http.connection import Connection
from tests.aggregate.helpers import Federation

MODEL = {"w": np.zeros(3, np.float32), "steps": np.array(0)}
WAIT = 300
PATIENT = Deadlines(training=300, stage=300, silence=300)


def background(function, *arguments, **options):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def stepper(site, metrics=True):
    def train(model, number):
        model["w"] += site
        model["steps"] += 100
        return model, 1 + site, {"round": number} if metrics else {}

    return train


class Network:
    def __init__(self, folder, count, **options):
        self.folder = folder
        self.federation = Federation(count, **{"bound": 8, "max_weight": 10} | options)
        self.federation.save(folder)
        self.parties = self.federation.roster, self.federation.plan

    def serve(self, model=MODEL, **options):
        urls = queue.Queue()
        options = {"port": 0, "deadlines": PATIENT, "on_listening": urls.put} | options
        server = background(aggregate.serve, model, *self.parties, **options)
        self.url = urls.get(timeout=WAIT)
        return server

    def join(self, site, train=None, **options):
        identity, train = self.folder / f"{site}.key", train or stepper(site)
        return background(aggregate.join, self.url, identity, *self.parties, train, **options)

    def connection(self, site):
        federation = self.federation.clients[site].federation
        return Connection(self.url, self.federation.identities[site], federation, None, 60)
