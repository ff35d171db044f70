"""Train on scikit-learn's digits, then get a certificate for an image that stays encrypted."""

from chary.cli.demo.stage import Demo


def run(demo: Demo) -> None:
    import numpy as np
    from PIL import Image
    from sklearn.datasets import load_digits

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
    demo.say(f"A client has the public card, and a private image of a {labels[chosen]}.")
    demo.command("certify keygen digits.card")
    demo.command("certify encrypt digit.png")
    demo.say(
        "The server classifies 64 noisy copies of the image and counts their votes, all under "
        "encryption. It sees neither the image nor the answer."
    )
    demo.command("certify evaluate digits.service digit.request --keys client.keys")
    demo.command("certify decrypt digit.reply")
    demo.say("`chary certify serve` and `ask` make the same exchange over HTTP.")
