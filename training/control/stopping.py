"""Implements early stopping."""

import math

from training.control.config import EarlyStopping
from training.runs.writers import Row


class Patience:
    """Counts the evaluations `waited` since the metric last gained on its `record`."""

    def __init__(self, settings: EarlyStopping | None) -> None:
        self._settings = settings
        self.record, self.waited = math.inf, 0

    @property
    def is_spent(self) -> bool:
        return self._settings is not None and self.waited >= self._settings.patience

    def observe(self, row: Row) -> None:
        if self._settings:
            cost = self._settings.cost(row)
            if self._settings.is_gain(cost, self.record):
                self.record, self.waited = cost, 0
            else:
                self.waited += 1
