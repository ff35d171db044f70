"""Release diagnoses with deniability, collect private telemetry, and face planted measurements."""

from chary.cli.demo.stage import Demo


def run(demo: Demo) -> None:
    import numpy as np
    from sklearn.datasets import load_breast_cancer

    from chary import inject
    from chary.core.tables import write_table

    study = load_breast_cancer()
    diagnoses = study.target_names[study.target]
    radius, texture = study.data[:, :2].T
    sizes = np.where(radius > np.median(radius), "large", "small")
    rows = zip(sizes.tolist(), texture.tolist(), diagnoses.tolist(), strict=True)
    write_table("patients.csv", ["size", "texture", "diagnosis"], rows)
    malignant = diagnoses == "malignant"
    large, small = (malignant[sizes == size].mean() for size in ("large", "small"))

    demo.say(
        f"patients.csv holds {len(diagnoses)} tumours from the Wisconsin breast cancer study "
        "(Wolberg, Street and Mangasarian). We want to release it so that every diagnosis can be "
        "denied. How many decoys can we afford, for an error of 0.045 in the malignant share?"
    )
    column = "--column diagnosis=benign,malignant"
    demo.command(f"inject plan patients.csv {column} --error 0.045")
    demo.command(f"inject mix patients.csv {column} --replace --epsilon 1 --out mixed.csv")
    demo.command("inject estimate mixed.csv --column diagnosis --by size --report estimate.html")
    demo.say(
        f"The true malignant share is {malignant.mean():.3f}: {large:.3f} among large tumours and "
        f"{small:.3f} among small ones. Could a cleverer estimator do much better?"
    )
    demo.command("inject bound mixed.csv --column diagnosis --plot bound.png")

    # The visits are made up, and the decoys further on play an attacker's. Neither is a secret.
    random = np.random.default_rng(0)
    popularity = 1 / np.arange(1, 40_001)
    popularity /= popularity.sum()
    scheme = inject.scheme([f"page-{rank}" for rank in range(1, 40_001)], epsilon=2)
    visits = [f"page-{rank + 1}" for rank in random.choice(40_000, 100_000, p=popularity).tolist()]
    scheme.save("page.scheme")
    write_table("reports.csv", ["page"], zip(scheme.randomize(visits).tolist()))
    demo.say(
        "Telemetry next: 100,000 simulated devices each report one of 40,000 pages under local "
        f"differential privacy, in {scheme.bits} bits. Which pages are popular?"
    )
    demo.command("inject estimate reports.csv --column page --scheme page.scheme --top 5")
    demo.say(f"Page 1 truly has a share of {popularity[0]:.3f}, and page k has 1/k of that.")

    planted = random.normal(34, 3, round(len(texture) * 3 / 7)).round(2)
    polluted = random.permutation(np.append(texture, planted))
    write_table("polluted.csv", ["texture"], zip(polluted.tolist()))
    demo.say(
        "Now the other side: someone has planted 30% of the texture readings in polluted.csv. If "
        "they could be anything, only an interval is honest. Knowing them gives an estimate."
    )
    estimate = "inject estimate polluted.csv --column texture --mean --genuine 0.7"
    demo.command(f"{estimate} --decoys unknown")
    demo.command(f"{estimate} --decoys 'norm(34,3)' --fixed-count")
    demo.say(f"The genuine readings average {texture.mean():.2f}.")
