"""Rebuilds the demo's dataset as commit 49bba10 wrote it, which later releases split otherwise.

Its records take 25 MB, so `demo_data.tar.xz` holds only their checksums, with the manifest and the
indexes. The records are written anew from the demo's CSV, and must match those checksums. To make
the archive, run this file with the fedbeam of that commit.
"""

import csv
import functools
import gzip
import hashlib
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

import launch.demo

ARCHIVE = Path(__file__).with_name("demo_data.tar.xz")
FLIGHTS = Path(launch.demo.__file__).with_name("flights.csv.gz")
NUMBERS = ("arr_delay", "dep_delay", "distance", "sched_arr_time", "sched_dep_time")
TEXTS = ("client_id", "dest", "month", "origin")


def rebuild(data):
    """Writes the dataset into the folder `data`. Returns each split's rows of the CSV, in order."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(data, filter="data")
    splits = _split_flights()
    for split, rows in splits.items():
        index = pa.ipc.open_file(data / f"index/{split}/group-00000.arrow").read_all()
        places = {client: place for place, client in enumerate(index["id"].to_pylist())}
        records = [(places[row["client_id"]], _record(row)) for row in rows]
        _write(data / f"{split}/part-00000.tfrecord", records)
        records.sort(key=lambda pair: pair[0])
        _write(data / f"clients/{split}/group-00000.tfrecord", records)
    assert _checksums(data) == json.loads((data / "checksums.json").read_text())
    (data / "checksums.json").unlink()
    return splits


def _split_flights():
    with gzip.open(FLIGHTS, "rt") as file:
        rows = [row | {"client_id": row["carrier"]} for row in csv.DictReader(file)]
    places = np.searchsorted([0.8, 0.9], _draws(1, len(rows)) / 2**64)
    splits = {"train": [], "validation": [], "test": []}
    for number in np.argsort(_draws(2, len(rows))):
        if rows[number]["arr_delay"] not in ("", "NA"):
            list(splits.values())[places[number]].append(rows[number])
    return splits


def _draws(purpose, count):
    """What that release drew for each row under seed 0: SplitMix64 over these four words."""
    state = np.zeros(1, np.uint64)
    for word in ([0], [purpose], [0], range(count)):
        state = state + (np.array(word, np.uint64) + 1) * 0x9E3779B97F4A7C15
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
        state = (state ^ state >> 27) * 0x94D049BB133111EB
        state ^= state >> 31
    return state


def _record(row):
    features = b"".join(_feature(name, row[name]) for name in sorted(NUMBERS + TEXTS))
    # An Example has its features in field 1, as a BytesList has its value.
    return tf.train.BytesList(value=[features]).SerializeToString()


@functools.cache
def _feature(name, cell):
    kind, value = ("float_list", float(cell)) if name in NUMBERS else ("bytes_list", cell.encode())
    return tf.train.Features(feature={name: {kind: {"value": [value]}}}).SerializeToString()


def _write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for _, record in records:
            writer.write(record)


def _checksums(data):
    return {
        path.relative_to(data).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(data.rglob("*.tfrecord"))
    }


if __name__ == "__main__":
    from pipeline.run import prepare

    def without_records(entry):
        anonymous = entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
        return None if entry.name.endswith(".tfrecord") else anonymous

    with tempfile.TemporaryDirectory() as folder:
        prepare(launch.demo.CONFIG, folder)
        manifest = Path(folder, "manifest.json")
        manifest.write_text(manifest.read_text().replace(str(FLIGHTS.parent), "/demo"))
        Path(folder, "checksums.json").write_text(json.dumps(_checksums(Path(folder))))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(folder, ".", filter=without_records)
