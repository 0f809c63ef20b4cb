"""Writes an export's folder. `export.json` lists its files, and the next replaces only those."""

import contextlib
import functools
import json
import os
import pathlib
import re
from collections.abc import Mapping
from typing import Any

from pipeline import storage
from pipeline.storage import outputs
from training.runs.run_folder import versioned

ABOUT, TFLITE, PREPROCESS = "export.json", "model.tflite", "preprocess"
#: What a loader looks for. They are written last and removed first.
_MODELS = ("saved_model.pb", TFLITE)
_SAVED_MODEL = (
    *("saved_model.pb", "fingerprint.pb"),
    *("variables/variables.index", "variables/variables.data-00000-of-00001"),
)
#: By format, the files of an export from before `export.json` listed them.
_UNLISTED = {
    "saved_model": _SAVED_MODEL,
    "tflite": (TFLITE, *(f"{PREPROCESS}/{name}" for name in _SAVED_MODEL)),
}
_is_about = outputs.starts_with(rb'\s*\{\s*"format_version":.*"weights_sha256"')


class ExportFolder(outputs.Output):
    what, marks = "an export", (ABOUT,)

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        # Each check asks again, and a model's variables may take gigabytes.
        self._sha256 = functools.cache(lambda file, _stamp: storage.sha256(file))

    def files(self) -> Mapping[str, outputs.Proof]:
        listed: dict[str, str | None] = {}
        if storage.is_file(self / ABOUT) and _is_about(self / ABOUT):
            with contextlib.suppress(ValueError, KeyError, TypeError):
                about = json.loads(storage.read(self / ABOUT))
                listed |= about.get("files") or dict.fromkeys(_UNLISTED[about["format"]])
        names = sorted(listed, key=lambda name: name not in _MODELS)
        proofs = {
            re.escape(name): functools.partial(self._has_sha256, listed[name]) for name in names
        }
        return {**proofs, re.escape(ABOUT): _is_about}

    def publish(self, draft: pathlib.Path, about: dict[str, Any]) -> dict[str, Any]:
        """Puts the files under `draft` in place of an earlier export's. Returns `export.json`."""
        paths = sorted(path for path in draft.rglob("*") if path.is_file())
        files = {path.relative_to(draft).as_posix(): storage.sha256(str(path)) for path in paths}
        with self.lock():
            self.check()
            for name in files:
                self.check_free(name)
            old = [name for name in self.written() if name != ABOUT]
            about, content = versioned({**about, "files": files})
            # All are whole before the old ones go. They then appear in the reverse order:
            # `export.json` first, so that a rerun knows a half-written folder as its own.
            with contextlib.ExitStack() as drafts:
                for name in (*sorted(files, key=lambda name: name not in _MODELS), ABOUT):
                    file = drafts.enter_context(self.create(name))
                    file.write(content if name == ABOUT else (draft / name).read_bytes())
                    file.flush()
                self.delete(old)
        return about

    def _has_sha256(self, sha256: str | None, path: str) -> bool:
        return sha256 is None or self._sha256(path, storage.stamp(path)) == sha256
