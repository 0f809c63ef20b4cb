"""Decides when rows end, and which of them are evaluated and checkpointed."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Says when things happen, in steps or rounds.

    Attributes:
        unit: `step` or `round`.
        per_row: The most that one call to the trainer, and so one row of metrics, covers.
        exact_eval: Whether an evaluation cuts a row short, or waits for its end.
    """

    unit: str
    total: int
    per_row: int
    per_eval: float
    per_checkpoint: int
    exact_eval: bool = True

    def next_stop(self, start: int) -> int:
        return min(self.total, *((start // cut + 1) * cut for cut in self._cuts))

    def evaluates(self, stop: int) -> bool:
        """Tells whether a run of any length is evaluated here. Only such evaluations steer it.

        That goes by the rows of an endless run, so not by where this one ended or was profiled.
        """
        start = max((stop - 1) // cut * cut for cut in self._cuts)
        ends_row = any(stop % cut == 0 for cut in self._cuts)
        return ends_row and stop // self.per_eval > start // self.per_eval

    @property
    def evaluation_keys(self) -> list[str]:
        """Returns the keys of the config that move the evaluations."""
        names = ["eval"] if self.exact_eval else ["eval", "loop", "checkpoint"]
        return [f"{self.unit}s_per_{name}" for name in names]

    @property
    def _cuts(self) -> list[int]:
        return [self.per_row, self.per_checkpoint] + [int(self.per_eval)] * self.exact_eval
