"""Derives the ids of clients that are files, and the keys of a column of ids."""

import posixpath
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline import storage
from pipeline.prepared import indexes
from pipeline.sources.base import Input


def of_inputs(inputs: Sequence[Input]) -> dict[int, str]:
    """Returns, by rank, the shortest name that tells each input from the others of its split.

    So `train/ann.csv` and `test/ann.csv` are one client, as are `ann/train.csv` and `ann/test.csv`.
    """
    ids: dict[int, str] = {}
    for split in {input.split for input in inputs}:
        paths = {input.rank: input.paths[0] for input in inputs if input.split == split}
        ids.update(zip(paths, _distinct_names(list(paths.values())), strict=True))
    return ids


def _distinct_names(paths: list[str]) -> list[str]:
    # A URL too is then an absolute path. macOS writes accents apart from their letters.
    paths = [unicodedata.normalize("NFC", f"/{path}") for path in paths]
    shared = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    tails = [posixpath.relpath(path, shared) for path in paths]
    stems = [posixpath.splitext(storage.SUFFIX.sub("", tail))[0] for tail in tails]
    folders = list(map(posixpath.dirname, tails))
    choices = (list(map(posixpath.basename, stems)), folders, stems)
    return next((ids for ids in choices if all(ids) and len(set(ids)) == len(ids)), tails)


def keys(ids: pa.Array) -> np.ndarray:
    """Returns `indexes.client_keys` of each row, hashing each id once."""
    distinct = ids.dictionary_encode()
    return indexes.client_keys(distinct.dictionary.to_pylist())[distinct.indices.to_numpy()]
