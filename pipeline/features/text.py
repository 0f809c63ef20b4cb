"""`text` features: stored as written, with a vocabulary of words."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from pipeline.features import words
from pipeline.features.sequence import Sequence


class Text(Sequence):
    kind = "text"

    lowercase: bool = True

    def items(self, stored: pa.Array) -> pa.ListArray:
        return words.split(stored, lowercase=self.lowercase)

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        return {**super().describe(summaries, source_type), "lowercase": self.lowercase}

    def given_values(self) -> list[str]:
        # Left as they are, `The` and `don't` would match no word.
        found = self.items(pa.array(super().given_values(), pa.string())).flatten()
        return list(dict.fromkeys(found.to_pylist()))
