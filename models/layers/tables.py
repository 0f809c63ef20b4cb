"""Defines embedding tables, of which a step needs only the rows that its batch touches.

A trainer may hand a task just those rows in place of a table's weights. The batch then says where
each id's row is among them, under `places_key`. The gradient of the rows is that of the table, with
repeated ids summed, and nothing in the step is as large as the table.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from keras import layers, ops

from models import backend
from models.layers.dynamic import Sets, scrambled
from pipeline.encoders.base import MISSING_ID, NO_KEY
from pipeline.sections.dynamic import Dynamic

_SAMPLES = 1024
_places: contextvars.ContextVar[Mapping[tuple[int, str], Any]] = contextvars.ContextVar("places")


class Table(layers.Layer):
    """Holds `rows` vectors of `width` numbers, for the ids of one or more `features` of a batch.

    Attributes:
        geometry: The space that the vectors lie in, which an optimizer may heed.
        mask: Whether the layers after it get a Keras mask that hides padding.
        dynamic: If set, a batch holds keys, and the weight `directory` has that of each row.
    """

    def __init__(
        self,
        rows: int,
        width: int,
        features: Sequence[str],
        initializer: Any = "uniform",
        geometry: Literal["flat", "poincare"] = "flat",
        dynamic: Dynamic | None = None,
        mask: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(autocast=False, **options)
        self.rows, self.width, self.geometry = rows, width, geometry
        self.features, self._initializer = tuple(features), initializer
        self.dynamic, self.mask, self.supports_masking = dynamic, mask, mask

    def build(self, input_shape: Any = None) -> None:
        # Under mixed precision only the rows that are looked up are cast, not the table.
        self.embeddings = self.add_weight(
            (self.rows, self.width), self._initializer, name="embeddings", autocast=False
        )
        if self.dynamic:
            free = np.full(self.rows, NO_KEY)
            self.directory = self.add_weight(
                (self.rows,), lambda shape, dtype: free, "int64", trainable=False, name="keys"
            )
            self._samples = np.array(self.embeddings[:_SAMPLES])

    @property
    def sets(self) -> Sets:
        assert self.dynamic is not None
        return Sets(self.dynamic.capacity)

    def first_vectors(self, keys: Any) -> Any:
        """Returns new ids' first vectors: for each column, a draw of the initializer, by key."""
        draws = scrambled(scrambled(keys)[:, None], np.arange(self.width) * 1_572_066_141)
        columns = np.arange(self.width)
        return backend.gather(
            self._samples.ravel(), draws % len(self._samples) * self.width + columns
        )

    def call(self, ids: Any, feature: str) -> Any:
        """Looks up `ids`, the batch's `feature` unchanged: reshape or slice only the vectors."""
        if feature not in self.features:
            raise ValueError(f"{self.name} is a table for {self.features}, not for {feature!r}")
        known = _places.get({})
        if (id(self), feature) not in known and any(table == id(self) for table, _ in known):
            raise ValueError(f"{self.name} looks up {feature!r}, which the batch does not hold")
        places = known.get((id(self), feature), ids)
        return ops.cast(ops.take(self.embeddings, places, axis=0), self.compute_dtype)

    def compute_mask(self, ids: Any, previous_mask: Any = None) -> Any:
        return ops.not_equal(ids, MISSING_ID) if self.mask and len(ids.shape) > 1 else None

    def compute_output_shape(self, ids_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*ids_shape, self.width)


def located(table: Table, directory: Any, features: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the ids for those features of a dynamic table that are still keys."""
    return {
        name: table.sets.find(features[name], lambda rows: backend.gather(directory, rows))
        for name in table.features
        if name in features and features[name].dtype == "int64"
    }


def places_key(table: str, feature: str) -> str:
    """Names the entry of a batch that is shaped like `feature`, and holds its rows' places."""
    return f"\0{table}\0{feature}"


@contextlib.contextmanager
def placed(tables: Mapping[str, Table], features: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Has the tables go by any places among `features`, and gives the features without those."""
    rest, places = dict(features), {}
    for name, table in tables.items():
        for feature in table.features:
            if (key := places_key(name, feature)) in rest:
                places[id(table), feature] = rest.pop(key)
    token = _places.set(places)
    try:
        yield rest
    finally:
        _places.reset(token)
