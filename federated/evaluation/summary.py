"""Summarizes how each metric is spread over clients."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from models.metrics import naming

Metrics = Mapping[str, float]

_COUNTS = ("clients", "nonfinite_clients", "improved_clients")
_HIGHER_IS_BETTER = {
    **dict.fromkeys(("accuracy", "auc"), True),
    **dict.fromkeys(
        ("loss", "weighted_loss", "rmse", "mae", "perplexity", "bigram_perplexity"), False
    ),
}


def summarize(clients: Sequence[Metrics]) -> dict[str, Any]:
    """Summarizes each metric over clients. Every client counts alike, whatever its size."""
    if not clients:
        return {"clients": 0}
    clients = [naming.apart(client, _COUNTS) for client in clients]
    summary: dict[str, Any] = {
        "clients": len(clients),
        "nonfinite_clients": sum(not math.isfinite(client["loss"]) for client in clients),
        "examples": sum(client["examples"] for client in clients),
    }
    for name in dict.fromkeys(name for client in clients for name in client if name != "examples"):
        values = [_score(client, name) for client in clients if name in client]
        rises = "hit_rate_" in name or "ndcg_" in name or name == "window_accuracy"
        summary[name] = _spread(np.array(values), rises or _HIGHER_IS_BETTER.get(name))
        if len(values) < len(clients):  # A client with one class has no AUC.
            summary[name]["clients"] = len(values)
    return summary


def _score(client: Metrics, name: str) -> float:
    """Returns NaN for a model that diverged, which would still be right by chance."""
    return client[name] if math.isfinite(client["loss"]) else math.nan


def _spread(values: np.ndarray, higher_is_better: bool | None) -> dict[str, float]:
    # A client that diverged ranks last. To leave it out would flatter the rest.
    values = np.sort(np.where(np.isnan(values), -np.inf if higher_is_better else np.inf, values))
    tenth = math.ceil(len(values) / 10)
    lowest, highest = float(values[:tenth].mean()), float(values[-tenth:].mean())
    middle = {"mean": float(values.mean()), "median": float(np.median(values))}
    if higher_is_better is None:  # A metric of the user's own task.
        return {**middle, "lowest_tenth": lowest, "highest_tenth": highest}
    return {**middle, "worst_tenth": lowest if higher_is_better else highest}
