"""Release diagnoses with deniability, recover their rate, and then face planted measurements."""

from chary.cli.demo.stage import Demo


def run(demo: Demo) -> None:
    import numpy as np
    from sklearn.datasets import load_breast_cancer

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

    # These decoys play an attacker's, and are no secret.
    random = np.random.default_rng(0)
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
