import csv
import functools
import io
import itertools
import os
from pathlib import Path

import numpy as np
import pytest

from pipeline import run
from pipeline.job import opening
from pipeline.job.messages import Job
from pipeline.prepared import indexes, tfrecord
from pipeline.sources import base


class Prepared:
    """A prepared dataset, decoded record by record with TensorFlow's own protobuf classes."""

    def __init__(self, folder, manifest):
        self.folder, self.manifest = Path(folder), manifest

    def examples(self, split):
        files = self.manifest.splits[split].files
        return [e for name in files for e in self.decode((self.folder / name).read_bytes())]

    def by_row(self):
        """The examples of all splits by their feature `row`, each with its `split`."""
        found = [e | {"split": s} for s in self.manifest.splits for e in self.examples(s)]
        rows = {example.pop("row"): example for example in found}
        manifest = self.manifest
        assert len(rows) == len(found) == manifest.rows_read - manifest.rejected - manifest.filtered
        return rows

    def values(self, split, name):
        return [example.get(name) for example in self.examples(split)]

    def clients(self, split):
        """Each client's examples, found through the client indexes."""
        found = {}
        for group in filter(None, self.manifest.splits[split].client_groups):
            data = (self.folder / group.file).read_bytes()
            for row in indexes.from_bytes((self.folder / group.index).read_bytes()).to_pylist():
                assert row["id"] not in found
                found[row["id"]] = self.decode(data[row["offset"] : row["offset"] + row["size"]])
                assert len(found[row["id"]]) == row["examples"]
        return found

    def contents(self):
        """The bytes of every file of records, and of every index."""
        files = (path for path in self.folder.rglob("*") if path.suffix in (".tfrecord", ".arrow"))
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in files}

    @staticmethod
    def decode(data):
        import tensorflow as tf

        examples = []
        for record in itertools.chain(*tfrecord.read_records(io.BytesIO(data).read, "records")):
            examples.append({})
            for name, feature in tf.train.Example.FromString(record).features.feature.items():
                values = list(getattr(feature, feature.WhichOneof("kind")).value)
                examples[-1][name] = values[0] if len(values) == 1 else values
        return examples


@pytest.fixture
def write_table(tmp_path):
    """Writes columns as a CSV file, and returns its path."""

    def write(name="rows.csv", /, **columns):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        return str(path)

    return write


@pytest.fixture
def visits():
    """The columns of 1,500 rows with uneven users and labels, and some missing values."""
    rng, count = np.random.default_rng(0), 1500
    return {
        "row": list(range(count)),
        "user": [f"{user:03}" for user in rng.zipf(1.5, count) % 40],
        "amount": [None if rng.random() < 0.1 else x for x in rng.normal(1e4, 2, count).tolist()],
        "city": rng.choice(["Oslo", "Köln", "東京", "Lima", ""], count).tolist(),
        "label": rng.choice(list("abcd"), count, p=[0.4, 0.3, 0.2, 0.1]).tolist(),
    }


@pytest.fixture
def prepare_data(tmp_path, monkeypatch):
    """Runs the job on files and the other keys of a `data` section, into a new folder."""
    numbers = itertools.count()

    def prepare(files, *, piece_bytes=None, shard_bytes=None, beam_args=(), output=None, **data):
        output = output or tmp_path / f"data{next(numbers)}"
        source = {"format": "csv", "files": files, **data.pop("source", {})}
        config = {"data": {"source": source, "features": {"row": "integer"}, **data}}
        with monkeypatch.context() as patch:
            if piece_bytes:
                patch.setattr(base, "PIECE_BYTES", piece_bytes)
            if shard_bytes:
                patch.setattr(opening, "Job", functools.partial(Job, shard_bytes=shard_bytes))
            return Prepared(os.fspath(output), run.prepare(config, output, beam_args=beam_args))

    return prepare
