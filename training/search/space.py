"""Describes what a trainer's section leaves open, and lays chosen values under a config."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from models.config import model_config
from pipeline.config import Config
from pipeline.prepared.manifest import Manifest
from training.config import TrainerConfig
from training.search import effort
from training.search.effort import Effort
from training.search.walk import Rates

#: Keys of a trainer's section, nested as in a config.
Values = dict[str, Any]
RATE = "learning_rate"


class Family(NamedTuple):
    """Holds trials that share the `values` and differ only in the rates, which start as given."""

    values: Values
    start: Rates


@dataclasses.dataclass(frozen=True)
class Space:
    """Is what a trainer tells the search of its section.

    Attributes:
        unit: `step` or `round`.
        examples: About how many a step or round trains on.
        length: The user's, in those units, or None if it is open.
        families: What to try. With none, the section has no rate left open.
        decaying: The key of the optimizer whose rate may fall as validation stalls, if any.
        values: What follows from the data alone, such as the cohort.
        in_trials: The overrides under which trials run, spelt as for `--set`.
    """

    mode: str
    settings: TrainerConfig
    unit: str
    examples: float
    length: int | None
    families: Sequence[Family] = ()
    decaying: str | None = None
    values: Values = dataclasses.field(default_factory=dict)
    in_trials: Sequence[str] = ()

    def can_stop(self, manifest: Manifest) -> bool:
        """Tells whether the run itself may go by its validation split."""
        settings = self.settings
        is_off = "early_stopping" in settings.model_fields_set and not settings.early_stopping
        is_scored = "validation" in settings.evaluate_on and manifest.splits["validation"].examples
        return bool(is_scored) and not is_off

    def until_converged(self, config: Config, manifest: Manifest) -> Values:
        """Returns the keys that train until validation stops improving, or the budget ends."""
        settings, cadence = self.settings, f"{self.unit}s_per_eval"
        interval, _, _ = Effort.of(manifest).in_units(self.examples)
        values: Values = {f"{self.unit}s": effort.BUDGET * interval}
        given = [x for x in (config.values[self.mode] or {}).values() if isinstance(x, Mapping)]
        if settings.early_stopping or any(each.get("plateau") for each in given):
            # The user's patience counts the evaluations that the section had.
            every = getattr(settings, cadence) or manifest.splits["train"].examples / self.examples
        elif cadence in settings.model_fields_set and getattr(settings, cadence):
            every = getattr(settings, cadence)
        else:
            every = values[cadence] = interval
        checkpoints = f"{self.unit}s_per_checkpoint"
        values[checkpoints] = max(getattr(settings, checkpoints), interval)

        def rule(patience: int) -> Values:
            least = {"min_delta": 0.0, "min_share": effort.LEAST_GAIN}
            scaled = max(math.ceil(patience * interval / every), 2)
            return {**watched(settings), "patience": scaled, **least}

        if not settings.early_stopping:
            values["early_stopping"] = rule(effort.PATIENCE)
        if self.decaying:
            values[self.decaying] = {"plateau": rule(effort.PLATEAU)}
        return values


def is_guided(config: Config) -> bool:
    """Tells whether the model's validation loss says how well it has trained."""
    return getattr(model_config(config).target, "is_guided", True)


def watched(settings: TrainerConfig) -> Values:
    """Returns the metric to go by: the one that the user watches, or else the loss to lower."""
    if own := next(iter(settings.watched.values()), None):
        return {"metric": own.metric, "mode": own.mode}
    return {"metric": "weighted_loss" if settings.class_weights else "loss"}


def options_of(config: Config, mode: str, key: str) -> Values:
    """Returns the keys that the user gave an optimizer. Its schema would add a default rate."""
    given = (config.values[mode] or {}).get(key) or {}
    return {"name": given} if isinstance(given, str) else dict(given)


def with_rates(values: Values, rates: Rates) -> Values:
    return merged(values, {key: {RATE: rate} for key, rate in rates.items()})


def merged(values: Mapping[str, Any], more: Mapping[str, Any]) -> Values:
    """Adds to `values` what it lacks of `more`, and does the same inside each optimizer."""
    both = dict(values)
    for key, value in more.items():
        if key.endswith("optimizer") and (own := both.get(key)):
            both[key] = {**value, **({"name": own} if isinstance(own, str) else own)}
        elif key not in both or (both[key] is None and key != "early_stopping"):
            both[key] = value
    if values.get("epochs") and not values.get("steps"):  # They say the same thing.
        both.pop("steps", None)
    return both


def under(config: Config, mode: str, values: Values) -> Config:
    """Returns the config with these values wherever it has none of its own."""
    section = merged(config.values[mode] or {}, values)
    return dataclasses.replace(config, values={**config.values, mode: section})


def added(config: Config, mode: str, values: Values) -> Values:
    """Returns those of `values` that the config has no value for."""
    own, new = config.values[mode] or {}, {}
    for key, value in values.items():
        if key.endswith("optimizer"):
            given = options_of(config, mode, key)
            new[key] = {name: each for name, each in value.items() if name not in given}
        elif own.get(key) is None:
            new[key] = value
    return {key: value for key, value in new.items() if value != {}}
