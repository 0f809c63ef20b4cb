"""Measures how far the client decides the label, by a one-way analysis of variance.

The measure is the share of the label's variance that lies between clients, less what chance gives
(the adjusted R squared, an intraclass correlation). A class counts as its one-hot vector. All that
it takes are sums, which tasks find for a range of clients each.
"""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.job import fingerprints, sums
from pipeline.sections.client import ClientByColumn
from pipeline.sections.data_config import DataConfig
from pipeline.sections.labels import Label

#: Above this share, who a client is says more of a row's label than all else can.
MOST_OF_IT = 0.5
#: A model that is told the client is there to learn its level of a number, unless that is all.
_ALL_OF_IT = 0.95
#: No client weighs more than this many rows, lest one such as "guest" hide all others.
_MOST_ROWS = 30
#: Fewer clients are taken for sites, which a model is to serve themselves...
_FEWEST_CLIENTS = 10
#: ...unless each has a single label, as a patient has. Then a known client asks nothing of a model.
_FEWEST_OF_ONE_LABEL = 4
#: The spread within clients takes this many rows beyond the first of each.
_FEWEST_FURTHER_ROWS = 10


@dataclasses.dataclass(frozen=True)
class LabelSpread:
    """Holds the sums of squares of some clients' labels.

    Attributes:
        squares: The sum of the squares of all labels.
        explained: The same, with each label replaced by its client's mean.
    """

    clients: int = 0
    rows: int = 0
    squares: float = 0.0
    explained: float = 0.0

    def __add__(self, other: "LabelSpread") -> "LabelSpread":
        return LabelSpread(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    def share(self, classes: pa.Table) -> float | None:
        """Returns the share of the variance between clients, or None if the rows cannot tell.

        `classes` has each class's `sum`.
        """
        if self.clients < 2 or self.rows - self.clients < _FEWEST_FURTHER_ROWS:
            return None
        total = self.squares - np.square(classes["sum"].to_numpy()).sum() / self.rows
        if total <= 1e-9 * self.squares:
            return None
        within = (self.squares - self.explained) / (self.rows - self.clients)
        # Rounded, as the last digits depend on the order of the sums.
        return round(max(1 - within / float(total / (self.rows - 1)), 0.0), 3)


def tally(
    label: Label, stored: pa.Array, keys: np.ndarray, owners: np.ndarray, origin: float
) -> pa.Table:
    """Returns the `rows`, `sum` and `squares` of each client `key` and `class`, in that order.

    Args:
        owners: Each row's place among the sorted `keys`.
        origin: One of the numbers, from which all are measured lest their offset drown them.
    """
    classes, values = np.zeros(len(owners), np.uint64), np.ones(len(owners))
    if label.type == "number":
        # A logarithmic scale, on which no outlier outweighs all other rows.
        values = np.arcsinh(stored.to_numpy().astype(np.float64)) - np.arcsinh(origin)
    else:
        classes = fingerprints.of(label.classes(stored))
    classes, codes = np.unique(classes, return_inverse=True)
    cells, places = np.unique(owners << 32 | codes, return_inverse=True)
    terms = {"rows": None, "sum": values, "squares": np.square(values)}
    totals = {name: np.bincount(places, each).astype(float) for name, each in terms.items()}
    names = {"key": keys[cells >> 32], "class": classes[cells & 0xFFFFFFFF]}
    return pa.table(names | totals)


def measure(tallies: pa.Table) -> tuple[LabelSpread, pa.Table, pa.Table]:
    """Returns some clients' spread, each `class`'s `sum`, and each `key`'s commonest `class`.

    `tallies` must hold all tallies of those clients.
    """
    cells = sums.add_up([tallies], "key", "class")
    own = cells.drop_columns(["class", "sum"])
    clients = sums.add_up([own.append_column("top", [np.square(cells["sum"].to_numpy())])], "key")
    rows, squares, top = (clients[name].to_numpy() for name in ("rows", "squares", "top"))
    counted = np.minimum(rows, _MOST_ROWS)
    within = (squares - top / rows) * (counted - 1) / np.maximum(rows - 1, 1)
    total = float((squares * counted / rows).sum())
    spread = LabelSpread(len(clients), int(counted.sum()), total, total - float(within.sum()))
    weights = (counted / rows)[pc.index_in(cells["key"], clients["key"]).to_numpy()]
    weighted = pa.table({"class": cells["class"], "sum": cells["sum"].to_numpy() * weights})
    ranked = cells.sort_by([("rows", "descending"), ("class", "ascending")])
    firsts = np.unique(ranked["key"].to_numpy(), return_index=True)[1]
    return spread, sums.add_up([weighted], "class"), ranked.select(["key", "class"]).take(firsts)


def belongs_to_client(config: DataConfig, share: float | None) -> bool:
    is_told = isinstance(config.client, ClientByColumn) and config.client.column in config.features
    is_level = is_told and config.label is not None and config.label.type == "number"
    return share is not None and share > (_ALL_OF_IT if is_level else MOST_OF_IT)


def can_hold_out(clients: int, classes: int, share: float | None) -> bool:
    """Returns whether there are enough clients to hold some out.

    There are not where a class has about one client, as when the label names it: train would
    lack that class.
    """
    return clients >= max(_FEWEST_OF_ONE_LABEL if share == 1 else _FEWEST_CLIENTS, 2 * classes)
