"""Defines the head of a model whose prediction for one row takes several examples."""

from collections.abc import Iterable, Mapping

import numpy as np

from models.heads import Head

#: What `Head.interpret` gave for each of some records.
Answers = Mapping[str, np.ndarray]


class JoiningHead(Head):
    """Joins, on the host, what `interpret` gives for the consecutive records of each row.

    Both methods take serialized records of whole rows, in their stored order.
    """

    def join(self, records: Iterable[bytes], answers: Answers) -> dict[str, np.ndarray]:
        """Returns the columns of the predictions, with one value a row."""
        raise NotImplementedError

    def joined_sums(self, records: Iterable[bytes], answers: Answers) -> dict[str, np.ndarray]:
        """Returns the metric states that no batch can give, which replace zeros in `sums`."""
        raise NotImplementedError
