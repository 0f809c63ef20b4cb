"""Tells every process of a group what the chief finds in a run's folder."""

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from pipeline.errors import InputError
from training.distribution.process_group import ProcessGroup
from training.runs.run_folder import RunFolder

_Json = TypeVar("_Json")


def from_chief(group: ProcessGroup, topic: str, find: Callable[[], _Json]) -> _Json:
    """Calls `find` on the chief alone, and returns its result everywhere."""
    if group.size == 1:
        return find()
    return json.loads(group.announce(topic, json.dumps(group.is_chief and find()).encode()))


def stored_section(
    run: str | os.PathLike[str], mode: str, group: ProcessGroup | None = None
) -> dict[str, Any]:
    """Returns the trainer's section of the run in `run`, if one has begun there."""

    def read() -> dict[str, Any]:
        with contextlib.suppress(InputError):  # Whoever checks the output will say so.
            return (os.fspath(run) and RunFolder(run).read_config().get(mode)) or {}
        return {}

    return from_chief(group or ProcessGroup(), "the stored settings", read)
