"""Rehearse whole test sets beside exact counting, on the same noise."""

from benchmarks.certify.published import SETTINGS, arguments, compiled

CASES = [
    *((name, {}) for name in SETTINGS),
    ("mnist_mlp2_gaussian", {"reveal": "label"}),
    ("mnist_mlp2_gaussian", {"agreement": 0.99}),
]


def main():
    data = arguments(__doc__).parse_args().data
    for name, options in CASES:
        service, x = compiled(data, name, **options)
        noise, _, probability = SETTINGS[name]
        radius, comparison = noise.radius(probability), service.compare(x)
        certified = sum(verdict.radius >= radius for verdict in comparison.rehearsed)
        print(
            f"{name} {options or ''}: {service.report.folds} folds, {len(x):,} inputs, "
            f"{comparison.overcounts} overcounts, {comparison.agreement(radius):.2%} agree at "
            f"radius {radius:.3f} (compile expected {1 - service.report.extra_abstentions:.2%}), "
            f"{certified / len(x):.1%} certified, "
            f"error probability {comparison.rehearsed[0].error_probability!r}",
            flush=True,
        )


if __name__ == "__main__":
    main()
