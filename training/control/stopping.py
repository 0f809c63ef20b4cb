"""Implements early stopping."""

import math

from training.control.config import EarlyStopping
from training.runs.writers import Row


class Patience:
    """Counts the evaluations `waited` since the metric last beat its `record` by `min_delta`."""

    def __init__(self, settings: EarlyStopping | None) -> None:
        self._settings = settings
        self.record, self.waited = math.inf, 0

    @property
    def is_spent(self) -> bool:
        return self._settings is not None and self.waited >= self._settings.patience

    def observe(self, row: Row) -> None:
        if self._settings:
            cost = self._settings.cost(row)
            if cost < self.record - self._settings.min_delta:
                self.record, self.waited = cost, 0
            else:
                self.waited += 1
