"""Defines the keys of both trainers that the controller acts on."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, ClassVar, Literal, Self

import pydantic

from models.attacks.config import Robustness
from pipeline import schema
from pipeline.errors import InputError, suggest

_FALLING = ("loss", "weighted_loss", "rmse", "mae", "perplexity")
_RISING = (
    *("accuracy", "auc", "precision", "recall", "f1", "top_", "hit_rate_", "ndcg_"),
    *("exact_match", "window_accuracy"),
)
_USUAL_GROWTH = 1000.0

_Files = Annotated[schema.OneOrMore[schema.Path], pydantic.Field(min_length=1)]


class Watched(schema.Section):
    """Names a metric of the validation split, and says which way is better.

    Attributes:
        metric: A metric of the validation split.
        mode: Which is best, where the metric's name does not tell.
    """

    short_key = "metric"

    metric: str = "loss"
    mode: Literal["auto", "min", "max"] = "auto"

    @pydantic.field_validator("metric")
    @classmethod
    def _check_metric(cls, metric: str) -> str:
        name = metric.removeprefix("validation/")
        if "/" in name:
            raise ValueError("name a metric of the whole validation split, such as loss or auc")
        return name

    @property
    def column(self) -> str:
        return f"validation/{self.metric}"

    @property
    def sign(self) -> int | None:
        """Returns 1 if lower is better, -1 if higher is, and None if the name does not tell."""
        if self.mode != "auto":
            return 1 if self.mode == "min" else -1
        return 1 if self.metric in _FALLING else -1 if self.metric.startswith(_RISING) else None

    def check(self, key: str, metrics: Collection[str]) -> None:
        """Refuses the config's `key` unless its metric is among `metrics` and has a direction."""
        if self.metric not in metrics:
            raise InputError(
                f"{key}.metric: the validation split has no '{self.metric}'. "
                f"{suggest(self.metric, metrics)}"
            )
        if self.sign is None:
            raise InputError(f"{key}.mode: say which '{self.metric}' is best, min or max.")

    def cost(self, row: Mapping[str, float]) -> float:
        """Returns the metric such that lower is better, or NaN, which beats nothing, if absent."""
        return (self.sign or 1) * row.get(self.column, math.nan)


class Stalling(Watched):
    """Says what counts as a gain in a metric.

    Attributes:
        min_delta: A gain beats the last gain by more than this.
        min_share: And by more than this share of that score, whatever its scale.
    """

    min_delta: schema.NonNegative = 0.0
    min_share: schema.ShareBelowOne | None = None

    def is_gain(self, cost: float, record: float) -> bool:
        relative = (self.min_share or 0) * abs(record) if math.isfinite(record) else 0
        return cost < record - max(self.min_delta, relative)


class EarlyStopping(Stalling):
    """
    Attributes:
        patience: The run stops after this many evaluations in a row without a gain.
    """

    patience: schema.Count = 5


class WarmStart(schema.Section):
    """
    Attributes:
        run: The source's folder.
        rename: From a layer or variable of the source to this model's name for it.
        skip: This model's variables that stay as initialized.
        allow_changed: Features, or the label, that may be encoded otherwise than in the source.
    """

    short_key = "run"

    run: schema.Path
    rename: dict[schema.Text, schema.Text] = pydantic.Field(default_factory=dict)
    skip: schema.OneOrMore[schema.Text] = pydantic.Field(default_factory=list)
    allow_changed: schema.OneOrMore[schema.Text] = pydantic.Field(default_factory=list)


class ControlKeys(schema.Section):
    """
    Attributes:
        evaluate_on: The splits that are scored during training.
        eval_batch_size: Examples in a batch of evaluation.
        keep_checkpoints: How many of the latest are kept.
        keep_best: Keeps the best checkpoint too, and gives its scores as the result.
        early_stopping: Stops once a metric no longer improves.
        max_loss_growth: The factor by which the loss may grow before the run stops.
        warm_start: Starts from another run's weights.
        robustness: Scores the result under attack.
        load_tables: Files of keys and vectors, by the table that they fill.
    """

    #: The keys that a resumed run may change: its length and its reporting.
    free_keys: ClassVar[tuple[str, ...]] = (
        *("evaluate_on", "eval_batch_size", "keep_checkpoints"),
        *("early_stopping.patience", "max_loss_growth", "robustness"),
    )

    evaluate_on: schema.OneOrMore[Literal["train", "validation", "test"]] = pydantic.Field(
        ["validation"]
    )
    eval_batch_size: schema.Count = 512
    keep_checkpoints: schema.Count = 3
    keep_best: schema.Switch[Watched] = None
    early_stopping: schema.Switch[EarlyStopping] = None
    max_loss_growth: schema.Number | Literal["auto"] | None = "auto"
    warm_start: WarmStart | None = None
    robustness: Robustness | None = None
    load_tables: dict[schema.Text, _Files] | None = None

    @pydantic.field_validator("max_loss_growth", mode="before")
    @classmethod
    def _check_growth(cls, value: object) -> object:
        is_factor = isinstance(value, int | float) and 1 < value < 1e300
        if not (is_factor or value in ("auto", None)):
            raise ValueError(f"expected auto, null or a number above 1, got {value!r}")
        return value

    @pydantic.model_validator(mode="after")
    def _check_watched(self) -> Self:
        if self.watched and "validation" not in self.evaluate_on:
            raise schema.key_error(
                "evaluate_on", f"{next(iter(self.watched))} goes by the validation split. Add it"
            )
        return self

    @property
    def watched(self) -> dict[str, Watched]:
        """Returns the watched metrics by key. The first chooses the best checkpoint."""
        sections = {"keep_best": self.keep_best, "early_stopping": self.early_stopping}
        return {key: section for key, section in sections.items() if section}

    @property
    def loss_growth(self) -> float | None:
        """Returns `max_loss_growth`, with `auto` resolved."""
        if self.max_loss_growth != "auto":
            return self.max_loss_growth
        # A private run must not go by its clients' exact losses, and faults are meant to do harm.
        return None if getattr(self, "privacy", 0) or getattr(self, "faults", 0) else _USUAL_GROWTH


class CentralControlKeys(ControlKeys):
    """
    Attributes:
        steps_per_loop: Steps in one compiled call, and one row of metrics.
        steps_per_eval: Steps between evaluations. An epoch if absent.
        steps_per_checkpoint: Steps between checkpoints.
        profile_steps: The first and the last step to trace.
    """

    free_keys = (
        *ControlKeys.free_keys,
        *("steps_per_loop", "steps_per_eval", "steps_per_checkpoint", "profile_steps"),
    )

    steps_per_loop: schema.Count = 100
    steps_per_eval: schema.Count | None = None
    steps_per_checkpoint: schema.Count = 1000
    profile_steps: Annotated[schema.OneOrMore[schema.Count], pydantic.Field(max_length=2)] = (
        pydantic.Field(default_factory=list)
    )

    @pydantic.field_validator("profile_steps")
    @classmethod
    def _check_window(cls, steps: list[int]) -> list[int]:
        if steps != sorted(steps):
            raise ValueError("give the first step and then the last, as in [101, 110]")
        return steps
