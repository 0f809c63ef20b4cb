"""The `federated` section."""

from typing import ClassVar, Literal, Self

import pydantic

from pipeline import schema
from pipeline.plugins import Choice
from training.config import TrainerConfig


class ClientOptimizer(Choice):
    """Plain SGD, which here wants a far larger rate than its own default."""

    sgd_rate: ClassVar[float] = 0.1

    name: str = "sgd"

    @pydantic.model_validator(mode="after")
    def _default_rate(self) -> Self:
        if self.name in ("sgd", "momentum") and self.model_extra is not None:
            self.model_extra.setdefault("learning_rate", self.sgd_rate)
        return self


class ServerOptimizer(ClientOptimizer):
    """At this rate the server takes the clients' mean as it is."""

    sgd_rate = 1.0


class AlgorithmChoice(Choice):
    name: str = "fedavg"


class AggregatorChoice(Choice):
    name: str = "mean"


class FederatedConfig(TrainerConfig):
    free_keys = (
        *TrainerConfig.free_keys,
        *("rounds", "rounds_per_eval", "rounds_per_checkpoint", "profile_rounds"),
        *("cache_mb", "max_retries"),
    )

    rounds: schema.Count = 100
    clients_per_round: schema.Count = 10
    local_epochs: schema.Count = 1
    batch_size: schema.Count = 10
    shuffle: bool = True
    client_optimizer: ClientOptimizer = ClientOptimizer()
    server_optimizer: ServerOptimizer = ServerOptimizer()
    algorithm: AlgorithmChoice = AlgorithmChoice()
    aggregator: AggregatorChoice = AggregatorChoice()
    engine: Literal["compiled"] = "compiled"
    cache_mb: schema.NonNegative = 2048
    rounds_per_eval: schema.Count = 10
    rounds_per_checkpoint: schema.Count = 10
    max_retries: schema.Whole = 3
    profile_rounds: schema.OneOrMore[schema.Count] = pydantic.Field(default_factory=list)
