"""Reads and encodes data in TensorFlow's own ops, for the tf.data reader and for exports."""
