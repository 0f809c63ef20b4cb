"""Names the files of a prepared dataset."""

import dataclasses
import re
from contextlib import AbstractContextManager
from typing import BinaryIO

from pipeline import storage
from pipeline.prepared.manifest import SPLITS

REJECTED = "rejected/rows.jsonl"
SCRATCH = "_scratch"
#: What the job's last stage leaves for the driver: one or the other.
DRAFT_MANIFEST, FAILURE = f"{SCRATCH}/manifest.json", f"{SCRATCH}/failure.txt"

_SPLIT = "|".join(SPLITS)
#: Regular expressions, folder by folder, for all that the job's stages write.
RESULTS = (
    rf"({_SPLIT})/part-\d{{5,}}\.tfrecord",
    rf"clients/({_SPLIT})/group-\d{{5,}}\.tfrecord",
    rf"index/({_SPLIT})/(part|group)-\d{{5,}}\.arrow",
    re.escape(REJECTED),
)
SPILLS = (
    rf"{SCRATCH}/cut-\d+-.*|(read|mark|match|sort|walk|scatter|gather)(-\d+)+|choose|deal",
    rf"{SCRATCH}/progress-[0-9a-f]{{32}}/[A-Z]+(-\d+)*\.json",
    *map(re.escape, (DRAFT_MANIFEST, FAILURE)),
)


def shard(split: str, number: int) -> tuple[str, str]:
    """Returns the names of a shuffled shard and of its block index."""
    return f"{split}/part-{number:05}.tfrecord", f"index/{split}/part-{number:05}.arrow"


def client_group(split: str, number: int) -> tuple[str, str]:
    """Returns the names of a file of the grouped copy and of its client index."""
    return f"clients/{split}/group-{number:05}.tfrecord", f"index/{split}/group-{number:05}.arrow"


@dataclasses.dataclass(frozen=True)
class DatasetLayout:
    """Locates and creates files under a dataset's folder."""

    root: str

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def scratch(self, *parts: object) -> str:
        return self.path(f"{SCRATCH}/{'-'.join(map(str, parts))}")

    def create(self, name: str) -> AbstractContextManager[BinaryIO]:
        """Creates a file, drafted in the scratch folder so that `train/*` never meets it."""
        return storage.create(self.path(name), staging=self.path(SCRATCH))

    def write(self, name: str, data: bytes | memoryview) -> None:
        with self.create(name) as file:
            file.write(data)
