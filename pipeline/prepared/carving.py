"""Copies a dataset's train split, with a tenth of it held out for validation."""

import contextlib
import hashlib
import itertools
import posixpath
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.encoders.parsing import BYTES, RecordParser, Stored
from pipeline.prepared import dataset, indexes, tfrecord
from pipeline.prepared.manifest import CLIENT_ID, MANIFEST, ClientGroup, Manifest, Split

_SIDES, _ONE_IN = ("train", "validation"), 10
#: With fewer clients, a tenth of them is too few to judge by.
_LEAST_CLIENTS = 50
_IsHeld = Callable[[list[bytes]], Iterable[bool]]


def carve_validation(data: str, output: str) -> bool:
    """Writes the copy into the local folder `output`. Returns whether both splits have examples.

    Whole clients are held out where the dataset holds out clients. Otherwise a hash of each record
    decides, so that equal ones stay together.
    """
    manifest = dataset.read_manifest(data)
    train, is_held = manifest.splits["train"], _rule(manifest)
    sides = {side: Split(examples=0) for side in _SIDES}
    for number, file in enumerate(train.files):
        parts = {side: f"{side}/part-{number:05}" for side in _SIDES}
        for side, (_, sizes) in _divide(posixpath.join(data, file), is_held, output, parts).items():
            if sizes:
                index = _write_index(output, parts[side], indexes.block_index(np.array(sizes)))
                own = sides[side]
                sides[side] = own.model_copy(
                    update={
                        "examples": own.examples + len(sizes),
                        "files": [*own.files, f"{parts[side]}.tfrecord"],
                        "indexes": [*own.indexes, index],
                    }
                )
    groups = [_group(data, *each, is_held, output) for each in enumerate(train.client_groups)]
    for side in _SIDES:
        own_groups = [each.get(side) for each in groups]
        clients = sum(each.clients for each in own_groups if each)
        sides[side] = sides[side].model_copy(
            update={"clients": clients, "client_groups": own_groups}
        )
    carved = manifest.model_copy(update={"splits": {**sides, "test": Split(examples=0)}})
    Path(output, MANIFEST).write_text(carved.to_json(), encoding="utf-8")
    return all(each.examples for each in sides.values())


def _rule(manifest: Manifest) -> _IsHeld:
    def drawn(contents: Iterable[bytes]) -> Iterable[bool]:
        salt = str(manifest.config["seed"]).encode()[:16]
        digests = (hashlib.blake2b(each, digest_size=8, salt=salt).digest() for each in contents)
        return (int.from_bytes(digest) % _ONE_IN == 0 for digest in digests)

    by = manifest.splitting.by if manifest.splitting else manifest.config["split"]["by"]
    if by != "client" or manifest.splits["train"].clients < _LEAST_CLIENTS:
        return drawn
    parse = RecordParser({CLIENT_ID: Stored(BYTES)})
    return lambda records: drawn(parse(records)[CLIENT_ID].tolist())


def _group(
    data: str, number: int, entry: ClientGroup | None, is_held: _IsHeld, output: str
) -> dict[str, ClientGroup]:
    """Divides one file of the copy that is grouped by client."""
    if entry is None:
        return {}
    index, groups = dataset.read_index(posixpath.join(data, entry.index)), {}
    ends = np.cumsum(index["examples"].to_numpy())
    parts = {side: f"{side}/group-{number:05}" for side in _SIDES}
    divided = _divide(posixpath.join(data, entry.file), is_held, output, parts)
    for side, (places, sizes) in divided.items():
        if sizes:
            owners = np.searchsorted(ends, places, side="right")
            rows, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
            lengths = np.add.reduceat(np.array(sizes, np.int64), firsts)
            names = index.select(["key", "id"]).take(rows).columns
            own = pa.table(
                [*names, np.cumsum(lengths) - lengths, lengths, counts], schema=indexes.CLIENTS
            )
            path = _write_index(output, parts[side], own)
            groups[side] = ClientGroup(file=f"{parts[side]}.tfrecord", index=path, clients=len(own))
    return groups


def _divide(
    path: str, is_held: _IsHeld, output: str, parts: dict[str, str]
) -> dict[str, tuple[list[int], list[int]]]:
    """Copies each record of a file to its side. Returns each side's places in it, and sizes."""
    written: dict[str, tuple[list[int], list[int]]] = {side: ([], []) for side in _SIDES}
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        files = {}
        for side, part in parts.items():
            Path(output, side).mkdir(exist_ok=True)
            files[side] = stack.enter_context(open(f"{output}/{part}.tfrecord", "wb"))
        for records in dataset.read_records(path):
            for record, held in zip(records, is_held(records), strict=True):
                places, sizes = written[side := _SIDES[held]]
                places.append(next(numbers))
                sizes.append(files[side].write(tfrecord.frame(record)))
    return written


def _write_index(output: str, part: str, index: pa.Table) -> str:
    Path(output, name := f"{part}.arrow").write_bytes(indexes.to_bytes(index))
    return name
