"""Turn stored raw values into a model's numbers, with what the train split showed.

This is the only code that applies statistics and vocabularies. It uses core TensorFlow ops, so
that a saved graph can carry it.
"""

from collections.abc import Callable, Mapping

from pipeline.encoders.base import Encoder
from pipeline.encoders.dates import DateEncoder
from pipeline.encoders.ids import CategoryEncoder, MultiEncoder, TextEncoder
from pipeline.encoders.images import ImageEncoder
from pipeline.encoders.numbers import VectorEncoder, number_encoder
from pipeline.manifest import FeatureInfo

ENCODERS: Mapping[str, Callable[[FeatureInfo], Encoder]] = {
    "numeric": number_encoder,
    "integer": number_encoder,
    "categorical": CategoryEncoder,
    "multi": MultiEncoder,
    "text": TextEncoder,
    "vector": VectorEncoder,
    "date": DateEncoder,
    "image": ImageEncoder,
}
