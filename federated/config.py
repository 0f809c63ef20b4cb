"""Defines the `federated` section."""

from typing import Annotated, ClassVar, Literal, Self

import pydantic

from federated.evaluation.config import ClientEval, TrainAlone
from federated.privacy.config import Privacy
from pipeline import schema
from pipeline.plugins.registry import Choice
from training.config import TrainerConfig, check_replicas


class ClientOptimizer(Choice):
    """Chooses the clients' optimizer. Plain SGD needs a far larger rate here than its default."""

    sgd_rate: ClassVar[float] = 0.1

    name: str = "sgd"

    @pydantic.model_validator(mode="after")
    def _default_rate(self) -> Self:
        if self.name in ("sgd", "momentum") and self.model_extra is not None:
            self.model_extra.setdefault("learning_rate", self.sgd_rate)
        return self


class ServerOptimizer(ClientOptimizer):
    """Chooses the server's optimizer. At its default rate it takes the clients' mean as it is."""

    sgd_rate = 1.0


class AlgorithmChoice(Choice):
    name: str = "fedavg"


class AggregatorChoice(Choice):
    name: str = "mean"


class Personal(schema.Section):
    """Names the variables that stay on the client.

    Attributes:
        variables: By name, by layer or with `*`.
        mode: Whether a client keeps them between rounds, or fits them anew.
        epochs: Passes that fit them from their initial values.
    """

    variables: Annotated[schema.OneOrMore[schema.Text], pydantic.Field(min_length=1)]
    mode: Literal["keep", "reconstruct"] = "keep"
    epochs: schema.Count = 1


class Faults(schema.Section):
    """Makes a share of the clients, the same in every round, train on or send the wrong thing.

    Attributes:
        type: What a faulty client does.
        share: Of all training clients.
        scale: For `scaled_updates`: the factor on the update.
    """

    short_key = "type"

    type: Literal["scaled_updates", "flipped_labels"]
    share: schema.Share = 0.2
    scale: schema.Number = -10.0


class FederatedConfig(TrainerConfig):
    """
    Attributes:
        rounds: The length. If absent, until validation stops improving; 100 for a target epsilon.
        clients_per_round: How many a round draws. If absent, it follows the data or epsilon.
        local_epochs: Passes of a client over its examples.
        batch_size: Examples in a client's step.
        shuffle: Shuffles a client's examples for each epoch.
        client_optimizer: Moves a client's weights. The search chooses a rate that is left unset.
        server_optimizer: Applies the aggregate. If neither it nor `algorithm` is given, the search
            chooses between `sgd` at a rate of 1 and `adam`. A target epsilon takes `adam`.
        algorithm: What clients and the server compute.
        aggregator: What each update passes, in order. The last makes one of them all.
        personal: Variables that stay on the client.
        privacy: User-level differential privacy.
        max_local_steps: The most steps that a client takes in a round.
        dropout: The chance that a sampled client sends nothing.
        stragglers: The chance that it finishes only part of its work.
        faults: A share of faulty clients.
        tables: Whether a client gets only the rows that it touches. `auto` does for large tables.
        engine: What runs a round: our own compiled calls, or TensorFlow Federated.
        strategy: The devices and processes over which a cohort spreads.
        replicas: For `mirrored`: how many GPUs, or parts of the CPU.
        parallel_clients: On JAX: how many clients a device trains side by side. If absent, it
            follows the model, the clients' sizes and the device's memory.
        cache_mb: Memory for decoded clients, on the host and on each of JAX's devices.
        client_state_mb: Memory for what clients keep between rounds. The rest goes to disk.
        rounds_per_eval: Rounds between evaluations.
        client_eval: Scores client by client.
        train_alone: The report's baseline of clients that train alone. `false` leaves it out.
        rounds_per_checkpoint: Rounds between checkpoints.
        max_retries: How often a round is tried again after a transient error.
        profile_rounds: Rounds to trace.
    """

    free_keys = (
        *TrainerConfig.free_keys,
        *("rounds", "rounds_per_eval", "rounds_per_checkpoint", "profile_rounds"),
        *("cache_mb", "client_state_mb", "max_retries", "client_eval", "train_alone"),
        # They change a result only by rounding, and a run may lose or gain machines.
        *("strategy", "replicas", "parallel_clients"),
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
    tables: Literal["auto", "rows", "whole"] = "auto"
    engine: Literal["compiled", "tff"] = "compiled"
    strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"] = "auto"
    replicas: schema.Count | None = pydantic.Field(None, le=64)
    parallel_clients: schema.Count | None = None
    cache_mb: schema.NonNegative = 2048
    client_state_mb: schema.NonNegative = 1024
    rounds_per_eval: schema.Count = 10
    client_eval: ClientEval | None = None
    train_alone: TrainAlone | None = TrainAlone()
    rounds_per_checkpoint: schema.Count = 10
    max_retries: schema.Whole = 3
    profile_rounds: schema.OneOrMore[schema.Count] = pydantic.Field(default_factory=list)

    @pydantic.field_validator("train_alone", mode="before")
    @classmethod
    def _expand_train_alone(cls, value: object) -> object:
        return ({} if value else None) if isinstance(value, bool) else value

    @pydantic.model_validator(mode="after")
    def _check_replicas(self) -> Self:
        check_replicas(self.strategy, self.replicas)
        return self
