"""Divides a part of the budget among the statistics. It goes by public quantities alone."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from federated.privacy.secret import Purpose, Secret
from federated.privacy.statistics.mechanisms import Noise
from federated.privacy.statistics.scales import LEAST_SIGNAL
from pipeline.prepared.manifest import Spend

#: The statistics take at most this share of the budget, and leave the rest to the rounds.
MOST_SHARE = 0.3
#: A vocabulary grows with whatever it is given, so a run that has one spends at least this.
_SHARE_WITH_VOCABULARY = 0.1
#: The thresholds of all vocabularies together take this share of delta.
_DELTA_SHARE = 0.1
#: Clients times `mu`: more than this no longer improves a scale.
_AMPLE_SIGNAL = 3 * LEAST_SIGNAL

#: The name of a share in `result.json`.
Part = Literal["vocabularies", "scales", "sizes"]


class Query(NamedTuple):
    """Names a statistic. `weight` is its cost, where that of one number's scale is 1.

    Attributes:
        components: For a vector's scale: how many numbers would each like that weight.
        can_wait: Whether a public stand-in will do, if the budget is too small for it.
    """

    part: Part
    weight: float
    components: int = 1
    can_wait: bool = False


#: A column, and what is asked of it.
Key = tuple[str, str]


@dataclasses.dataclass(frozen=True)
class Plan:
    """Hands out each query's noise once.

    Attributes:
        queries: Those that the budget affords. A vector with 1 component has one scale for all.
        unit: The `mu` of a weight of 1.
        delta: What each vocabulary's threshold may spend.
    """

    queries: Mapping[Key, Query]
    unit: float
    delta: float
    secret: Secret
    _unspent: set[Key]

    @classmethod
    def of(
        cls, wanted: Mapping[Key, Query], clients: int, mu: float, delta: float, secret: Secret
    ) -> "Plan":
        """Plans for a run that may spend `mu` and `delta` in all."""
        pooled = {key: query._replace(components=1) for key, query in wanted.items()}
        vital = {key: query for key, query in pooled.items() if not query.can_wait}
        for queries in (wanted, pooled, vital):
            weight = sum(query.weight * query.components for query in queries.values()) or 1
            most = mu * math.sqrt(MOST_SHARE / weight)
            if clients * most >= LEAST_SIGNAL:
                break
        selections = sum(query.part == "vocabularies" for query in queries.values())
        least = mu * math.sqrt(_SHARE_WITH_VOCABULARY / weight) if selections else 0
        unit = min(max(_AMPLE_SIGNAL / clients, least), most)
        return cls(queries, unit, _DELTA_SHARE * delta / max(selections, 1), secret, set(queries))

    def __contains__(self, key: Key) -> bool:
        return key in self.queries

    def noise(self, key: Key) -> Noise:
        self._unspent.remove(key)  # To ask twice would spend twice.
        query = self.queries[key]
        rng = self.secret.generator(Purpose.STATISTICS, *key)
        return Noise(self.unit * math.sqrt(query.weight * query.components), rng)

    def spent(self) -> dict[str, Spend]:
        """Returns the cost of each part. A query counts even if an earlier answer made it idle."""
        spent = {}
        for part in sorted({query.part for query in self.queries.values()}):
            own = {key: query for key, query in self.queries.items() if query.part == part}
            weight = sum(query.weight * query.components for query in own.values())
            spent[str(part)] = Spend(
                mu=self.unit * math.sqrt(weight),
                delta=self.delta * len(own) * (part == "vocabularies"),
                columns=list(dict.fromkeys(column for column, _ in own)),
            )
        return spent
