"""One task an input: takes its checksum, and cuts it into pieces."""

import concurrent.futures
import dataclasses
from collections.abc import Iterator

from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.prepared.manifest import SourceFile
from pipeline.prepared.source_files import fingerprint, start_of
from pipeline.sources.base import Input


@dataclasses.dataclass(frozen=True)
class Origin:
    """An input, and the client that it is, if clients are files."""

    input: Input
    client: str | None


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """An input's files, and `source_files.start_of` each."""

    input: Input
    files: list[SourceFile]
    starts: tuple[str, ...]


def run(job: Job, key: Key, inbox: list[Origin]) -> Iterator[TaskMessage]:
    (origin,) = inbox
    input, scratch = origin.input, job.layout.scratch("cut", *key, "")
    dialect = None
    with concurrent.futures.ThreadPoolExecutor(1) as beside:  # A lone input leaves cores idle.
        found = beside.map(fingerprint, input.paths)
        for number, piece in enumerate(job.table.cut(input, scratch)):
            dialect = job.table.dialect_of(piece)
            yield TaskMessage(JobStage.READ, (origin, piece), (input.rank, number))
        files = [file.model_copy(update={"dialect": dialect}) for file in found]
    yield TaskMessage(JobStage.PLAN, Fingerprint(input, files, tuple(map(start_of, files))))
