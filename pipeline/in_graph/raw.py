"""Takes a served model's inputs, which no job has trimmed or cleared of markers such as `?`."""

import keyword
import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from pipeline import spellings
from pipeline.encoders.base import Encoder
from pipeline.encoders.groups import EncoderGroups
from pipeline.encoders.layout import BY_NAME, BlockLayout
from pipeline.encoders.parsing import MISSING
from pipeline.encoders.served import ServedList
from pipeline.in_graph import spelling
from pipeline.in_graph.ops import GraphOps, feature_of
from pipeline.new_rows.delimited import trained_dialect
from pipeline.prepared import origins
from pipeline.prepared.manifest import Dialect, FeatureInfo, Manifest
from pipeline.sources import kinds
from pipeline.sources.base import Column
from pipeline.sources.csv.rows import NULL
from pipeline.sources.names import loose

#: Ends the name of an input that takes other values than the raw column of its feature holds.
PREPARED = "_prepared"

_KINDS: dict[str, Any] = {
    "numeric": "number",
    "vector": "number",
    "integer": "integer",
    "date": "time",
}
_SPACE = "".join(rf"\x{{{code:x}}}" for code in range(0x3001) if chr(code).isspace())
_OUTER_SPACES = f"^[{_SPACE}]+|[{_SPACE}]+$"


class RawInputs:
    """Encodes features from columns or from records, in ops that a saved graph can carry.

    Attributes:
        names: For each feature, the name of its input in a signature.
        markers: For each feature, what stands for a missing value, beside empty text and NaN.
        prepared: The features that it takes only as the job's steps leave them.
    """

    def __init__(self, manifest: Manifest, encoders: Mapping[str, Encoder]) -> None:
        self._features, self.encoders = manifest.features, encoders
        self._label = manifest.config.get("label") or {}
        pairs = self._label.get("map", {}).items()
        self._label_map = {cell: new for old, new in pairs for cell in spellings.meant_by([old])}
        self._respells = manifest.text_form is not None
        self._histories = manifest.config.get("history") or {}
        sources = {feature: origins.source_of(manifest, feature) for feature in sorted(encoders)}
        self.prepared = [feature for feature, source in sources.items() if source is None]
        self.markers = _markers_by_feature(sources, manifest)
        self.names = _identifiers(sources, self.prepared)
        self._groups = EncoderGroups(encoders, apart=lambda feature: tuple(self.markers[feature]))
        self._ops = GraphOps(self._groups.encoders.values())

    @property
    def tables(self) -> list[tf.lookup.StaticHashTable]:
        return list(self._ops.tables.values())

    @property
    def specs(self) -> dict[str, tf.TensorSpec]:
        """Describes a batch of columns, by input name."""
        return {name: self._spec(feature) for feature, name in self.names.items()}

    def parse(self, records: tf.Tensor) -> dict[str, Any]:
        return self._ops.parse(records, self._groups)

    def from_stored(
        self, stored: Mapping[str, Any], layout: BlockLayout = BY_NAME
    ) -> dict[str, tf.Tensor]:
        """Encodes values that a source has read, and so are clean already, in this `layout`."""
        encoded = {key: self._encode(key, values) for key, values in stored.items()}
        return self._groups.layout.rearranged(encoded, self.encoders, layout, self._ops)

    def truncated(self, stored: Mapping[str, Any]) -> tf.Tensor | None:
        """Returns which rows a default length cuts, or None if no feature has one."""
        lists = {name: e for name, e in self.encoders.items() if isinstance(e, ServedList)}
        flags = [encoder.is_truncated(stored[name], self._ops) for name, encoder in lists.items()]
        return tf.reduce_any(flags, axis=0) if flags else None

    def read_examples(self, records: tf.Tensor) -> dict[str, Any]:
        """Returns the stored values of a caller's records."""
        stored = self._ops.parse(records, self._groups, strict=True)
        return {name: self._clean(name, x) for name, x in stored.items()}

    def read_columns(self, columns: Mapping[str, tf.Tensor]) -> dict[str, Any]:
        """Returns the stored values of a caller's columns."""
        stored = {}
        for key, encoder in self._groups.encoders.items():
            if members := self._groups.members.get(key):
                values = tf.stack([columns[self.names[feature]] for feature in members], axis=1)
            else:
                values = columns[self.names[key]]
            if encoder.stored.shape is None:
                values = tf.RaggedTensor.from_tensor(values)
            stored[key] = self._clean(key, values)
            if self._label_map and self._lists_labels(key):
                stored[key] = tf.ragged.map_flat_values(self._mapped, stored[key])
        return stored

    def _lists_labels(self, feature: str) -> bool:
        column = self._histories.get(feature, {}).get("column")
        return column is not None and loose(column) == loose(self._label["column"])

    def _mapped(self, labels: tf.Tensor) -> tf.Tensor:
        """Records hold a history of labels after `label.map`, and a caller's column before it."""
        matches = labels[:, None] == tf.constant(list(self._label_map))
        new = tf.gather(list(self._label_map.values()), tf.argmax(matches, axis=1))
        return tf.where(tf.reduce_any(matches, axis=1), new, labels)

    def _spec(self, feature: str) -> tf.TensorSpec:
        encoder, name = self.encoders[feature], self.names[feature]
        if self._features[feature].shape:
            return tf.TensorSpec([None, *encoder.spec.shape], tf.uint8, name)
        stored = feature_of(encoder.stored)
        shape = getattr(stored, "shape", [None])  # A list has any length.
        dtype = tf.float64 if encoder.takes_float64 else stored.dtype
        return tf.TensorSpec([None, *shape], dtype, name)

    def _encode(self, key: str, values: Any) -> tf.Tensor:
        if values.dtype == tf.uint8:  # Pixels that are no longer packed.
            return values
        if key in self._histories:  # Of other lists, the first items count.
            values = values[:, -self._histories[key]["length"] :]
        return self._groups.encoders[key](values, self._ops)

    def _clean(self, key: str, values: Any) -> Any:
        if members := self._groups.members.get(key):  # They are all cleaned as the first is.
            cells = self._clean(members[0], tf.reshape(values, [-1]))
            return tf.reshape(cells, [-1, len(members)])
        feature = key
        if self._features[feature].type == "windows":  # Ids, and no cells of a file.
            return values
        if isinstance(values, tf.RaggedTensor):
            items = values.with_values(self._clean(feature, values.values))
            return tf.ragged.boolean_mask(items, tf.not_equal(items, ""))
        if self._features[feature].shape:
            return values
        bare, verbatim = values, bool(self._features[feature].verbatim)
        if values.dtype == tf.string:
            values = spelling.canonical(values, verbatim=verbatim) if self._respells else values
            bare = tf.strings.regex_replace(values, _OUTER_SPACES, "")
            values = values if verbatim else bare
        missing = tf.constant(MISSING[np.dtype(values.dtype.as_numpy_dtype).name], values.dtype)
        if markers := self.markers[feature]:
            is_marker = bare[..., None] == tf.constant(markers, values.dtype)
            values = tf.where(tf.reduce_any(is_marker, axis=-1), missing, values)
        if values.shape.rank == 2:  # A vector is there whole, or not at all.
            gaps = tf.reduce_any(self._ops.is_missing(values), axis=1, keepdims=True)
            values = tf.where(gaps, missing, values)
        return values


def _markers_by_feature(
    sources: Mapping[str, Mapping[str, Any] | None], manifest: Manifest
) -> dict[str, list[Any]]:
    """Reads the markers once for all the features of a source that would read them alike."""
    markers: dict[str, list[Any]] = {}
    known: dict[Hashable, list[Any]] = {}
    for feature, source in sources.items():
        info = manifest.features[feature]
        reading = id(source) if source else None, info.type, info.format, len(info.means or ())
        if reading not in known:
            known[reading] = _markers(source or {}, info, manifest)
        markers[feature] = known[reading]
    return markers


def _markers(source: Mapping[str, Any], info: FeatureInfo, manifest: Manifest) -> list[Any]:
    """Returns the source's markers as a caller would pass them, read like any other cell."""
    markers = [marker.strip() for marker in source.get("missing", ())]
    # A marker stands for a whole cell, and not for one of its numbers.
    if info.shape or len(info.means or ()) > 1:
        return []
    dialect = trained_dialect(manifest) if source is manifest.config["source"] else Dialect()
    if info.type not in _KINDS and manifest.text_form:
        is_delimited = source.get("format") in ("csv", "xlsx")
        markers = (
            spellings.of_markers(markers) + [NULL] * is_delimited + ["NA"] * bool(dialect.bare_na)
        )
    if info.type not in _KINDS or not markers:
        return list(filter(None, markers))
    cells, column = pa.array(markers), Column("", _KINDS[info.type], format=info.format)
    decimals: Any = source.get("decimal") or dialect.decimal or ".,"
    readings = (kinds.convert(cells, column, kinds.Spelling(decimal=mark)) for mark in decimals)
    return pc.coalesce(*(each.values for each in readings)).drop_null().to_pylist()


def _identifiers(features: Iterable[str], prepared: Collection[str]) -> dict[str, str]:
    """Names a signature's inputs to suit Python and a graph, which takes no note of case."""
    names: dict[str, str] = {}
    taken = {"self"}
    plain = {
        feature: re.sub(r"\W", "_", feature, flags=re.ASCII) + PREPARED * (feature in prepared)
        for feature in features
    }
    for feature in sorted(plain, key=lambda feature: plain[feature] != feature):
        name = plain[feature] if plain[feature][:1].isalpha() else f"x{plain[feature]}"
        while name.lower() in taken or keyword.iskeyword(name.lower()) or keyword.iskeyword(name):
            name += "_"
        taken.add(name.lower())
        names[feature] = name
    return names
