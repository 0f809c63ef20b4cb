"""Reads a prepared dataset's files without TensorFlow, which takes seconds to import."""

import itertools
import os
import posixpath
from collections.abc import Iterator

import pyarrow as pa

from pipeline import storage
from pipeline.errors import InputError
from pipeline.job import layout
from pipeline.prepared import indexes, tfrecord
from pipeline.prepared.manifest import MANIFEST, ClientGroup, Manifest


class DatasetFiles:
    """Reads the manifest, the client indexes and the records of a prepared dataset."""

    def __init__(self, data: str | os.PathLike[str]) -> None:
        self.root = os.fspath(data)
        path = self.path(MANIFEST)
        if not storage.exists(path):
            raise InputError(
                f"{self.root} holds no prepared dataset: it has no {MANIFEST}. {self._remedy()}"
            )
        self.manifest = Manifest.from_json(storage.read(path), path)

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def groups(self, split: str) -> list[ClientGroup]:
        return [group for group in self.manifest.splits[split].client_groups if group]

    def index(self, group: ClientGroup) -> pa.Table:
        path = self.path(group.index)
        try:
            return indexes.from_bytes(storage.read(path))
        except ValueError:
            raise InputError(
                f"{path} is damaged. Copy the dataset again, or prepare it again with --overwrite."
            ) from None

    def records(self, name: str) -> Iterator[bytes]:
        with storage.open_binary(path := self.path(name)) as file:
            yield from itertools.chain.from_iterable(tfrecord.read_records(file.read, path))

    def client_records(self, group: ClientGroup, client: dict, most: int) -> list[bytes]:
        """Returns the first records of `client`, a row of the group's index.

        Reads little beyond them.
        """
        step = client["size"] * most // client["examples"] + 1
        with storage.open_binary(path := self.path(group.file)) as file:
            file.seek(client["offset"])
            batches = tfrecord.read_records(
                lambda size: file.read(min(size, step)), path, client["offset"], client["size"]
            )
            return list(itertools.islice(itertools.chain.from_iterable(batches), most))

    def _remedy(self) -> str:
        if os.path.isfile(self.root):
            return "Name a dataset's folder. For a raw file, start with fedbeam init."
        if storage.exists(self.path(f"data/{MANIFEST}")):
            return f"Did you mean {self.path('data')}?"
        if storage.exists(rejected := self.path(layout.REJECTED)):
            return f"Its job did not finish; the rows that it could not read are in {rejected}."
        return "Run python -m pipeline.run to prepare one, or to finish it."
