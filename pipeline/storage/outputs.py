"""Makes every command replace or delete only the files that fedbeam wrote.

A file is ours if it has one of the names that the command writes, its content bears that out, and
no link leads to it from the output's folder. Anything else stays. Where it is in the way, the
command refuses before it changes anything.
"""

import contextlib
import fcntl
import os
import posixpath
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, ClassVar, NamedTuple

from pipeline import storage
from pipeline.errors import InputError

#: Tells from a file's content whether fedbeam wrote it, given its path.
Proof = Callable[[str], bool]

_HEAD_BYTES = 4096
#: Whoever only asks, as `is_locked` does, holds a lock for less than this.
_ASKING_SECONDS = 0.5


def by_name(path: str) -> bool:
    """Accepts any content, for a name that nobody else would choose in a folder of ours."""
    return True


def starts_with(pattern: bytes) -> Proof:
    def proof(path: str) -> bool:
        try:
            return bool(re.match(pattern, storage.read_range(path, 0, _HEAD_BYTES), re.DOTALL))
        except InputError:
            return not storage.exists(path)  # Another command has just removed it.

    return proof


VERSIONED_JSON = starts_with(rb'\s*\{\s*"format_version"\s*:')


class _Rule(NamedTuple):
    parts: Sequence[re.Pattern[str]]
    proof: Proof
    is_shared: bool


class Output:
    """Guards a folder that a command writes. A subclass says which files are that command's."""

    #: What messages call it, as in "a run".
    what: ClassVar[str]
    #: The names of which one must be ours for any file in the folder to be. Write one first.
    marks: ClassVar[Sequence[str]] = ()
    #: The patterns that users' own files may match too. Such a file is only not replaced.
    shared: ClassVar[Sequence[str]] = ()

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)

    def __truediv__(self, name: str) -> str:
        return posixpath.join(self.path, name)

    def files(self) -> Mapping[str, Proof]:
        """Returns a regular expression and a proof for each name, in the order of removal.

        An expression is matched folder by folder.
        """
        raise NotImplementedError

    def is_ours(self) -> bool:
        rules = self._rules()
        present = (mark for mark in self.marks if storage.is_file(self / mark))
        return not self.marks or any(self._is_proved(mark, rules) for mark in present)

    def check(self, *tops: str) -> None:
        """Refuses if anything stands where the command may write: under `tops`, or else at all."""
        if not self.path:
            raise InputError("--output is empty. Name a folder.")
        if storage.is_local(self.path) and storage.kind(self.path) and not os.path.isdir(self.path):
            raise InputError(f"{self.path} is a file. The output must be a folder.")
        is_ours = self.is_ours()
        for name, kind, rules in self._scan(tops):
            if kind != "file" or not rules:
                raise self._in_the_way(name, kind)
            is_own = is_ours and self._is_proved(name, rules)
            if not (is_own or _is_draft(name) or all(rule.is_shared for rule in rules)):
                raise self._in_the_way(name, kind)

    def written(self, *tops: str) -> list[str]:
        """Returns our files' names under `tops`, or else all, in the order of removal."""
        if not self.is_ours():
            return []
        order = [rule.parts for rule in self._rules()]
        ranked = [
            (len(order) if _is_draft(name) else order.index(rules[0].parts), name)
            for name, kind, rules in self._scan(tops)
            if kind == "file" and rules and self._is_proved(name, rules)
        ]
        return [name for _, name in sorted(ranked)]

    def remove(self, *tops: str) -> None:
        """Deletes our files under `tops`, or else all, and the folders that this leaves empty."""
        self.delete(self.written(*tops))

    def delete(self, names: Sequence[str]) -> None:
        """Deletes some of those that are `written`, the first first and the marks last."""
        rest = [name for name in names[1:] if name not in self.marks]
        for group in (names[:1], rest, [name for name in names[1:] if name in self.marks]):
            storage.delete([self / name for name in group])
        self.prune_above(names)

    def prune_above(self, names: Iterable[str]) -> None:
        self.prune(folder for name in names for folder in _folders_above(name))

    def prune(self, folders: Iterable[str]) -> None:
        """Removes those of `folders` that are empty."""
        for folder in sorted(set(folders), reverse=True) if storage.is_local(self.path) else ():
            with contextlib.suppress(OSError):
                os.rmdir(self / folder)

    def check_folder(self, name: str) -> None:
        """Refuses unless `name` is, or can become, a folder that no link leads to."""
        for folder in _folders_above(f"{name}/") if name and storage.is_local(self.path) else ():
            if (kind := storage.kind(self / folder)) not in (None, "folder"):
                raise self._in_the_way(folder, kind)

    def check_free(self, name: str) -> bool:
        """Refuses unless `name` may be written. Returns whether a file of ours is there."""
        self.check_folder(posixpath.dirname(name))
        kind = storage.kind(self / name)
        if kind and not (kind == "file" and self._is_proved(name, self._rules())):
            raise self._in_the_way(name, kind)
        return bool(kind)

    @contextlib.contextmanager
    def create(self, name: str, *, secret: bool = False) -> Iterator[BinaryIO]:
        """Opens a file that appears whole or not at all."""
        # Of two commands that find the folder unmarked, only one may make it theirs.
        replace = self.check_free(name) or name not in self.marks
        try:
            with storage.create(self / name, replace=replace, sync=True, secret=secret) as file:
                yield file
        except FileExistsError:
            raise InputError(
                f"Another command has begun to write to {self.path}. Choose another output."
            ) from None

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps other commands out until the block or the process ends, where there are locks."""
        is_new = storage.is_local(self.path) and not os.path.isdir(self.path)
        if is_new:
            self.check()
            os.makedirs(self.path, exist_ok=True)
        busy = f"Another command is writing to {self.path}. Stop it, or choose another output."
        with locked(self.path, busy):
            try:
                yield
            finally:
                self.prune([""] * is_new)

    def _rules(self) -> list[_Rule]:
        return [
            _Rule([re.compile(part) for part in pattern.split("/")], proof, pattern in self.shared)
            for pattern, proof in self.files().items()
        ]

    def _is_proved(self, name: str, rules: Sequence[_Rule]) -> bool:
        parts = name.split("/")
        named = (rule for rule in rules if len(rule.parts) == len(parts))
        fitting = (rule for rule in named if all(map(re.fullmatch, rule.parts, parts)))
        return _is_draft(name) or any(rule.proof(self / name) for rule in fitting)

    def _scan(self, tops: Sequence[str]) -> Iterator[tuple[str, storage.Kind, list[_Rule]]]:
        """Yields what has one of our names, with its rules: none, if the name is a folder's.

        It enters only folders that we write in, and follows no link.
        """

        def visit(
            folder: str, rules: list[_Rule]
        ) -> Iterator[tuple[str, storage.Kind, list[_Rule]]]:
            depth = folder.count("/")
            for part, kind in storage.entries(self / folder):
                name = folder + part
                if tops and not any(_is_on_the_way(name, top) for top in tops):
                    continue
                fitting = [rule for rule in rules if rule.parts[depth].fullmatch(part)]
                deeper = [rule for rule in fitting if len(rule.parts) > depth + 1]
                own = [rule for rule in fitting if len(rule.parts) == depth + 1]
                if kind == "file" and _is_draft(part):
                    yield name, kind, rules
                elif kind == "folder" and deeper:
                    yield from visit(f"{name}/", deeper)
                elif kind == "file" and own:
                    yield name, kind, own
                elif deeper or not all(rule.is_shared for rule in own):
                    yield name, kind, []

        return visit("", self._rules())

    def _in_the_way(self, name: str, kind: storage.Kind | None) -> InputError:
        cause = "is a link" if kind == "link" else f"is not part of {self.what} that fedbeam wrote"
        return InputError(
            f"{self / name} {cause}, and is in the way. Move it, or choose another output."
        )


def check_file(path: str, what: str, proof: Proof) -> str:
    """Refuses a one-file output unless it is new, empty, or `what` by its `proof`.

    Returns where to write. That is beyond a link, as the user named this path themselves.
    """
    target = storage.resolve(path)
    kind = storage.kind(target)
    if path.endswith("/") or kind not in (None, "file"):
        raise InputError(f"{path} is not a plain file. Name one as the output.")
    if kind and storage.size(target) and not proof(target):
        raise InputError(
            f"{path} is there already, and is not {what} that fedbeam wrote. Move it, or choose "
            "another output."
        )
    return target


def create_file(path: str, what: str, proof: Proof) -> AbstractContextManager[BinaryIO]:
    return storage.create(check_file(path, what, proof), sync=True)


@contextlib.contextmanager
def locked(path: str, busy: str, *, shared: bool = False) -> Iterator[None]:
    """Holds a file or folder on disk, or else raises InputError with the message `busy`.

    Object stores have no locks, nor have some network disks.
    """
    with contextlib.ExitStack() as stack:
        if storage.is_local(path):
            with contextlib.suppress(OSError):
                # Over NFS, only a file that is open for writing takes an exclusive lock.
                handle = os.open(path, os.O_RDONLY if shared or os.path.isdir(path) else os.O_RDWR)
                stack.callback(os.close, handle)
                deadline = time.monotonic() + _ASKING_SECONDS
                while not _try_lock(handle, shared):
                    if is_locked(path) or time.monotonic() > deadline:
                        raise InputError(busy)
                    time.sleep(0.005)
        yield


def is_locked(path: str) -> bool | None:
    """Returns whether a writer holds `path`, or None where there are no locks to tell by."""
    if not storage.is_local(path):
        return None
    try:
        with contextlib.ExitStack() as stack:
            handle = os.open(path, os.O_RDONLY)
            stack.callback(os.close, handle)
            return not _try_lock(handle, shared=True)
    except FileNotFoundError:
        return False
    except OSError:
        return None


def _try_lock(handle: int, shared: bool) -> bool:
    try:
        fcntl.flock(handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_draft(name: str) -> bool:
    return bool(storage.DRAFT.fullmatch(posixpath.basename(name)))


def _is_on_the_way(name: str, top: str) -> bool:
    return f"{name}/".startswith(f"{top}/") or top.startswith(f"{name}/")


def _folders_above(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]
