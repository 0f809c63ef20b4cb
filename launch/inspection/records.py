"""Parses `tf.train.Example` with protobuf alone."""

import functools
from collections.abc import Iterable
from typing import Any

from google.protobuf import (  # type: ignore[import-untyped, unused-ignore]
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
)

_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: 3 type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: 3 type: TYPE_FLOAT } }
message_type { name: "Integers" field { name: "value" number: 1 label: 3 type: TYPE_INT64 } }
message_type {
  name: "Feature"
  field { name: "bytes" number: 1 type_name: "Bytes" }
  field { name: "floats" number: 2 type_name: "Floats" }
  field { name: "integers" number: 3 type_name: "Integers" }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: 3 type_name: "FeatureEntry" }
  nested_type {
    name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" }
  }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


def decode(record: bytes) -> dict[str, list[Any]]:
    features = _example().FromString(record).features.feature
    return {name: _items(feature) for name, feature in features.items()}


def values(records: Iterable[bytes], name: str) -> list[Any]:
    """The one value that each record has under `name`."""
    return [_items(_example().FromString(record).features.feature[name])[0] for record in records]


def _items(feature: Any) -> list[Any]:
    return list(feature.bytes.value or feature.floats.value or feature.integers.value)


@functools.cache
def _example() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
