"""The `model` section. A model's own keys are the keyword parameters of its function."""

from pipeline.config import Config
from pipeline.plugins import Choice, Plugin, Registry

MODELS = Registry(
    "model",
    {
        "linear": "models.linear:build",
        "mlp": "models.mlp:build",
        "cnn": "models.cnn:build",
    },
    user_files=True,
)


def model_config(config: Config) -> Plugin:
    """The function that builds the config's model, with its checked options."""
    return MODELS.bind(config.section("model", Choice), "model")
