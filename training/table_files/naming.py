"""Gives a task's tables the names that users know them by, and names their files."""

import dataclasses
import re
from collections.abc import Sequence

from models.layers.tables import Table
from models.spec import table_name
from models.task import Task
from pipeline.encoders.base import MAX_ONE_HOT
from pipeline.errors import InputError, suggest
from pipeline.prepared.manifest import FeatureInfo, Manifest

SHARD = re.compile(r"part-\d{5}-of-(\d{5})\.parquet")
MAX_SHARDS = 99_999


@dataclasses.dataclass(frozen=True)
class Named:
    """Holds a table. `name` is that of the feature that owns the table, or else the layer's.

    Attributes:
        variable: The name of its weights.
        features: All of the dataset's that look it up.
    """

    name: str
    variable: str
    layer: Table
    features: list[str]
    info: FeatureInfo | None


def tables_of(task: Task, manifest: Manifest) -> list[Named]:
    tables = []
    for variable, layer in task.tables.items():
        features = [name for name in layer.features if name in manifest.features]
        name = next((name for name in features if table_name(name) == layer.name), layer.name)
        info = manifest.features[features[0]] if features else None
        tables.append(Named(name, variable, layer, features, info))
    return tables


def find(name: str, tables: Sequence[Named], manifest: Manifest) -> Named:
    """Finds a table by its layer, or by any feature that looks it up."""
    matches = [table for table in tables if name in (table.name, table.layer.name)]
    matches = matches or [table for table in tables if name in table.features]
    if len(matches) == 1:
        return matches[0]
    choices = suggest(name, [table.name for table in matches or tables])
    if matches:
        raise InputError(f"'{name}' has several tables. {choices}")
    if name in manifest.features or not tables:
        raise InputError(
            f"the model has no table for '{name}'. Only a feature of ids has one, and in `linear`, "
            f"`mlp` and `cnn` only a list or one of over {MAX_ONE_HOT} ids."
        )
    raise InputError(f"the model has no table '{name}'. {choices}")


def shard_name(shard: int, shards: int) -> str:
    return f"part-{shard:05d}-of-{shards:05d}.parquet"
