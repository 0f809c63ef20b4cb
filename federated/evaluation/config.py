"""The `federated.client_eval` section."""

from typing import Annotated

import pydantic

from pipeline import schema
from pipeline.plugins import Choice


class TuningOptimizer(Choice):
    name: str = "sgd"


class FineTune(schema.Section):
    """Local training of every variable, by default with the clients' own optimizer."""

    epochs: schema.Count = 1
    optimizer: TuningOptimizer | None = None


class ClientEval(schema.Section):
    """`support` is the share of its held-out examples that a client with no others trains on."""

    max_clients: schema.Count = 1000
    fine_tune: FineTune | None = None
    support: Annotated[schema.Positive, pydantic.Field(lt=1)] = 0.5
