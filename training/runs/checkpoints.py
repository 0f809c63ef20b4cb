"""Writes and reads atomic checkpoints of a tree of tensors.

A checkpoint is a folder named after its step. `arrays.npz` holds the leaves by path, and
`checkpoint.json`, written last, commits it and holds its checksum. State that may not fit in memory
goes to `attachment.bin` beside them.
"""

import contextlib
import hashlib
import io
import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import google_crc32c
import numpy as np

from pipeline import storage
from pipeline.errors import InputError
from pipeline.prepared.manifest import check_format_version
from pipeline.storage import outputs
from training import trees
from training.runs import npz
from training.runs.checkpoint_files import ARRAYS, ATTACHMENT, FILES, MARKER, STEP

log = logging.getLogger("fedbeam")

FORMAT_VERSION = 1
#: Where an optimizer's state holds its moving average of the weights, if it keeps one.
AVERAGE = "average"
_HELD_KEY = "privacy/key"


class Checkpoint(NamedTuple):
    step: int
    state: trees.Tree


class Attachment(Protocol):
    """Holds state outside the tree, which is written and read a piece at a time."""

    def dump(self) -> Iterator[bytes]: ...

    def load(self, read: Callable[[int], bytes]) -> None: ...


class DamagedCheckpointError(Exception):
    pass


class _Folder(outputs.Output):
    what = "a checkpoint"

    def files(self) -> Mapping[str, outputs.Proof]:
        return dict.fromkeys(FILES, outputs.by_name)


class Checkpoints:
    """Manages the checkpoints in one folder, of which the last `keep` stay."""

    def __init__(self, folder: str, keep: int = 3, attachment: Attachment | None = None) -> None:
        self._folder, self._keep, self._attachment = _Folder(folder), keep, attachment

    def steps(self) -> list[int]:
        """Returns the steps of the committed checkpoints, oldest first."""
        return [step for step in self._begun() if storage.exists(self.path(step, MARKER))]

    def save(self, step: int, state: trees.Tree) -> None:
        self.remove(step)
        checksum = self._write(step, ARRAYS, npz.pieces(trees.flatten(state)))
        marker = {"format_version": FORMAT_VERSION, "step": step, "crc32c": checksum}
        if self._attachment:
            marker["attachment_crc32c"] = self._write(step, ATTACHMENT, self._attachment.dump())
        self._folder.write(f"{folder_name(step)}/{MARKER}", json.dumps(marker).encode())
        # A later step can only be one that was damaged or never committed.
        kept = [other for other in self.steps() if other <= step][-self._keep :]
        for other in self._begun():
            if other not in kept:
                self.remove(other)

    def restore(self, like: trees.Tree) -> Checkpoint | None:
        """Returns the latest whole checkpoint, as NumPy arrays in the structure of `like`."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                leaves = _with_all_averages(self.load(step), trees.flatten(like))
                leaves = _without_key(leaves, trees.flatten(like))
                self._check_fit(step, leaves, trees.flatten(like))
                if self._attachment:
                    self._read_attachment(step, self._attachment)
            except DamagedCheckpointError as error:
                instead = "the one before it" if step != steps[0] else "the start"
                log.warning("%s is damaged: %s. Going back to %s.", self.path(step), error, instead)
                continue
            return Checkpoint(step, trees.map_leaves(_as_type, trees.unflatten(like, leaves), like))
        return None

    def load(self, step: int) -> dict[str, np.ndarray]:
        """Returns the leaves of one checkpoint, by path."""
        marker = self._marker(step)
        arrays = storage.read_if_present(self.path(step, ARRAYS))
        if arrays is None or (step, _checksum(arrays)) != (marker["step"], marker["crc32c"]):
            raise DamagedCheckpointError(f"{ARRAYS} is missing or fails its checksum")
        return dict(np.load(io.BytesIO(arrays), allow_pickle=False))

    def held_key(self) -> bytes | None:
        """Returns the key to the noise, which the first release kept in each checkpoint."""
        for step in reversed(self.steps()):
            with contextlib.suppress(DamagedCheckpointError):
                if (key := self.load(step).get(_HELD_KEY)) is not None:
                    return key.tobytes()
        return None

    def remove(self, step: int) -> None:
        self._folder.remove(folder_name(step))

    def path(self, step: int, *name: str) -> str:
        return self._folder / "/".join([folder_name(step), *name])

    def _marker(self, step: int) -> dict[str, Any]:
        try:
            marker = json.loads(storage.read_if_present(self.path(step, MARKER)) or b"")
            check_format_version(marker["format_version"], FORMAT_VERSION, self.path(step))
            return {**marker, "step": marker["step"], "crc32c": marker["crc32c"]}
        except (ValueError, KeyError, TypeError):
            raise DamagedCheckpointError(f"{MARKER} cannot be read") from None

    def _write(self, step: int, name: str, content: Iterator[bytes]) -> str:
        checksum = google_crc32c.Checksum()
        with self._folder.create(f"{folder_name(step)}/{name}") as file:
            for piece in content:
                checksum.update(piece)
                file.write(piece)
        return checksum.digest().hex()

    def _read_attachment(self, step: int, attachment: Attachment) -> None:
        path, checksum = self.path(step, ATTACHMENT), google_crc32c.Checksum()
        if storage.exists(path):
            with storage.open_binary(path) as file:
                while piece := file.read(1 << 24):
                    checksum.update(piece)
        if checksum.digest().hex() != self._marker(step).get("attachment_crc32c"):
            raise DamagedCheckpointError(f"{ATTACHMENT} is missing or fails its checksum")
        with storage.open_binary(path) as file:
            attachment.load(file.read)

    def _check_fit(self, step: int, leaves: dict[str, np.ndarray], like: trees.Tree) -> None:
        for path in sorted(leaves.keys() | like.keys()):
            had, has = (
                tuple(side[path].shape) if path in side else None for side in (leaves, like)
            )
            if had != has:
                raise InputError(
                    f"{self.path(step)} does not fit the model: the shape of {path} was {had} "
                    f"and is now {has}. Undo the change to the model, or pass --overwrite."
                )

    def _begun(self) -> list[int]:
        names = (entry.name for entry in storage.entries(self._folder.path))
        return sorted({int(name) for name in names if re.fullmatch(STEP, name)})


def folder_name(step: int) -> str:
    return f"{step:010d}"


def _with_all_averages(leaves: dict[str, np.ndarray], like: trees.Tree) -> dict[str, np.ndarray]:
    """The first release averaged no batch-norm statistics. Their averages start at the latest."""
    prefix = f"optimizer/{AVERAGE}/"
    names = [path.removeprefix(prefix) for path in like if path.startswith(prefix)]
    latest = {prefix + n: leaves[f"weights/{n}"] for n in names if f"weights/{n}" in leaves}
    return latest | leaves


def key_checksum(key: bytes) -> np.ndarray:
    """Returns what a checkpoint holds in the key's place, to know it again."""
    return np.frombuffer(hashlib.sha256(b"fedbeam key checksum" + key).digest(), np.uint8)


def _without_key(leaves: dict[str, np.ndarray], like: trees.Tree) -> dict[str, np.ndarray]:
    """The first release kept the key to the noise in the state."""
    if _HELD_KEY in leaves and _HELD_KEY not in like:
        leaves[f"{_HELD_KEY}_sha256"] = key_checksum(leaves.pop(_HELD_KEY).tobytes())
    return leaves


def _as_type(leaf: np.ndarray, like: Any) -> np.ndarray:
    """The first release trained a float64 layer's weights in float64."""
    return leaf.astype(like.dtype.name, copy=False)


def _checksum(content: bytes) -> str:
    return f"{google_crc32c.value(content):08x}"
