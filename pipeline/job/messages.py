"""Defines the small messages that stages send through Beam's shuffles. Bulk data is in spills."""

import dataclasses
import enum
from collections.abc import Callable, Iterable
from typing import Any

from pipeline.job.layout import DatasetLayout
from pipeline.job.rows.steps import RowSteps
from pipeline.sections.data_config import DataConfig
from pipeline.sources.table import SourceTable


class JobStage(enum.IntEnum):
    """Lists the job's stages in the order in which they run."""

    CUT = enum.auto()
    READ = enum.auto()
    PLAN = enum.auto()
    MARK = enum.auto()
    MATCH = enum.auto()
    CHOOSE = enum.auto()
    SORT = enum.auto()
    WALK = enum.auto()
    DIVIDE = enum.auto()
    SCATTER = enum.auto()
    DEAL = enum.auto()
    GATHER = enum.auto()
    GROUP = enum.auto()
    FINISH = enum.auto()


#: Tells apart the tasks of one stage. A barrier has a single task, with the empty key.
Key = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class TaskMessage:
    """Carries a value for one task.

    A task runs once all its messages are there. It gets their values in the order of their
    senders' stages and keys, whatever order the runner delivers them in.
    """

    to: JobStage
    value: Any
    key: Key = ()


@dataclasses.dataclass(frozen=True)
class Count:
    """Increments a Beam counter. It is only for show, because not every runner reports them."""

    name: str
    value: int


@dataclasses.dataclass(frozen=True)
class Job:
    """Holds what every task knows.

    Attributes:
        table: The source, with the columns that it provides.
        shard_bytes: About how large a shard is, and so what a worker has in memory at once.
    """

    config: DataConfig
    table: SourceTable
    layout: DatasetLayout
    shard_bytes: int = 32 << 20
    steps: RowSteps = dataclasses.field(default_factory=RowSteps)


#: What a stage does with the values of one key.
Task = Callable[[Job, Key, list[Any]], Iterable[TaskMessage | Count]]
