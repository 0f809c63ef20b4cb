"""Chooses how a federated run is scored."""

from collections.abc import Callable
from typing import Any

from federated.assembly import Assembly
from federated.config import FederatedConfig
from training.evaluation import Evaluator
from training.experiment import Experiment
from training.trees import Tree


def scorer(
    experiment: Experiment, settings: FederatedConfig, assembly: Assembly, pooled: Evaluator
) -> Callable[[Tree, str], dict[str, Any]]:
    return pooled
