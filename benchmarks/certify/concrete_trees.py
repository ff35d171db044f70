"""Concrete ML's time for one uncertified row of 60 boosted trees of depth 4 on Adult, at 6 bits.

It runs in an environment of its own: pip install concrete-ml==1.9.0 "setuptools<80"
"""

import sys
import time

import pandas
from concrete.ml.sklearn import XGBClassifier


def main():
    table = pandas.read_csv(sys.argv[1])
    y = (table.pop("income") == ">50K").astype(int).to_numpy()
    x = pandas.get_dummies(table).to_numpy("float32")
    model = XGBClassifier(n_bits=6, n_estimators=60, max_depth=4, learning_rate=0.1, n_jobs=1)
    circuit = model.fit(x, y).compile(x)
    circuit.keygen()
    request = circuit.encrypt(model.quantize_input(x[:1]))
    start = time.process_time()
    circuit.run(request)
    seconds = time.process_time() - start
    keys = len(circuit.client.evaluation_keys.serialize())
    print(f"Concrete ML: {seconds:.0f} s of CPU for one row, {keys / 1e6:.0f} MB of keys")


if __name__ == "__main__":
    main()
