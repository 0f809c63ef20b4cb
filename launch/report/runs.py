"""What the report knows of one run."""

import copy
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.manifest import Manifest


@dataclasses.dataclass(frozen=True)
class Run:
    """A run's files, in memory.

    Attributes:
        name: What the report calls it; unique within a report.
        rows: Those of `metrics.csv`, without their empty cells.
        result: That of `result.json`; None until the run has finished.
    """

    name: str
    config: Mapping[str, Any]
    manifest: Manifest
    rows: Sequence[Mapping[str, float]]
    result: Mapping[str, Any] | None

    @property
    def mode(self) -> str:
        if self.result:
            return self.result["mode"]
        return "federated" if "federated" in self.config else "central"

    @property
    def privacy(self) -> Mapping[str, Any] | None:
        """The guarantee of a private run that has finished."""
        return (self.result or {}).get("privacy")

    @property
    def is_private(self) -> bool:
        return bool(self.privacy or self.config.get("federated", {}).get("privacy"))

    @property
    def length(self) -> str:
        """How far it has trained, as in `40 rounds`."""
        unit = "round" if self.mode == "federated" else "step"
        count = int(self.rows[-1][unit]) if self.rows else 0
        return f"{count:,} {unit}{'' if count == 1 else 's'}"

    @property
    def training_seconds(self) -> float:
        return sum(row["seconds"] for row in self.rows)

    @property
    def passes(self) -> list[float]:
        """At each row, the examples trained on so far over the size of the train split.

        Steps and rounds are not comparable, but this is.
        """
        size = self.manifest.splits["train"].examples
        return list(itertools.accumulate(row["examples"] / size for row in self.rows))

    def curve(self, column: str) -> list[tuple[float, float]]:
        """Pairs of passes and value, from the rows that have `column`."""
        pairs = zip(self.passes, self.rows, strict=True)
        return [(passes, row[column]) for passes, row in pairs if column in row]

    def shares_data_with(self, other: "Run") -> bool:
        """Whether both datasets were prepared alike from the same bytes, wherever those lay."""
        return _identity(self.manifest) == _identity(other.manifest)


def _identity(manifest: Manifest) -> tuple[object, ...]:
    """Checksums stand for the files of the source, the joins, the transform and the exclusions."""
    config = copy.deepcopy(manifest.config)
    for reader in (config, *(config.get("join") or {}).values()):
        reader.get("source", {}).pop("files", None)
    if transform := config.get("transform"):
        transform["name"] = transform["name"].rpartition(":")[2]
    if exclusions := config.get("exclude_clients"):
        del exclusions["file"]
    sizes = {name: split.examples for name, split in manifest.splits.items()}
    return config, [file.sha256 for file in manifest.sources], sizes
