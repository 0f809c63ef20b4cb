"""Takes an input's checksum and cuts it into pieces, in one task an input."""

import concurrent.futures
import dataclasses
from collections.abc import Iterator

from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.prepared.manifest import SourceFile
from pipeline.prepared.source_files import fingerprint, start_of
from pipeline.sources.base import Input


@dataclasses.dataclass(frozen=True)
class Origin:
    """Names an input, and the client that it is, if clients are files."""

    input: Input
    client: str | None


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """Holds an input's files, and `source_files.start_of` each."""

    input: Input
    files: list[SourceFile]
    starts: tuple[str, ...]


def run(job: Job, key: Key, inbox: list[Origin]) -> Iterator[TaskMessage]:
    (origin,) = inbox
    input, scratch = origin.input, job.layout.scratch("cut", *key, "")
    dialect = None
    with concurrent.futures.ThreadPoolExecutor(1) as beside:  # A lone input leaves cores idle.
        checksums = beside.map(fingerprint, input.paths)
        for number, piece in enumerate(job.table.cut(input, scratch)):
            dialect = job.table.dialect_of(piece)
            yield TaskMessage(JobStage.READ, (origin, piece), (input.rank, number))
        files = [file.model_copy(update={"dialect": dialect}) for file in checksums]
    yield TaskMessage(JobStage.PLAN, Fingerprint(input, files, tuple(map(start_of, files))))
