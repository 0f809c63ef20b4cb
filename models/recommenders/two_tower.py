"""Retrieves by two towers, as in Covington et al. 2016 and Yi et al. 2019 for YouTube.

One tower takes the item and its `item_features`, the other all the rest. A pair's score is the dot
product of what they give. It ranks, or predicts a label if the data has one.
"""

import functools
from typing import Any

from keras import layers, ops

from models.layers.pooling import Combiner
from models.layers.towers import tower
from models.recommenders.pairs.config import Ranking
from models.recommenders.pairs.roles import Roles
from models.recommenders.pairs.tasks import pair_task
from models.recommenders.slots import SlotKeys, Slots
from models.spec import Spec
from models.task import Task
from pipeline.schema import Count, NonNegative, OneOrMore, ShareBelowOne, Text


def build(
    spec: Spec,
    *,
    user: Text | None = None,
    item: Text | None = None,
    item_features: OneOrMore[Text] = [],  # noqa: B006 - it is only read.
    user_features: OneOrMore[Text] | None = None,
    embedding_size: Count = 32,
    hidden: OneOrMore[Count] = [64],  # noqa: B006
    dropout: ShareBelowOne = 0.0,
    combiner: Combiner = "sqrtn",
    slots: SlotKeys = None,
    l2: NonNegative = 0.0,
    ranking: Ranking | None = None,
) -> Task:
    """
    Args:
        user: The feature of users. The client's column if absent.
        item: The feature of items. The only other `categorical` if absent.
        item_features: Features for the item's tower. All others go to the user's.
        user_features: Those that follow the item, and yet are known before it is chosen.
        embedding_size: Width of an embedding.
        hidden: Units of each hidden layer.
        dropout: The share of units dropped in training.
        combiner: How a list's vectors become one.
        slots: Settings for single features, by name.
        l2: The weight of a penalty on the vectors that an example uses.
        ranking: Negatives, loss and metrics, for data with no label.
    """

    def side(x: Any, name: str) -> Any:
        return layers.Dense(embedding_size, name=name)(tower(x, hidden, name, dropout))

    def match(p: Any, q: Any) -> Any:
        return ops.sum(side(p, "user") * side(q, "item"), axis=-1, keepdims=True)

    roles = Roles.of(spec, user, item, item_features, user_features=user_features or ())
    tables = functools.partial(Slots, spec, embedding_size, combiner, slots)
    return pair_task(
        "two_tower", spec, roles, tables, match, l2=l2, ranking=ranking, loss="sampled_softmax"
    )
