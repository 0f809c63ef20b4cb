"""Reads TFRecord files of tf.train.Example without TensorFlow."""

from pipeline.sources.tfrecord.source import TfrecordSource

__all__ = ["TfrecordSource"]
