"""The driver's care of the output folder: whose it is, what is left in it, and the commit."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Sequence

from pipeline import storage
from pipeline.errors import InputError
from pipeline.job import layout
from pipeline.manifest import MANIFEST, SPLITS, Manifest

#: Written first and never removed, so that the folder is known to be ours without a manifest.
_MARKER = ".fedbeam"
_FOLDERS = (*SPLITS, "index", "clients", "rejected", layout.SCRATCH)
_LITTER = (".DS_Store", "Thumbs.db")


class Output:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        root = os.fspath(folder)
        if not root:
            raise InputError("--output is empty. Name a folder.")
        local = storage.is_local(root)
        root = os.path.abspath(os.path.expanduser(root)) if local else root.rstrip("/")
        if local and os.path.exists(root) and not os.path.isdir(root):
            raise InputError(f"{root} is a file. Give a folder as the output.")
        self.layout = layout.Layout(root)

    def manifest(self) -> Manifest | None:
        """That of the finished dataset here, if there is one."""
        path = self.layout.path(MANIFEST)
        return Manifest.from_json(storage.read(path), path) if storage.exists(path) else None

    def check_is_ours(self) -> None:
        """Refuses a folder that holds files, unless a job of ours has written there."""
        if storage.exists(self.layout.path(_MARKER)):
            return
        with contextlib.suppress(InputError):  # Copying may have left the hidden marker behind.
            if self.manifest():
                return
        for path in storage.walk(self.layout.root):
            if os.path.basename(path) not in _LITTER:
                raise InputError(
                    f"{self.layout.root} is not a fedbeam dataset, and it holds other files, such "
                    f"as {self._name(path)}. Give a new or empty folder as the output."
                )

    @contextlib.contextmanager
    def rewriting(self, sources: Sequence[str]) -> Iterator[None]:
        """Clears the folder for a job. If the job fails, only its rejected rows stay."""
        for path in sources:
            if path.startswith(self.layout.path("")) and layout.WRITTEN.fullmatch(self._name(path)):
                raise InputError(f"{path} is both a source and an output. Give another output.")
        with self._claim():
            if storage.exists(manifest := self.layout.path(MANIFEST)):
                storage.delete([manifest])  # First, so that no half-deleted dataset looks whole.
            self._clear()
            try:
                yield
            except Exception:
                self._clear(spare=layout.REJECTED)
                raise

    def commit(self) -> Manifest:
        """Ends a job that has run: publishes its manifest, or raises its failure."""
        if storage.exists(failure := self.layout.path(layout.FAILURE)):
            raise InputError(storage.read(failure).decode())
        if not storage.exists(draft := self.layout.path(layout.DRAFT_MANIFEST)):
            raise InputError(
                f"The job ended and left nothing in {self.layout.root}. Give an output that the "
                "workers share with this machine."
            )
        text = storage.read(draft)
        storage.delete_folder(self.layout.path(layout.SCRATCH))
        self.layout.write(MANIFEST, text)
        storage.delete_folder(self.layout.path(layout.SCRATCH))
        return Manifest.from_json(text, draft)

    @contextlib.contextmanager
    def _claim(self) -> Iterator[None]:
        """Marks the folder and, on a local disk, keeps other jobs out until this process ends."""
        root, marker = self.layout.root, self.layout.path(_MARKER)
        with contextlib.ExitStack() as stack:
            if not storage.is_local(root):
                self.layout.write(_MARKER, b"")
            else:
                try:
                    os.makedirs(root, exist_ok=True)
                    file = stack.enter_context(open(marker, "ab"))
                except OSError as error:
                    raise InputError(f"{root}: cannot write there: {error.strerror}.") from None
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise InputError(
                        f"{root}: another job is writing there. Wait for it."
                    ) from None
                except OSError:
                    pass  # Some network disks have no locks.
            yield

    def _clear(self, spare: str = "") -> None:
        """Deletes by name what a job writes, so that nothing else that was put here is lost."""
        for folder in map(self.layout.path, _FOLDERS):
            names = [name for name in map(self._name, storage.walk(folder)) if name != spare]
            storage.delete([self.layout.path(n) for n in names if layout.WRITTEN.fullmatch(n)])
            if storage.is_local(folder):
                for parent, _, _ in os.walk(folder, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(parent)

    def _name(self, path: str) -> str:
        return path.removeprefix(self.layout.path(""))
