"""Defines tf.train.Example without TensorFlow, for protobuf's runtime and for ptars.

ptars converts whole Arrow columns from and to protobuf, with no Python object a row.
"""

import functools
from typing import Any

import ptars
from google.protobuf import (  # type: ignore[import-untyped]
    descriptor_pb2,
    descriptor_pool,
    message_factory,
)

_Field = descriptor_pb2.FieldDescriptorProto
#: Each message's fields, numbered from 1. Brackets mark a repeated one.
_MESSAGES: dict[str, dict[str, Any]] = {
    "BytesList": {"value": [_Field.TYPE_BYTES]},
    "FloatList": {"value": [_Field.TYPE_FLOAT]},
    "Int64List": {"value": [_Field.TYPE_INT64]},
    "Feature": {"bytes_list": "BytesList", "float_list": "FloatList", "int64_list": "Int64List"},
    "Entry": {"key": _Field.TYPE_STRING, "value": "Feature"},
    # On the wire, a map is its entries, and messages that were joined repeat their fields.
    "Features": {"feature": ["Entry"]},
    "Example": {"features": ["Features"]},
    # For reading in parts: an `Example` whose entries stay serialized.
    "CutFeatures": {"feature": [_Field.TYPE_BYTES]},
    "CutExample": {"features": ["CutFeatures"]},
    # For writing in parts: `Features` of one entry, and an `Example` around serialized `Features`.
    "OneFeature": {"feature": "Entry"},
    "Envelope": {"features": [_Field.TYPE_BYTES]},
}


@functools.cache
def message(name: str) -> Any:
    """Returns the class of one of the messages above."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for each, fields in _MESSAGES.items():
        declared = file.message_type.add(name=each)
        for number, (key, kind) in enumerate(fields.items(), 1):
            field = declared.field.add(name=key, number=number, label=_Field.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, (kind,) = _Field.LABEL_REPEATED, kind
            if isinstance(kind, str):
                field.type_name, kind = f".{kind}", _Field.TYPE_MESSAGE
            field.type = kind
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


@functools.cache
def converter(name: str) -> Any:
    """Its `record_batch_to_array` serializes such messages, and `array_to_record_batch` parses."""
    descriptor = message(name).DESCRIPTOR
    return ptars.HandlerPool([descriptor.file]).get_for_message(descriptor)


def features_of(record: bytes) -> dict[str, Any]:
    """Parses one record into its tf.train.Features, by key."""
    parts = message("Example").FromString(record).features
    return {entry.key: entry.value for part in parts for entry in part.feature}
