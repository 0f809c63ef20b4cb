"""Defines tf.train.Example without TensorFlow, which would cost each worker seconds to import."""

import functools
from typing import Any

from google.protobuf import (  # type: ignore[import-untyped]
    descriptor_pb2,
    descriptor_pool,
    message_factory,
)

_Field = descriptor_pb2.FieldDescriptorProto
_ONE, _MANY = _Field.LABEL_OPTIONAL, _Field.LABEL_REPEATED


@functools.cache
def example_class() -> Any:
    """Returns the message class, with only the lists of bytes and of floats that Adult needs."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, kind in (("BytesList", _Field.TYPE_BYTES), ("FloatList", _Field.TYPE_FLOAT)):
        file.message_type.add(name=name).field.add(name="value", number=1, label=_MANY, type=kind)
    feature = file.message_type.add(name="Feature")
    feature.field.add(name="bytes_list", number=1, label=_ONE, type_name=".BytesList")
    feature.field.add(name="float_list", number=2, label=_ONE, type_name=".FloatList")
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, label=_ONE, type=_Field.TYPE_STRING)
    entry.field.add(name="value", number=2, label=_ONE, type_name=".Feature")
    features.field.add(name="feature", number=1, label=_MANY, type_name=".Features.FeatureEntry")
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, label=_ONE, type_name=".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
