"""Defines the `model` section. A model's own keys are the keyword parameters of its function."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import pydantic

from pipeline import schema
from pipeline.config import Config
from pipeline.plugins.registry import Choice, Plugin, Registry, with_options

_Build = TypeVar("_Build", bound=Callable[..., Any])

MODELS = Registry(
    "model",
    {
        "linear": "models.tabular.linear:build",
        "mlp": "models.tabular.mlp:build",
        "cnn": "models.vision.cnn:build",
        "resnet": "models.vision.resnet:build",
        "autoencoder": "models.vision.autoencoder:build",
        "transformer": "models.language.transformer:build",
        "lstm_lm": "models.language.lstm_lm:build",
        "transformer_lm": "models.language.transformer_lm:build",
        "dlrm": "models.recommenders.dlrm:build",
        "deepfm": "models.recommenders.deepfm:build",
        "matrix_factorization": "models.recommenders.matrix_factorization:build",
        "ncf": "models.recommenders.ncf:build",
        "two_tower": "models.recommenders.two_tower:build",
        "poincare": "models.recommenders.poincare:build",
        "span_qa": "models.question_answering.span_qa:build",
        "lipschitz_one_class": "models.one_class.lipschitz_one_class:build",
    },
    user_files=True,
)


class ModelChoice(Choice):
    """
    Attributes:
        name: One of ours, or your own function as `file.py:name`.
    """

    @pydantic.model_validator(mode="after")
    def _resolve_backbone(self, info: pydantic.ValidationInfo) -> Self:
        """Takes a backbone with a slash and no scheme for a folder, relative to the config file."""
        keys = self.model_extra or {}
        if self.name in MODELS.entries and "/" in str(backbone := keys.get("backbone")):
            keys["backbone"] = schema.resolve_path(str(backbone), info)
        return self


def when_federated(**defaults: Any) -> Callable[[_Build], _Build]:
    """Gives keys of a model's function other defaults under the federated trainer.

    A run's config spells every key out, so whatever opens the run builds the same model.
    """

    def mark(build: _Build) -> _Build:
        vars(build)["federated_defaults"] = defaults
        return build

    return mark


def unguided(build: _Build) -> _Build:
    """Marks a model whose validation loss does not say how well it has trained.

    Its unset rates and length keep their fixed defaults.
    """
    vars(build)["is_guided"] = False
    return build


def model_config(config: Config, *, federated: bool = False) -> Plugin:
    """Returns the function that builds the config's model, with its checked options."""
    choice = config.section("model", ModelChoice)
    build = MODELS.find(choice.name, "model.name")
    defaults = getattr(build, "federated_defaults", {}) if federated else {}
    return with_options(choice.name, build, defaults | (choice.model_extra or {}), "model")
