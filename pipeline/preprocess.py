"""Parses records, and has `pipeline.encoders` make a model's numbers of their values."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from pipeline.encoders import ENCODERS, base
from pipeline.encoders.base import ArraySpec
from pipeline.encoders.groups import EncoderGroups
from pipeline.encoders.labels import ExampleWeightEncoder, LabelEncoder
from pipeline.encoders.layout import BY_NAME, BlockLayout
from pipeline.encoders.ops import NUMPY, Ops
from pipeline.encoders.parsing import RecordParser
from pipeline.encoders.windows import AnswerEncoder, WindowEncoder
from pipeline.prepared.manifest import Manifest
from pipeline.questions.windows import ANSWER

#: More is parsed in parts, as an Arrow array holds under 2 GiB.
_MOST_BYTES = 1 << 28


class Batch(NamedTuple):
    """Holds examples as a model takes them. `weight` is 1, or 0 for a row that only pads the batch.

    A dataset's example weights travel among the `features`, under their column's name, so that
    nothing but the training loss has to know of them.
    """

    features: dict[str, Any]
    label: Any
    weight: Any


def map_batches(function: Callable[..., Any], *batches: Batch) -> Batch:
    """Calls `function` with the batches' arrays of each feature, of the label and of the weight."""
    features, labels, weights = zip(*batches, strict=True)
    mapped = {name: function(*(each[name] for each in features)) for name in features[0]}
    return Batch(mapped, function(*labels), function(*weights))


class Preprocessor:
    """Parses serialized examples and encodes their features and label.

    Attributes:
        features: The encoder of each of a model's inputs.
        columns: Those, and the encoders of the example weight and the label, by key in a record.
        groups: The encoders that do the work of those, each for all columns of a kind.
        layout: Which features its batches hold in blocks.
    """

    layout = BY_NAME

    def __init__(self, manifest: Manifest) -> None:
        self.features = {
            name: ENCODERS[info.type](info) for name, info in manifest.features.items()
        }
        self._batched = dict(self.features)
        if manifest.example_weight is not None:
            mean = manifest.example_weight_mean or 1.0
            self._batched[manifest.example_weight] = ExampleWeightEncoder(mean)
        self.columns = dict(self._batched)
        self._label = None
        if manifest.label:
            self._label = manifest.label.column
            self.columns[self._label] = LabelEncoder(manifest.label)
        for name, encoder in self.features.items():
            if isinstance(encoder, WindowEncoder):
                self._label = name + ANSWER
                self.columns[self._label] = AnswerEncoder()
        self.groups = EncoderGroups(self.columns)
        self._parser = RecordParser(self.groups.stored, self.groups.members)

    def in_blocks(self, layout: BlockLayout) -> Self:
        """Returns the same preprocessor, with batches in this layout."""
        other = copy.copy(self)
        other.layout = layout
        return other

    @property
    def example_spec(self) -> Batch:
        """Holds an `ArraySpec` for each array of one example."""
        scalar = ArraySpec((), np.float32)
        label = self.columns[self._label].spec if self._label else scalar
        features = {name: encoder.spec for name, encoder in self._batched.items()}
        return Batch(self.layout.specs(features), label, scalar)

    @functools.cached_property
    def example_bytes(self) -> int:
        features, label, weight = self.example_spec
        return sum(spec.nbytes for spec in (*features.values(), label, weight))

    def __call__(self, records: Sequence[bytes]) -> Batch:
        """Returns the records as a batch of NumPy arrays, each with a weight of 1."""
        if (half := len(records) // 2) and sum(map(len, records)) > _MOST_BYTES:
            halves = self(records[:half]), self(records[half:])
            return map_batches(lambda *arrays: np.concatenate(arrays), *halves)
        with np.errstate(all="ignore"):  # Missing values go through the arithmetic as well.
            return self.encode(self.parse(records), np.ones(len(records), np.float32), NUMPY)

    def parse(self, records: Sequence[bytes]) -> dict[str, Any]:
        """Returns the values that each encoder of `groups` takes."""
        values = self._parser(records)
        for key, twin in self.groups.twins.items():
            values[key] = base.exact(values[key], values.pop(twin), NUMPY)
        return values

    def encode(self, values: Mapping[str, Any], weight: Any, ops: Ops) -> Batch:
        encoded = {key: each(values[key], ops) for key, each in self.groups.encoders.items()}
        features = self.groups.layout.rearranged(encoded, self._batched, self.layout, ops)
        return Batch(features, encoded[self._label] if self._label else weight * 0, weight)
