import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from chary.aggregate.flower import masking_mod

app = ClientApp(mods=[masking_mod])  # Chary: was ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    data = np.load(context.node_config["data"])
    images, targets = data["images"], np.eye(10)[data["labels"]]
    [weights] = message.content["arrays"].to_numpy_ndarrays()
    for _ in range(100):
        odds = np.exp(images @ weights)
        chances = odds / odds.sum(axis=1, keepdims=True)
        weights = weights - images.T @ (chances - targets) / len(images)
    loss = -float(np.log(chances[targets == 1]).mean())
    metrics = MetricRecord({"num-examples": len(images), "loss": loss})
    return Message(
        RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics}), reply_to=message
    )
