"""Follows Koren et al. 2009, "Matrix Factorization Techniques for Recommender Systems".

A pair's score is a common bias, the user's and the item's, and the dot product of their vectors.
It predicts a label, under that label's loss and metrics. Without one it ranks.
"""

import functools
from typing import Any

from keras import ops

from models.layers.towers import Bias
from models.recommenders.pairs.config import Ranking
from models.recommenders.pairs.roles import Roles
from models.recommenders.pairs.tasks import pair_task
from models.recommenders.slots import Slots
from models.spec import Spec
from models.task import Task
from pipeline.schema import Count, NonNegative, Text


def build(
    spec: Spec,
    *,
    user: Text | None = None,
    item: Text | None = None,
    embedding_size: Count = 32,
    l2: NonNegative = 0.0,
    ranking: Ranking | None = None,
) -> Task:
    """
    Args:
        user: The feature of users. The client's column if absent.
        item: The feature of items. The only other `categorical` if absent.
        embedding_size: Width of an embedding.
        l2: The weight of a penalty on the vectors that an example uses.
        ranking: Negatives, loss and metrics, for data with no label.
    """
    name = "matrix_factorization"
    roles = Roles.of(spec, user, item).alone(name)
    slots = functools.partial(Slots, spec, embedding_size, extra=1)
    return pair_task(name, spec, roles, slots, _match, l2=l2, ranking=ranking, loss="logistic")


def _match(p: Any, q: Any) -> Any:
    """A row's last number is its bias."""
    dot = ops.sum(p[:, :, :-1] * q[:, :, :-1], axis=-1, keepdims=True)
    return Bias(name="output")(dot + p[:, :, -1:] + q[:, :, -1:])
