"""The `federated` section."""

from typing import Annotated, ClassVar, Literal, Self

import pydantic

from federated.evaluation.config import ClientEval
from federated.privacy.config import Privacy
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


class Personal(schema.Section):
    """Variables that stay on the client, by name, by layer or by a pattern with `*`."""

    variables: Annotated[schema.OneOrMore[schema.Text], pydantic.Field(min_length=1)]
    mode: Literal["keep", "reconstruct"] = "keep"
    epochs: schema.Count = 1


class Faults(schema.Section):
    """A share of the clients, the same in every round, that train on or send the wrong thing."""

    short_key = "type"

    type: Literal["scaled_updates", "flipped_labels"]
    share: schema.Share = 0.2
    scale: schema.Number = -10.0


class FederatedConfig(TrainerConfig):
    free_keys = (
        *TrainerConfig.free_keys,
        *("rounds", "rounds_per_eval", "rounds_per_checkpoint", "profile_rounds"),
        *("cache_mb", "client_state_mb", "max_retries", "client_eval"),
        # They change a result only by rounding, and a run may lose or gain machines.
        *("strategy", "replicas"),
    )

    rounds: schema.Count = 100
    clients_per_round: schema.Count = 10
    local_epochs: schema.Count = 1
    batch_size: schema.Count = 10
    shuffle: bool = True
    client_optimizer: ClientOptimizer = ClientOptimizer()
    server_optimizer: ServerOptimizer = ServerOptimizer()
    algorithm: AlgorithmChoice = AlgorithmChoice()
    aggregator: schema.OneOrMore[AggregatorChoice] = pydantic.Field(
        [AggregatorChoice()], min_length=1
    )
    personal: Personal | None = None
    privacy: Privacy | None = None
    max_local_steps: schema.Count | None = None
    dropout: schema.Share = 0.0
    stragglers: schema.Share = 0.0
    faults: Faults | None = None
    engine: Literal["compiled"] = "compiled"
    strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"] = "auto"
    replicas: schema.Count | None = pydantic.Field(None, le=64)
    cache_mb: schema.NonNegative = 2048
    client_state_mb: schema.NonNegative = 1024
    rounds_per_eval: schema.Count = 10
    client_eval: ClientEval | None = None
    rounds_per_checkpoint: schema.Count = 10
    max_retries: schema.Whole = 3
    profile_rounds: schema.OneOrMore[schema.Count] = pydantic.Field(default_factory=list)

    @pydantic.model_validator(mode="after")
    def _check_replicas(self) -> Self:
        if self.strategy == "one_device" and (self.replicas or 1) > 1:
            raise schema.key_error("replicas", "one_device has one replica. Use strategy: mirrored")
        if self.strategy in ("multi_worker", "tpu") and self.replicas:
            raise schema.key_error(
                "replicas", f"{self.strategy} uses every device. Remove this key"
            )
        return self
