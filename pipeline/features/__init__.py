"""The types that a feature may have. Each is a `Feature`, and a line here."""

from pipeline.plugins import Registry

FEATURES = Registry(
    "feature type",
    {
        "numeric": "pipeline.features.numbers:Numeric",
        "integer": "pipeline.features.numbers:Integer",
        "categorical": "pipeline.features.categorical:Categorical",
        "image": "pipeline.features.image:Image",
    },
)
