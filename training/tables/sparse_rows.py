"""A table's gradient is sparse: it has a row for each lookup, in shapes that never change."""

from typing import Any, NamedTuple

from keras import ops

from models import backend
from models.backend import Tensor


class SparseRows(NamedTuple):
    """Holds a matrix that is zero but for `values` at the rows of `indices`. Repeats add up."""

    values: Tensor
    indices: Tensor


class Touched(NamedTuple):
    """Holds the rows that some lookups touch, as many as there are lookups.

    Attributes:
        ids: Each row once, and then the first one again for each repeated lookup.
        is_first: Whether an entry of `ids` is a row's first.
        gradient: The lookups' gradients, by their rows' places among `ids`.
    """

    ids: Tensor
    is_first: Tensor
    gradient: SparseRows


def touched(gradient: SparseRows) -> Touched:
    places = backend.unique_inverse(gradient.indices)
    ids = ops.segment_max(gradient.indices, places, gradient.indices.shape[0])
    is_first = ids >= 0
    return Touched(ops.where(is_first, ids, ids[0]), is_first, gradient._replace(indices=places))


def summed(gradient: Any, rows: Tensor) -> Tensor:
    """Returns the dense gradient of `rows`, with repeated lookups added up."""
    if not isinstance(gradient, SparseRows):
        return gradient
    return ops.segment_sum(gradient.values, gradient.indices, rows.shape[0])


def scaled(gradient: Any, factor: float) -> Any:
    if isinstance(gradient, SparseRows):
        return gradient._replace(values=gradient.values * factor)
    return gradient * factor
