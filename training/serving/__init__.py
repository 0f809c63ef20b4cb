"""Evaluates, predicts with and exports a trained run, central or federated."""

from training.serving.exports import export
from training.serving.predictions import predict
from training.serving.scores import evaluate

__all__ = ["evaluate", "export", "predict"]
