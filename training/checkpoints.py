"""Atomic checkpoints of a tree of tensors.

A checkpoint is a folder named after its step. `arrays.npz` holds the leaves by path, and
`checkpoint.json`, written last, commits it and holds its checksum.
"""

import io
import json
import logging
import posixpath
from typing import NamedTuple

import google_crc32c
import numpy as np
import tensorflow as tf

from pipeline.errors import InputError
from pipeline.manifest import check_format_version
from training import files, trees

log = logging.getLogger("fedbeam")

FORMAT_VERSION = 1
_ARRAYS, _MARKER = "arrays.npz", "checkpoint.json"


class Checkpoint(NamedTuple):
    step: int
    state: trees.Tree


class DamagedCheckpointError(Exception):
    pass


class Checkpoints:
    """The checkpoints in one folder, of which the last `keep` stay."""

    def __init__(self, folder: str, keep: int = 3) -> None:
        self._folder, self._keep = folder, keep

    def steps(self) -> list[int]:
        """The steps of the committed checkpoints, oldest first."""
        return [step for step in self._begun() if tf.io.gfile.exists(self._path(step, _MARKER))]

    def save(self, step: int, state: trees.Tree) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **trees.flatten(state))
        arrays = buffer.getvalue()
        marker = {"format_version": FORMAT_VERSION, "step": step, "crc32c": _checksum(arrays)}
        self._remove(step)
        files.write_atomic(self._path(step, _ARRAYS), arrays)
        files.write_atomic(self._path(step, _MARKER), json.dumps(marker).encode())
        # A later step can only be one that was damaged or never committed.
        kept = [other for other in self.steps() if other <= step][-self._keep :]
        for other in self._begun():
            if other not in kept:
                self._remove(other)

    def restore(self, like: trees.Tree) -> Checkpoint | None:
        """The latest checkpoint that is whole, in the structure of `like`."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                leaves = self.load(step)
            except DamagedCheckpointError as error:
                instead = "the one before it" if step != steps[0] else "the start"
                log.warning(
                    "%s is damaged: %s. Going back to %s.", self._path(step), error, instead
                )
                continue
            self._check_fit(step, leaves, trees.flatten(like))
            return Checkpoint(step, trees.map_leaves(tf.constant, trees.unflatten(like, leaves)))
        return None

    def load(self, step: int) -> dict[str, np.ndarray]:
        """The leaves of one checkpoint, by path."""
        try:
            marker = json.loads(files.read(self._path(step, _MARKER)) or b"")
            check_format_version(marker["format_version"], FORMAT_VERSION, self._path(step))
            expected = marker["step"], marker["crc32c"]
        except (ValueError, KeyError, TypeError):
            raise DamagedCheckpointError(f"{_MARKER} cannot be read") from None
        arrays = files.read(self._path(step, _ARRAYS))
        if arrays is None or (step, _checksum(arrays)) != expected:
            raise DamagedCheckpointError(f"{_ARRAYS} is missing or fails its checksum")
        return dict(np.load(io.BytesIO(arrays), allow_pickle=False))

    def _check_fit(self, step: int, leaves: dict[str, np.ndarray], like: trees.Tree) -> None:
        for path in sorted(leaves.keys() | like.keys()):
            had, has = (
                tuple(side[path].shape) if path in side else None for side in (leaves, like)
            )
            if had != has:
                raise InputError(
                    f"{self._path(step)} does not fit the model: the shape of {path} was {had} "
                    f"and is now {has}. Undo the change to the model, or pass --overwrite."
                )

    def _begun(self) -> list[int]:
        return sorted(int(name) for name in files.names_in(self._folder) if name.isdecimal())

    def _remove(self, step: int) -> None:
        files.remove(self._path(step, _MARKER))  # First, so that half a checkpoint never counts.
        files.remove(self._path(step))

    def _path(self, step: int, *name: str) -> str:
        return posixpath.join(self._folder, f"{step:010d}", *name)


def _checksum(content: bytes) -> str:
    return f"{google_crc32c.value(content):08x}"
