"""Stops a run that its clients no longer train.

The guard of the loss cannot see this. An update that is left out, zeroed or clipped does the
weights no harm, so their loss stays about that of a guess.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

from federated.config import FederatedConfig
from federated.sampling import Cohort, Participant
from training.control.guard import Divergence
from training.runs.writers import Row

EXPLOSION = 1000
#: A window has at least so many of both, so that a few odd clients in a row do not fill it.
_ROUNDS, _UPDATES = 5, 20
_LOWER_RATE = "Lower federated.client_optimizer.learning_rate"


def exploded(loss: Any, examples: Any, first: Any) -> Any:
    """Tells whether a summed loss is far above the `first` mean loss, taken as at least 1.

    It takes numbers, arrays or tensors. A loss that is NaN is for the caller to check.
    """
    bound = EXPLOSION * examples
    return (loss > bound) & (loss > bound * abs(first))


class LostUpdates:
    """Judges the latest rounds by their rows, so a resumed run needs no state to go on.

    Args:
        population: How many clients there are.
        is_static: Whether a learning rate of 0 asks for a model that does not move.
    """

    def __init__(
        self,
        settings: FederatedConfig,
        cohort: Callable[[int], Cohort],
        population: int,
        *,
        is_static: bool,
    ) -> None:
        self._settings, self._cohort = settings, cohort
        self._population, self._is_static = population, is_static
        self._window: collections.deque[Row] = collections.deque()
        self._participants: dict[int, Sequence[Participant]] = {}
        #: The last round, and the updates in the window and how many of them were lost.
        self._round = self._updates = self._lost = 0
        self._is_first_window, self._is_trained, self._saw_faults = True, False, False
        #: The round in which a faulty client may have spoilt the model for all the others.
        self._poisoned_round: int | None = None
        #: Exact counts must not choose a private run's last checkpoint. It keeps all or none.
        self._waits = bool(settings.privacy) and settings.max_loss_growth == "auto"

    def add(self, row: Row) -> None:
        if row["round"] != self._round + 1:  # The rows between were deleted, and may have trained.
            self._is_first_window, self._is_trained = False, True
        self._round = int(row["round"])
        if not row["clients"]:
            return
        is_applied = row["clients"] > _lost(row) and (row["model_delta_l2_norm"] or self._is_static)
        self._is_trained |= bool(is_applied)
        self._saw_faults |= bool(row.get("faulty_clients"))
        if self._saw_faults and row["model_delta_l2_norm"]:
            self._poisoned_round = self._poisoned_round or self._round
        self._window.append(row)
        self._count(row, 1)
        while (
            len(self._window) > _ROUNDS and self._updates - self._window[0]["clients"] >= _UPDATES
        ):
            oldest = self._window.popleft()
            self._count(oldest, -1)
            self._participants.pop(int(oldest["round"]), None)
            self._is_first_window = False

    def check(self, *, is_last: bool) -> Divergence | None:
        return None if self._waits else self._check(is_last=is_last)

    def review(self) -> Divergence | None:
        return self._check(is_last=True) if self._waits and self._round else None

    def _check(self, *, is_last: bool) -> Divergence | None:
        settings = self._settings
        if settings.max_loss_growth is not None and self._poisoned_round in (None, self._round):
            # Kept while they are at hand: fedbuff's clock goes back only by starting anew.
            if participants := self._cohort(self._round).participants:
                self._participants[self._round] = participants
            is_full = len(self._window) >= _ROUNDS and self._updates >= _UPDATES
            if (
                self._lost
                and (is_full or is_last or self._poisoned_round)
                and (divergence := self._mostly_lost())
            ):
                return divergence
        is_exempt = self._saw_faults or (settings.privacy and settings.max_loss_growth is None)
        return self._untrained() if is_last and not (self._is_trained or is_exempt) else None

    def _count(self, row: Row, sign: int) -> None:
        self._updates += sign * int(row["clients"])
        self._lost += sign * _lost(row)

    def _mostly_lost(self) -> Divergence | None:
        rows, lost = self._window, self._lost
        # The rounds from before a resume are sampled again.
        for round in sorted({int(row["round"]) for row in rows} - self._participants.keys()):
            self._participants[round] = self._cohort(round).participants
        participants = [participant for each in self._participants.values() for participant in each]
        examples = sum(row.get("lost_examples", 0) for row in rows)
        cause = f"{lost:,} of the last {len(participants):,} updates"
        if not self._is_most(lost, participants, lambda participant: 1):
            # Under privacy no client may count for more than another.
            if self._settings.privacy or not self._is_most(examples, participants, _examples):
                return None
            cause += f", with {examples / sum(map(_examples, participants)):.0%} of the examples,"
        return self._diverged(cause)

    def good_until(self, done: int) -> int | None:
        if self._round < done - 1:  # The rows between were deleted, and may have trained.
            return None
        if not self._is_trained:
            return 0
        if self._waits:
            return None
        lossy = (int(row["round"]) - 1 for row in self._window if _lost(row))
        return next(lossy, None) if self._is_first_window else None

    def _is_most(
        self, lost: float, participants: Sequence[Participant], size: Callable[[Participant], int]
    ) -> bool:
        """Tells whether half or more is `lost`, beyond what faults and one odd client explain."""
        honest: collections.Counter[str] = collections.Counter()
        for participant in participants:
            honest[participant.client.id] += 0 if participant.faulty else size(participant)
        total = sum(map(size, participants))
        odd = max(honest.values()) if self._population > 1 else 0
        return lost - (total - honest.total()) - odd >= max(total - lost, 1)

    def _untrained(self) -> Divergence:
        if self._window and self._lost == self._updates:
            return self._diverged("all the updates")
        cause = "no client sent an update"
        remedy = "Lower federated.dropout or stragglers, or raise clients_per_round or rounds"
        if self._window:
            cause = "no round changed the model"
            remedy = "Raise the learning rates, or make federated.aggregator less coarse"
        return Divergence(cause, verb="failed", remedy=remedy)

    def _diverged(self, updates: str) -> Divergence:
        cause, remedy = f"{updates} came from clients whose training diverged", _LOWER_RATE
        if any(x for row in self._window for name, x in row.items() if "zeroed_clients" in name):
            cause += ", or were zeroed"
            remedy += " or raise the norm of zeroing"
        return Divergence(cause, remedy=remedy)


def _lost(row: Row) -> int:
    return int(row.get("lost_clients", row["nonfinite_clients"]))


def _examples(participant: Participant) -> int:
    return participant.client.examples
