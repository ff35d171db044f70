"""Run the app on a real SuperLink with three SuperNodes, all on this machine's loopback.

python examples/aggregate_flower/run.py FOLDER
"""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from chary import aggregate

HOST = "127.0.0.1"
NODES = ("north", "south", "west")
# Without these, Flower contacts outside hosts.
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [str(each.getsockname()[1]) for each in sockets]


def wait_until_listening(port, process):
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, int(port))) == 0:
                return
        time.sleep(0.2)
    raise RuntimeError("The SuperLink stopped. See link.log.")


def prepare(folder):
    """Give each node its identity and data, and return the images that are held out."""
    images, labels = load_digits(return_X_y=True)
    *parts, held_out = np.split(np.arange(len(labels)), [200, 700, 1500])
    identities = [aggregate.Identity.generate(node) for node in NODES]
    for identity, rows in zip(identities, parts, strict=True):
        identity.save(folder / f"{identity.name}.key")
        np.savez(folder / f"{identity.name}.npz", images=images[rows] / 16, labels=labels[rows])
    aggregate.Roster.of(identity.public for identity in identities).save(folder / "roster.chary")
    return images[held_out] / 16, labels[held_out]


def deploy(app, folder):
    link_port, *node_ports = free_ports(1 + len(NODES))
    link, roster = f"{HOST}:{link_port}", folder / "roster.chary"

    def environment(party):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return os.environ | OFFLINE | {"FLWR_HOME": str(folder / f"{party}-home"), "PATH": path}

    with ExitStack() as stack:

        def start(party, program, port, *options):
            log = stack.enter_context((folder / f"{party}.log").open("w"))
            command = [program, "--insecure", "--host", HOST, "--port", port, *options]
            process = subprocess.Popen(command, env=environment(party), stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        wait_until_listening(link_port, start("link", "flower-superlink", link_port))
        for node, port in zip(NODES, node_ports, strict=True):
            own = folder / node
            config = f"chary-identity='{own}.key' chary-roster='{roster}' data='{own}.npz'"
            start(node, "flower-supernode", port, "--superlink", link, "--node-config", config)

        (folder / "user-home").mkdir()
        (folder / "user-home/config.toml").write_text(
            f'[superlink.loop]\naddress = "{link}"\ninsecure = true\n'
        )
        config = f"roster='{roster}' out='{folder / 'model.npz'}'"
        command = ["flwr", "run", app, "loop", "--stream", "--run-config", config]
        subprocess.run(command, env=environment("user"), check=True)


def main(folder, app=Path(__file__).parent):
    folder = Path(folder).resolve()
    folder.mkdir()
    images, labels = prepare(folder)
    deploy(app, folder)
    predicted = (images @ np.load(folder / "model.npz")["arr_0"]).argmax(axis=1)
    print(f"accuracy: {np.mean(predicted == labels):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
