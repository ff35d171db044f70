"""Train on scikit-learn's digits, then get a certificate for an image that stays encrypted."""

from chary.cli.demo.stage import Demo
from chary.core.optional import MissingLibrary


def run(demo: Demo) -> None:
    import numpy as np
    from PIL import Image
    from sklearn.datasets import load_digits

    try:
        from chary.certify import Service, serve
    except MissingLibrary as missing:
        demo.say(f"This part is left out. {missing}")
        return

    digits = load_digits()
    images, labels = np.rint(digits.images * 255 / 16).astype(np.uint8), digits.target
    np.savez("train.npz", x=images[:1500], y=labels[:1500])
    np.savez("test.npz", x=images[1500:], y=labels[1500:])
    chosen = 1500 + int(np.argmax(labels[1500:] == 4))
    Image.fromarray(images[chosen]).save("digit.png")

    demo.say(
        "An owner trains a network on 8×8 images of handwritten digits, under the noise that it "
        "will be certified with. Chary picks every cryptographic parameter."
    )
    demo.command("certify train train.npz --sigma 0.2 --hidden 16 --samples 64 --out digits.onnx")
    demo.say("A rehearsal runs the same circuit unencrypted, on images that the owner kept back.")
    demo.command("certify rehearse digits.service test.npz --plot curve.png")
    demo.say(
        f"The owner runs `chary certify serve`. A client has an image of a {labels[chosen]}. "
        "The server classifies 64 noisy copies of it and counts their votes, all under homomorphic "
        "encryption. It sees neither the image nor the answer."
    )
    with serve(Service.load("digits.service"), workers=1) as server:
        demo.command(f"certify ask {server.url} digit.png --key client.key")
    demo.say("Without a network, `keygen`, `encrypt`, `evaluate` and `decrypt` do this by files.")
