"""The `federated` section."""

from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic

from pipeline import schema
from pipeline.plugins import Choice
from training.config import TrainerConfig


def _check_bound(value: Any, handler: pydantic.ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except pydantic.ValidationError:
        raise ValueError(f"expected a number above 0, or adaptive, got {value!r}") from None


#: A limit on a norm.
Bound = Annotated[schema.Positive | Literal["adaptive"], pydantic.WrapValidator(_check_bound)]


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


class Privacy(schema.Section):
    mechanism: Literal["gaussian", "ftrl"] = "gaussian"
    noise_multiplier: schema.Positive | None = None
    epsilon: schema.Positive | None = None
    delta: Annotated[schema.Positive, pydantic.Field(lt=1)] | None = None
    clip: Bound = 1.0
    clip_start: schema.Positive = 0.1
    clip_quantile: schema.Share = 0.5
    noise_cohort: schema.Count | None = None
    noise_population: schema.Count | None = None
    seed: schema.Whole | None = None

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.noise_multiplier is None) == (self.epsilon is None):
            raise ValueError("give either noise_multiplier, or the epsilon to find one for")
        if self.mechanism == "ftrl" and self.clip == "adaptive":
            raise schema.key_error("clip", "one tree's noise needs one clip. Give ftrl a number")
        if self.noise_population and not self.noise_cohort:
            raise schema.key_error("noise_population", "this needs noise_cohort beside it")
        return self


class FederatedConfig(TrainerConfig):
    free_keys = (
        *TrainerConfig.free_keys,
        *("rounds", "rounds_per_eval", "rounds_per_checkpoint", "profile_rounds"),
        *("cache_mb", "client_state_mb", "max_retries"),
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
    cache_mb: schema.NonNegative = 2048
    client_state_mb: schema.NonNegative = 1024
    rounds_per_eval: schema.Count = 10
    rounds_per_checkpoint: schema.Count = 10
    max_retries: schema.Whole = 3
    profile_rounds: schema.OneOrMore[schema.Count] = pydantic.Field(default_factory=list)
