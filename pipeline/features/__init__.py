"""Registers the types that a feature may have. Each is a `Feature`, and a line here."""

from pipeline.plugins.registry import Registry

FEATURES = Registry(
    "feature type",
    {
        "numeric": "pipeline.features.numbers:Numeric",
        "integer": "pipeline.features.numbers:Integer",
        "categorical": "pipeline.features.categorical:Categorical",
        "multi": "pipeline.features.multi:Multi",
        "text": "pipeline.features.text:TextFeature",
        "vector": "pipeline.features.vector:Vector",
        "date": "pipeline.features.date:Date",
        "image": "pipeline.features.image:ImageFeature",
        "windows": "pipeline.features.windows:Windows",
    },
)
