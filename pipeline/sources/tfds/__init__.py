"""Defines the `tfds` source. TensorFlow Datasets is imported only once such a source is read."""

from pipeline.sources.tfds.source import TfdsSource

__all__ = ["TfdsSource"]
