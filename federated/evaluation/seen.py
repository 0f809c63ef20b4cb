"""Finds which clients have taken part so far, by replaying the cohorts."""

from collections.abc import Callable, Iterable

from federated.sampling import Cohort


class Seen:
    """Tracks who has taken part among `ids` only, so memory does not grow with the population."""

    def __init__(self, cohorts: Callable[[int], Cohort], ids: Iterable[str]) -> None:
        self._cohorts, self._waiting = cohorts, set(ids)
        self._first_round: dict[str, int] = {}
        self._replayed = 0

    def by(self, round: int) -> set[str]:
        """Returns the ids that sent an update in `round` or before it."""
        while self._waiting and self._replayed < round:
            self._replayed += 1
            came = self._waiting.intersection(c.id for c in self._cohorts(self._replayed).clients)
            self._first_round |= dict.fromkeys(came, self._replayed)
            self._waiting -= came
        return {id for id, first in self._first_round.items() if first <= round}
