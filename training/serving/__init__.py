"""Evaluates, predicts with and exports a trained run, central or federated.

Importing this package needs no TensorFlow, and leaves Keras's back end open.
"""

from training.serving.in_tensorflow import export, predict
from training.serving.scores import evaluate

__all__ = ["evaluate", "export", "predict"]
