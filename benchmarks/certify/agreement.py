"""Rehearse whole test sets beside exact counting, on the same noise."""

from benchmarks.certify.published import SETTINGS, arguments, compiled

CASES = {
    "mnist": ("mnist_mlp2_gaussian", {}),
    "adult": ("adult_mlp2", {}),
    "label": ("mnist_mlp2_gaussian", {"reveal": "label"}),
    "mlp3": ("mnist_mlp3", {}),
    "uniform": ("mnist_mlp2_uniform", {}),
}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    given = parser.parse_args()
    data = given.data
    for name, options in map(CASES.get, given.cases):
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
