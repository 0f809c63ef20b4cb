"""Reads a user's file and the modules that it imports from its folder once, and runs them as read.

Python keeps one module of a name for the whole process, and never reads it again. A second
project's `layers.py`, or an edited one, would then run as the first while a run records its own. So
these modules are imported from the text that was read, into a package of their own.
"""

import ast
import builtins
import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import importlib.util
import os
import sys
import types
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, Self

from pipeline.errors import InputError
from pipeline.plugins import neighbours

#: How the names of these modules start.
PREFIX = "fedbeam_user_"

_FROZEN: contextvars.ContextVar[dict[str, "UserCode"] | None] = contextvars.ContextVar(
    "frozen", default=None
)


@dataclasses.dataclass(frozen=True)
class UserCode:
    """Holds the file at `path`, and then each module, by its path from the file's folder."""

    path: str
    files: tuple[tuple[str, bytes], ...]

    @classmethod
    def read(cls, path: str, key: str) -> "UserCode":
        """Reads the file at `path` and its modules. `key` is the config's, for a message."""
        known = _FROZEN.get()
        if known is not None and path in known:
            return known[path]
        file = Path(path)
        try:
            paths = dict.fromkeys([file, *neighbours.of(file)])
            files = ((x.relative_to(file.parent).as_posix(), x.read_bytes()) for x in paths)
            code = cls(path, tuple(files))
        except OSError as error:
            raise InputError(f"{key}: cannot read {error.filename}: {error.strerror}.") from None
        if known is not None:
            known[path] = code
        return code

    @classmethod
    def from_texts(cls, path: str, texts: Mapping[str, str]) -> Self:
        return cls(path, tuple((n, x.encode(errors="surrogateescape")) for n, x in texts.items()))

    def texts(self) -> dict[str, str]:
        return {name: source.decode(errors="surrogateescape") for name, source in self.files}

    def syntax(self) -> dict[str, str | bytes]:
        """Returns, by path, what each file says, whatever its comments and layout."""
        folder = os.path.dirname(self.path)
        return {os.path.join(folder, name): _syntax(source) for name, source in self.files}

    def differences(self, other: "UserCode") -> list[str]:
        """Returns the paths of the files that say something else in `other`."""
        own, others = self.syntax(), other.syntax()
        return [path for path in own | others if own.get(path) != others.get(path)]


@contextlib.contextmanager
def frozen(given: Mapping[str, UserCode] | None = None) -> Iterator[dict[str, UserCode]]:
    """Ignores edits within the block: each file stays as `given`, or as it was first read.

    It yields the files by path.
    """
    outer = _FROZEN.get()
    known = outer if outer is not None and not given else {**(outer or {}), **(given or {})}
    token = _FROZEN.set(known)
    try:
        yield known
    finally:
        _FROZEN.reset(token)


@functools.cache
def execute(code: UserCode, suffix: str = "") -> types.ModuleType:
    """Runs `code` as a module. `suffix` ends its name, for a library that goes by that."""
    (_, source), *modules = code.files
    folder = os.path.dirname(code.path)
    module = types.ModuleType(_private_name(code) + suffix)  # The file may well be models.py.
    module.__file__ = code.path
    sys.modules[module.__name__] = module
    if folder not in sys.path:
        sys.path.append(folder)  # For imports that no statement shows. Last, it hides nothing.
    _importer(folder, tuple(modules)).run(source, module)
    return module


class _Importer:
    """Finds and loads one set of modules, and points their importers' statements at them."""

    def __init__(self, folder: str, modules: tuple[tuple[str, bytes], ...]) -> None:
        self._folder, self._sources = folder, dict(modules)
        self._tops = {name.partition("/")[0].removesuffix(".py") for name in self._sources}
        self._package = _private_name((folder, modules))
        if modules:
            spec = ModuleSpec(self._package, None, is_package=True)
            sys.modules[self._package] = importlib.util.module_from_spec(spec)
            sys.meta_path.insert(0, self)

    def run(self, source: bytes, module: types.ModuleType) -> None:
        if self._sources:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(source, module.__file__ or "", "exec"), vars(module))

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, inner = name.partition(".")
        if package != self._package:
            return None
        stem = inner.replace(".", "/")
        file = next((x for x in (f"{stem}/__init__.py", f"{stem}.py") if x in self._sources), None)
        is_package = file != f"{stem}.py" and any(x.startswith(f"{stem}/") for x in self._sources)
        if not (file or is_package):
            return None
        loader: Any = file and self
        spec = ModuleSpec(name, loader, loader_state=file)
        spec.submodule_search_locations = [os.path.join(self._folder, stem)] if is_package else None
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        file = module.__spec__.loader_state if module.__spec__ else ""
        module.__file__ = os.path.join(self._folder, file)
        self.run(self._sources[file], module)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> types.ModuleType:
        if level or (top := name.partition(".")[0]) not in self._tops:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]


_importer = functools.cache(_Importer)


def _private_name(identity: object) -> str:
    return f"{PREFIX}{hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]}"


def _syntax(source: bytes) -> str | bytes:
    try:
        return ast.dump(ast.parse(source))
    except (SyntaxError, ValueError):
        return source
