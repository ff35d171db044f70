"""The guide's picture: the evidence against customers and thieves of Adult, query by query."""

import numpy as np

from benchmarks.monitor.data import Adult, parser
from benchmarks.monitor.detection import random_cells
from chary import monitor
from chary.core.report import COLOURS, canvas, save_figure
from chary.monitor.auditing import extractors
from chary.monitor.auditing.tables import read_inputs
from chary.monitor.auditing.target import Target

LENGTH = 150

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--picture", default="docs/images/monitor-evidence.png")
    arguments = options.parse_args()
    adult = Adult(arguments.data)
    watch, later = monitor.calibrate(adult.train, adult.labels(adult.train)), adult.test
    target = Target(adult.labels, read_inputs(later, (), ()), None, np.random.default_rng(0))
    clients = {
        "customer: only doctorates": later[later.education == "Doctorate"],
        "customer: only people from Mexico": later[later.country == "Mexico"],
        "customer: only people over 70": later[later.age > 70],
    }
    for name, extractor in {
        "thief: uniform noise": extractors.random_inputs,
        "thief: a fifth of the cells random": random_cells,
        "thief: boundary search": extractors.boundary_search,
    }.items():
        clients[name] = type(later)(target.queries(extractor(target, LENGTH).sheets[0]))

    with canvas(height=3.8) as figure:
        axes = figure.subplots()
        for number, (name, sent) in enumerate(clients.items()):
            evidence, sent = [], sent[:LENGTH]
            for record, answer in zip(sent.to_dict("records"), adult.labels(sent), strict=True):
                evidence.append((status := watch.observe(name, record, answer)).evidence)
                if status.alarm:
                    break
            style = {"color": COLOURS[number // 3], "linestyle": ("-", "--", ":")[number % 3]}
            axes.plot(np.arange(len(evidence)) + 1, evidence, label=name, **style)
        axes.axhline(1, color=COLOURS[5], linewidth=1)
        axes.text(LENGTH, 1.3, "alarm", ha="right", color=COLOURS[5])
        axes.set(yscale="log", xlabel="queries", ylabel="evidence")
        axes.yaxis.set_major_formatter("{x:g}")
        figure.legend(loc="outside lower center", ncols=2, fontsize="small")
        save_figure(figure, arguments.picture)
