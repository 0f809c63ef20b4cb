"""Counts a dataset's rejected rows by reason."""

import dataclasses
import json
import re

from launch.inspection.folder import DatasetFiles
from pipeline import storage
from pipeline.errors import InputError
from pipeline.job import layout

#: Reasons past this many are counted together, lest a reason that names its row fill memory.
_MOST_REASONS = 1000
#: A cell that a reason quotes, as `repr` does.
_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


@dataclasses.dataclass
class RejectionReason:
    """Counts the rows that were rejected for one reason, and holds the first of them."""

    reason: str
    rows: int
    file: str
    line: int
    text: str


def by_reason(folder: DatasetFiles) -> list[RejectionReason]:
    """Returns the dataset's reasons for rejecting rows, the commonest first."""
    if not folder.manifest.rejected:
        return []
    reasons: dict[str, RejectionReason] = {}
    with storage.open_binary(path := folder.path(layout.REJECTED)) as file:
        for number, line in enumerate(iter(file.readline, b""), 1):
            try:
                row = json.loads(line)
                key = _QUOTED.sub("...", row["reason"], count=1)
                first = row["file"], row["line"], row["text"][:200]
            except (ValueError, KeyError, TypeError):
                raise InputError(
                    f"{path}, line {number} is damaged. Prepare the data again with --overwrite."
                ) from None
            if key not in reasons and len(reasons) >= _MOST_REASONS:
                key = "other reasons"
            reasons.setdefault(key, RejectionReason(key, 0, *first)).rows += 1
    return sorted(reasons.values(), key=lambda each: -each.rows)
