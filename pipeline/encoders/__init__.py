"""Turns stored raw values into a model's numbers, with what the train split showed.

This is the only code that applies statistics and vocabularies. Each encoder is written once, in
the operations of `ops`, and so runs on NumPy as well as inside a TensorFlow graph.
"""

from collections.abc import Callable, Mapping

from pipeline.encoders.base import Encoder
from pipeline.encoders.dates import DateEncoder
from pipeline.encoders.ids import MultiEncoder, category_encoder
from pipeline.encoders.images import ImageEncoder
from pipeline.encoders.numbers import VectorEncoder, number_encoder
from pipeline.encoders.text import text_encoder
from pipeline.encoders.windows import WindowEncoder
from pipeline.prepared.manifest import FeatureInfo

ENCODERS: Mapping[str, Callable[[FeatureInfo], Encoder]] = {
    "numeric": number_encoder,
    "integer": number_encoder,
    "categorical": category_encoder,
    "multi": MultiEncoder,
    "text": text_encoder,
    "vector": VectorEncoder,
    "date": DateEncoder,
    "image": ImageEncoder,
    "windows": WindowEncoder,
}
