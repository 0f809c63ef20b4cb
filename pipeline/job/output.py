"""Manages a dataset's folder for the driver: which files are a job's, the lock, and the commit."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from pipeline import storage
from pipeline.errors import InputError
from pipeline.job import layout
from pipeline.job.layout import DatasetLayout
from pipeline.prepared import source_files
from pipeline.prepared.manifest import MANIFEST, SPLITS, Manifest, is_manifest
from pipeline.storage import outputs

#: Written first, so that the folder is known to be ours without a manifest. It carries the lock.
MARKER = ".fedbeam"
#: Where a job works while the dataset that it is to replace stays whole.
_NEXT = "_next"
_FOLDERS = (*SPLITS, "index", "clients", "rejected", layout.SCRATCH)
_LITTER = (".DS_Store", "Thumbs.db")


class DatasetFolder(outputs.Output):
    """Locks, clears and commits the folder of a prepared dataset."""

    what, marks = "a dataset", (MANIFEST, MARKER)

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = os.fspath(folder)
        if path and storage.is_local(path):
            path = os.path.abspath(os.path.expanduser(path))
        super().__init__(path.rstrip("/") or path)

    def files(self) -> Mapping[str, outputs.Proof]:
        results = (*layout.RESULTS, re.escape(source_files.LINKED))
        listed = None
        with contextlib.suppress(InputError):
            if manifest := self.manifest():
                listed = {self / name for name in names_in(manifest)}
        return {
            re.escape(MANIFEST): is_manifest,
            **dict.fromkeys(results, outputs.by_name if listed is None else listed.__contains__),
            **dict.fromkeys(layout.SPILLS, outputs.by_name),
            f"{_NEXT}/{re.escape(MANIFEST)}": is_manifest,
            **{f"{_NEXT}/{name}": outputs.by_name for name in (*results, *layout.SPILLS)},
            re.escape(MARKER): lambda path: not storage.size(path),
        }

    def manifest(self) -> Manifest | None:
        """Returns the manifest of the finished dataset here, if there is one."""
        path = self / MANIFEST
        if not (storage.is_file(path) and is_manifest(path)):
            return None
        return Manifest.from_json(storage.read(path), path)

    def check(self, *tops: str) -> None:
        """Refuses a folder with other files: unlike other outputs, a dataset shares none."""
        super().check(*tops)
        for path in () if self.is_ours() else storage.walk(self.path):
            if os.path.basename(path) not in _LITTER:
                raise InputError(
                    f"{self.path} is not a fedbeam dataset, and it holds other files, such as "
                    f"{path.removeprefix(self / '')}. Give a new or empty folder as the output."
                )

    @contextlib.contextmanager
    def rewriting(self, sources: Sequence[str]) -> Iterator[DatasetLayout]:
        """Yields where a job is to write. A finished dataset gives way only once the block ends.

        If the block fails, nothing of the job stays but its rejected rows.
        """
        own = {storage.resolve(self / name) for name in self.written()}
        for path in sources:
            if storage.resolve(path) in own:
                raise InputError(f"{path} is both a source and an output. Give another output.")
        with self.lock():
            top = _NEXT if storage.exists(self / MANIFEST) else ""
            self._clear(top)
            try:
                yield DatasetLayout(self / top if top else self.path)
            except Exception:
                self._clear(top, spare=layout.REJECTED)
                raise
            if top:
                self._replace_with_next()

    def commit(self, job: DatasetLayout) -> Manifest:
        """Ends a job that has run: publishes its manifest, or raises its failure."""
        if content := storage.read_if_present(job.path(layout.FAILURE)):
            failure = json.loads(content)
            raise (InputError if failure["is_input"] else OSError)(failure["text"])
        if not (text := storage.read_if_present(draft := job.path(layout.DRAFT_MANIFEST))):
            job.write(layout.FAILURE, b"{}")  # This raises what kept the job from writing it.
            raise InputError(
                f"The job ended and left nothing in {self.path}. Give an output that the workers "
                "share with this machine."
            )
        manifest, top = Manifest.from_json(text, draft), job.path("").removeprefix(self / "")
        self.write(top + MANIFEST, text)
        self.remove(top + layout.SCRATCH)
        self.prune([top + layout.SCRATCH])
        return manifest

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Marks the folder, and keeps other jobs and trainers out. A mark alone does not stay."""
        is_new, was_marked = not storage.is_folder(self.path), storage.exists(self / MARKER)
        if not was_marked:
            try:
                self.write(MARKER, b"")
            except (PermissionError, NotADirectoryError) as error:
                raise InputError(f"{self.path}: cannot write there: {error.strerror}.") from None
        busy = (
            f"{self.path} is in use: another job is writing there, or a trainer is reading it. "
            "Wait for that, or give another output."
        )
        with outputs.locked(self / MARKER, busy):
            try:
                yield
            finally:
                if not was_marked and self.written() == [MARKER]:
                    self.remove()
                    self.prune([""] * is_new)

    def _clear(self, top: str, spare: str = "") -> None:
        kept = (MARKER, os.path.join(top, spare))
        self.delete([name for name in self.written(*[top] * bool(top)) if name not in kept])
        # A write that failed has left its folder.
        tops = (os.path.join(self.path, top, name) for name in _FOLDERS)
        made = (parent for each in tops if not os.path.islink(each) for parent, *_ in os.walk(each))
        self.prune([*(parent.removeprefix(self / "") for parent in made), _NEXT])

    def _replace_with_next(self) -> None:
        new = self.written(_NEXT)
        kept = {*new, MARKER}
        self.delete([name for name in self.written() if name not in kept])
        for name in sorted(new, key=lambda name: name.endswith(MANIFEST)):
            storage.move(self / name, self / name.removeprefix(f"{_NEXT}/"))
        self.prune_above(new)


def names_in(manifest: Manifest) -> Iterator[str]:
    """Yields the files of a dataset, beside its manifest."""
    for split in manifest.splits.values():
        yield from (*split.files, *split.indexes)
        yield from (name for g in split.client_groups if g for name in (g.file, g.index))
    yield from [source_files.LINKED] * bool(manifest.linked_sha256)
    yield from [layout.REJECTED] * bool(manifest.rejected)
