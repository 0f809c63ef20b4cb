"""Builds "Poincaré Embeddings for Learning Hierarchical Representations", Nickel and Kiela 2017.

arXiv:1705.08039. A row names a node and one of its ancestors, which are points in one ball. It
ranks the ancestor among other nodes, by minus their distances.
"""

import functools
from typing import Any

import keras
from keras import ops

from models.recommenders.pairs.config import Ranking
from models.recommenders.pairs.roles import Roles
from models.recommenders.pairs.tasks import pair_task
from models.recommenders.slots import Slot, Slots, have_same_ids
from models.spec import Spec
from models.task import Task
from pipeline.errors import InputError
from pipeline.schema import Count, Text

#: Nearer to 1, float32 could not tell 1 - |x|² from 0.
_RADIUS = 1 - 5e-6


def build(
    spec: Spec,
    *,
    node: Text | None = None,
    ancestor: Text | None = None,
    embedding_size: Count = 10,
    ranking: Ranking | None = None,
) -> Task:
    """
    Args:
        node: The feature of nodes. The client's column if absent.
        ancestor: The feature of their ancestors, with the same ids.
        embedding_size: Width of an embedding.
        ranking: Negatives, loss and metrics, for data with no label.
    """
    roles = Roles.of(spec, node, ancestor, keys=("node", "ancestor")).alone("poincare")
    if spec.manifest.label:
        raise InputError("model: `poincare` predicts no label. Remove data.label.")
    if not have_same_ids(spec, roles.user, roles.item):
        raise InputError(
            f"model: `poincare` needs '{roles.user}' and '{roles.item}' to have the same ids. Set "
            f"data.features.{roles.item}.vocabulary_of to '{roles.user}', and prepare again."
        )
    keras.config.set_dtype_policy("float32")  # In 16 bits, most of the ball rounds to its edge.
    slots = functools.partial(
        Slots,
        spec,
        embedding_size,
        keys={roles.item: Slot(table=roles.user)},
        initializer=keras.initializers.RandomUniform(-1e-3, 1e-3),
        geometry="poincare",
    )
    return pair_task(
        "poincare", spec, roles, slots, _match, l2=0, ranking=ranking, loss="softmax", nodes=True
    )


def _match(u: Any, v: Any) -> Any:
    """The paper's arcosh(1 + 2 r) is 2 arsinh(sqrt(r)), which keeps its digits near 0."""
    u, v = _inside(u), _inside(v)
    r = _squared(u - v) / ((1 - _squared(u)) * (1 - _squared(v)))
    r = ops.maximum(r, 1e-12)  # The root has no gradient where two points meet.
    return -2 * ops.log(ops.sqrt(r) + ops.sqrt(r + 1))


def _inside(x: Any) -> Any:
    """An optimizer that knows nothing of the ball may leave it. Such a point counts as its mirror
    image x / |x|², since one that counted as the edge would have no gradient to bring it back."""
    x = x / ops.maximum(_squared(x), 1.0)
    return x * ops.rsqrt(ops.maximum(_squared(x) / _RADIUS**2, 1.0))


def _squared(x: Any) -> Any:
    return ops.sum(ops.square(x), axis=-1, keepdims=True)
