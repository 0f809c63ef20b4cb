"""Defines the sections `federated.client_eval` and `federated.train_alone`."""

from typing import Annotated

import pydantic

from pipeline import schema
from pipeline.plugins.registry import Choice


class TuningOptimizer(Choice):
    name: str = "sgd"


class FineTune(schema.Section):
    """Trains every variable locally, by default with the clients' own optimizer.

    Attributes:
        epochs: Passes over a client's examples.
        optimizer: If not the clients' own.
    """

    epochs: schema.Count = 1
    optimizer: TuningOptimizer | None = None


class ClientEval(schema.Section):
    """
    Attributes:
        max_clients: The most clients of a split that are reported on.
        fine_tune: Also scores each client after local training.
        support: The share of its held-out examples that a client with no others trains on.
    """

    max_clients: schema.Count = 1000
    fine_tune: FineTune | None = None
    support: Annotated[schema.Positive, pydantic.Field(lt=1)] = 0.5


class TrainAlone(schema.Section):
    """Sets the report's baseline of clients that each train on their own data only.

    Attributes:
        steps: The most for each client. By default up to 1,000, while validation improves.
        optimizer: By default the clients' own, at the rate that is best on validation.
    """

    steps: schema.Count | None = None
    optimizer: TuningOptimizer | None = None
