"""A digit classifier behind a monitor.

    python app.py                                  # calibrate, once
    export API_KEYS='{"choose-a-secret": "ann"}'
    uvicorn app:create_app --factory --workers 2
    chary monitor status digits.monitor

For several machines, set CHARY_MONITOR_STATE to a redis:// URL.
"""

import json
import os
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException
from pydantic import BaseModel, Field
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier

from chary import monitor

digits, labels = load_digits(return_X_y=True)
model = RidgeClassifier().fit(digits, labels)


class Query(BaseModel):
    inputs: Annotated[list[float], Field(min_length=64, max_length=64)]


def create_app():
    accounts = json.loads(os.environ["API_KEYS"])
    watch = monitor.load(
        "digits.monitor",
        state=os.environ.get("CHARY_MONITOR_STATE", "digits.monitor.sqlite"),
        budget=500,
        per="day",
        allow=["our-own-tests"],
        on_alarm=lambda status: print(f"Page someone: {status.client}, {status.reason}"),
    )
    app = FastAPI()
    app.add_middleware(
        monitor.Middleware,
        monitor=watch,
        paths=["/predict"],
        mode="block",
        # The account's name, never the key: ids are stored and logged.
        client=lambda request: accounts.get(request.headers.get("x-api-key")),
    )

    @app.post("/predict")
    def predict(query: Query, x_api_key: Annotated[str, Header()]):
        if x_api_key not in accounts:
            raise HTTPException(401, "Unknown API key.")
        return {"prediction": int(model.predict([query.inputs])[0])}

    return app


if __name__ == "__main__":
    monitor.calibrate(digits, model.predict(digits)).save("digits.monitor")
