"""Scores models within each client, so that scores of different clients' models never mix."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from federated.divergence import exploded
from launch.report import intervals
from launch.report.intervals import Gap, Replicates, Uncertainty
from launch.report.metrics import Metric, ranked
from launch.report.runs import StoredRun
from launch.report.scores import is_finite

#: With fewer examples in the median client, a share can take only a few values. The loss can any.
_FEW_EXAMPLES = 10

LONGER_ALONE = "for more, raise federated.train_alone.steps."

#: The scores of `each` client and their `replicates`, as `baselines.json` has them.
Scores = Mapping[str, Any]


def client_metric(models: Sequence[Scores]) -> Metric:
    """Returns the most telling metric that most examples' clients have. AUC needs both classes."""
    clients = [client for scores in models for client in scores["each"]]
    total = sum(client["examples"] for client in clients)
    keys = {key for client in clients for key in client}
    keys = {k for k in keys if 2 * sum(c["examples"] for c in clients if k in c) > total}
    if statistics.median(client["examples"] for client in clients) < _FEW_EXAMPLES:
        keys -= {"auc", "accuracy"}
    if "weighted_loss" in keys:  # Class weights give up accuracy on purpose, as they do plain loss.
        keys -= {"accuracy"}
    return ranked(keys)[0]


def without_exploded(run: StoredRun) -> StoredRun:
    """Counts a client's own model as diverged if its loss is out of all proportion to the run's."""
    sample = dict(run.baselines.get("clients", {}))
    if "alone" not in sample:
        return run

    def checked(own: Scores, shared: Scores) -> Scores:
        losses = own["loss"], shared["loss"]
        if all(map(is_finite, losses)) and exploded(losses[0], 1, losses[1]):
            return dict.fromkeys(own) | {"examples": own["examples"]}
        return own

    for name in sample.keys() & {"alone", "fine_tuned"}:
        each = list(map(checked, sample[name]["each"], sample["run"]["each"]))
        sample[name] = {**sample[name], "each": each}
    return dataclasses.replace(run, baselines={**run.baselines, "clients": sample})


def replicates_of(scores: Scores, place: int, metric: Metric) -> Replicates:
    """Returns one client's replicates. Only a site has any."""
    return scores["replicates"][place].get(metric.key, []) if "replicates" in scores else []


def mean_within(scores: Scores, metric: Metric) -> float | None:
    """Returns the mean over the clients that have the metric, weighted by their examples."""
    each = [client for client in scores["each"] if metric.key in client]
    if not each or not all(is_finite(client[metric.key]) for client in each):
        return None
    return statistics.fmean([x[metric.key] for x in each], [x["examples"] for x in each])


@dataclasses.dataclass(frozen=True)
class AloneComparison:
    """Compares a run's model with those trained alone, on the `sample` that the run stores."""

    sample: Mapping[str, Any]
    metric: Metric

    @property
    def sides(self) -> tuple[Scores, Scores]:
        """Returns the scores together and alone, with the same knowledge of each client."""
        return self.sample.get("fine_tuned", self.sample["run"]), self.sample["alone"]

    @property
    def differences(self) -> dict[int, float]:
        """Returns the run's score less that alone, by the place of each client that has both."""
        key, each = self.metric.key, (side["each"] for side in self.sides)
        return {
            place: shared[key] - own[key]
            for place, (shared, own) in enumerate(zip(*each, strict=True))
            if is_finite(shared.get(key)) and is_finite(own.get(key))
        }

    def uncertainty_at(self, place: int) -> Uncertainty | None:
        """Returns the uncertainty of one site's difference."""
        ours, theirs = (replicates_of(side, place, self.metric) for side in self.sides)
        return intervals.paired(ours, theirs) if ours and theirs else None

    def gap(self) -> Gap | None:
        """Returns the gap between the means over clients, weighted by their examples."""
        places = list(self.differences)
        # Sites whose rows cannot be resampled are left out. If none's can, whole clients are.
        places = [place for place in places if self.uncertainty_at(place)] or places
        if not places:
            return None
        ours, theirs = (
            np.array([side["each"][place][self.metric.key] for place in places])
            for side in self.sides
        )
        shares = np.array([self.sample["run"]["each"][place]["examples"] for place in places])
        shares = shares / shares.sum()
        sampling = self._sampling(places, shares, ours - theirs)
        return Gap([float(shares @ ours)], [float(shares @ theirs)], sampling)

    @property
    def tally(self) -> str:
        gains = [self.metric.sign * each for each in self.differences.values()]
        better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
        return f"By {self.metric.title}, {better} of {len(gains)} clients gain and {worse} lose."

    @property
    def training(self) -> str:
        alone = self.sample["alone"]
        most = alone["most_steps"]
        rate = f" at a rate of {alone['learning_rate']:.3g}" if "learning_rate" in alone else ""
        words = f"Alone, each kept its best of up to {most:,} steps{rate}, by validation loss."
        if not any(alone["steps"]):
            words = f"Alone, no training of up to {most:,} steps beat the untrained start."
        if alone.get("is_cut_short"):
            words += f" They were still improving: {LONGER_ALONE}"
        if tuned := self.sample.get("fine_tuned"):
            words += (
                f" The {len(tuned['steps'])} with no train examples learn from half of their "
                f"{self.sample['split']} examples, so for the gain they fine-tune the shared model "
                "on those too."
            )
        return words

    def _sampling(
        self, places: Sequence[int], shares: np.ndarray, differences: np.ndarray
    ) -> Uncertainty | None:
        sites = zip(map(self.uncertainty_at, places), shares.tolist(), strict=True)
        if parts := [each.times(share**2) for each, share in sites if each]:
            return intervals.summed(parts)
        if "unit" not in self.sample or len(places) < 2:
            return None
        return intervals.jackknife([(shares @ differences - shares * differences) / (1 - shares)])
