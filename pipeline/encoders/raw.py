"""A served model's inputs: values that no job has trimmed, or cleared of markers such as `?`."""

import keyword
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import tensorflow as tf

from pipeline.encoders import base
from pipeline.encoders.base import Encoder
from pipeline.manifest import Manifest
from pipeline.sources import values as cells

_SPACE = "".join(rf"\x{{{code:x}}}" for code in range(0x3001) if chr(code).isspace())
_OUTER_SPACES = f"^[{_SPACE}]+|[{_SPACE}]+$"


class RawInputs:
    """Encodes features from columns or from records, in ops that a saved graph can carry.

    Attributes:
        names: For each feature, the name of its input in a signature.
        markers: What stands for a missing value, beside empty text and NaN.
    """

    def __init__(self, manifest: Manifest, encoders: Mapping[str, Encoder]) -> None:
        self._features, self.encoders = manifest.features, encoders
        config = manifest.config
        self._histories = config.get("history") or {}
        # Nothing records which features came through these steps, and so had other markers.
        has_steps = config.get("join") or config.get("transform")
        markers = () if has_steps else config["source"].get("missing", ())
        self.markers = [marker.strip() for marker in markers]
        self.names = _identifiers(sorted(encoders))

    @property
    def tables(self) -> list[tf.lookup.StaticHashTable]:
        return [each.table for each in self.encoders.values() if each.table is not None]

    @property
    def specs(self) -> dict[str, tf.TensorSpec]:
        """A batch of columns, by input name."""
        return {name: self._spec(feature) for feature, name in self.names.items()}

    def parse(self, records: tf.Tensor) -> dict[str, Any]:
        return tf.io.parse_example(records, {n: e.stored for n, e in self.encoders.items()})

    def from_stored(self, stored: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """For values that a source has read, and so are clean already."""
        return {feature: self._encode(feature, values) for feature, values in stored.items()}

    def from_examples(self, records: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.from_stored({n: self._clean(n, x) for n, x in self.parse(records).items()})

    def from_columns(self, columns: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        stored = {}
        for feature, name in self.names.items():
            values = columns[name]
            if isinstance(self.encoders[feature].stored, tf.io.RaggedFeature):
                values = tf.RaggedTensor.from_tensor(values)
            stored[feature] = self._clean(feature, values)
        return self.from_stored(stored)

    def _spec(self, feature: str) -> tf.TensorSpec:
        encoder, name = self.encoders[feature], self.names[feature]
        if self._features[feature].shape:
            return tf.TensorSpec([None, *encoder.spec.shape], tf.uint8, name)
        shape = getattr(encoder.stored, "shape", [None])  # A list has any length.
        return tf.TensorSpec([None, *shape], encoder.stored.dtype, name)

    def _encode(self, feature: str, values: Any) -> tf.Tensor:
        if values.dtype == tf.uint8:  # Pixels that are no longer packed.
            return values
        if feature in self._histories:  # Of other lists, the first items count.
            values = values[:, -self._histories[feature]["length"] :]
        return self.encoders[feature](values)

    def _clean(self, feature: str, values: Any) -> Any:
        if self._features[feature].type == "windows":  # Ids, and no cells of a file.
            return values
        if isinstance(values, tf.RaggedTensor):
            items = values.with_values(self._clean(feature, values.values))
            return tf.ragged.boolean_mask(items, tf.not_equal(items, ""))
        if self._features[feature].shape:
            return values
        if values.shape.rank == 2:  # A vector is there whole, or not at all.
            gaps = tf.reduce_any(base.is_missing(values), axis=1, keepdims=True)
            return tf.where(gaps, base.MISSING[tf.float32], values)
        markers: Any = self.markers
        bare = values
        if values.dtype == tf.string:
            bare = tf.strings.regex_replace(values, _OUTER_SPACES, "")
            values = values if self._features[feature].verbatim else bare
            markers = list(filter(None, markers))
        else:
            kind = "integer" if values.dtype == tf.int64 else "number"
            markers = (
                cells.convert(pa.array(markers, pa.string()), kind).values.drop_null().tolist()
            )
        if not markers:
            return values
        marked = tf.reduce_any(bare[:, None] == tf.constant(markers, values.dtype), axis=1)
        return tf.where(marked, tf.constant(base.MISSING[values.dtype], values.dtype), values)


def _identifiers(features: Iterable[str]) -> dict[str, str]:
    """A signature's names must suit Python and a graph, which also takes no note of case."""
    names: dict[str, str] = {}
    taken = {"self"}
    plain = {feature: re.sub(r"\W", "_", feature, flags=re.ASCII) for feature in features}
    for feature in sorted(plain, key=lambda feature: plain[feature] != feature):
        name = plain[feature] if plain[feature][:1].isalpha() else f"x{plain[feature]}"
        while name.lower() in taken or keyword.iskeyword(name.lower()) or keyword.iskeyword(name):
            name += "_"
        taken.add(name.lower())
        names[feature] = name
    return names
