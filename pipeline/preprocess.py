"""Parses records, and has `pipeline.encoders` make a model's numbers of their values."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.encoders import ENCODERS, base
from pipeline.encoders.base import ArraySpec
from pipeline.encoders.labels import ExampleWeightEncoder, LabelEncoder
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
    """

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
        self._parser = RecordParser(base.stored_columns(self.columns))

    @property
    def example_spec(self) -> Batch:
        """Holds an `ArraySpec` for each array of one example."""
        scalar = ArraySpec((), np.float32)
        label = self.columns[self._label].spec if self._label else scalar
        return Batch({name: e.spec for name, e in self._batched.items()}, label, scalar)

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
        """Returns the values that each encoder of `columns` takes."""
        values = self._parser(records)
        for name, key in base.float64_twins(self.columns).items():
            values[name] = base.exact(values[name], values.pop(key), NUMPY)
        return values

    def encode(self, values: Mapping[str, Any], weight: Any, ops: Ops) -> Batch:
        label = self.columns[self._label](values[self._label], ops) if self._label else weight * 0
        features = {name: encoder(values[name], ops) for name, encoder in self._batched.items()}
        return Batch(features, label, weight)
