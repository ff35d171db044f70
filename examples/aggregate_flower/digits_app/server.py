import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from chary.aggregate.flower import SecureAggregation

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    strategy = FedAvg(fraction_evaluate=0.0)
    strategy = SecureAggregation(strategy, config["roster"])  # Chary: added
    result = strategy.start(grid, ArrayRecord([np.zeros((64, 10))]), num_rounds=config["rounds"])
    np.savez(config["out"], *result.arrays.to_numpy_ndarrays())
