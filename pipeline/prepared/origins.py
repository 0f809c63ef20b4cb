"""Records where each feature's values come from, which decides what an export can take raw."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipeline.prepared import counters
from pipeline.prepared.manifest import Manifest

if TYPE_CHECKING:
    from pipeline.job.messages import Job

SOURCE, JOIN = "source", "join/"
#: A column that the transform adds, and one of the files that it may change.
ADDED, REPLACED = "transform/added", "transform/replaced"


def of(job: "Job", counts: Mapping[str, int]) -> dict[str, str] | None:
    """Returns each feature's origin, or None if all come straight from the source."""
    config, table, steps = job.config, job.table, job.steps
    if not (steps.sides or steps.transformer):
        return None
    origins = {}
    for name, column in config.feature_columns().items():
        origins[name] = next((JOIN + s.name for s in steps.sides if column in s.columns), SOURCE)
        if not (transformer := steps.transformer):
            continue
        # That it left a column alone in these rows does not show that it would in all.
        if counts.get(counters.replaced(name)) or any(c.name == name for c in transformer.given):
            origins[name] = REPLACED
        elif column not in table.settled and origins[name] == SOURCE:
            origins[name] = ADDED
    return origins


def source_of(manifest: Manifest, feature: str) -> dict[str, Any] | None:
    """Returns the keys of the source that a feature is read by; none for an added column.

    None if its values in the files are not those of its records, or are not known to be.
    """
    config = manifest.config
    sources = {JOIN + name: join["source"] for name, join in (config.get("join") or {}).items()}
    sources[SOURCE] = config["source"]
    if feature in (config.get("history") or {}):  # New rows bring it along.
        return sources[SOURCE]
    if manifest.origins:
        return (sources | {ADDED: {}}).get(manifest.origins[feature])
    are_alike = len({frozenset(each.get("missing", ())) for each in sources.values()}) == 1
    return sources[SOURCE] if are_alike and not config.get("transform") else None
