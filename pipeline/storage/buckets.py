"""Reaches object stores through obstore, which retries passing faults and finds credentials."""

import contextlib
import errno
import functools
import io
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import obstore
import obstore.store
from obstore import exceptions

from pipeline.errors import InputError, StoreError
from pipeline.storage.listings import FileStatus, FolderEntry, Kind

if TYPE_CHECKING:
    from obstore import ObjectMeta

#: Not `http`: a cell of a table must not make the job ask a server of its choice.
SCHEMES = ("gs", "s3", "az", "memory")
_READ_BYTES = 4 << 20


@functools.cache
def _store(root: str) -> obstore.store.ObjectStore:
    scheme = root.partition("://")[0]
    if scheme not in SCHEMES:
        raise InputError(
            f"{root}: fedbeam cannot open {scheme}://. Give a plain path, or a URL that starts "
            "with gs://, s3:// or az://."
        )
    return obstore.store.MemoryStore() if scheme == "memory" else obstore.store.from_url(root)


def _split(url: str) -> tuple[str, str]:
    """Returns the bucket's own URL, and the key in it."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", posixpath.normpath(f"/{key}").strip("/")


@contextlib.contextmanager
def _request(url: str) -> Iterator[tuple[obstore.store.ObjectStore, str]]:
    """Yields the store and the key, and restates the store's errors as a disk's."""
    root, key = _split(url)
    try:
        yield _store(root), key
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such object", url) from None
    except exceptions.AlreadyExistsError:
        raise FileExistsError(errno.EEXIST, "The object exists", url) from None
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
        raise PermissionError(errno.EACCES, _cause(error), url) from None
    except ValueError as error:
        raise OSError(errno.EINVAL, _cause(error), url) from None
    except (exceptions.BaseError, OSError) as error:
        raise StoreError(f"{url}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    return " ".join(str(error).partition("\n\nDebug source")[0].split()).rstrip(":")


def _status(meta: "ObjectMeta") -> FileStatus:
    return FileStatus(meta["size"], (meta["e_tag"] or meta["last_modified"].isoformat()).strip('"'))


def status(url: str) -> FileStatus:
    with _request(url) as (store, key):
        if not key:
            raise FileNotFoundError
        return _status(store.head(key))


def exists(url: str) -> bool:
    try:
        status(url)
    except FileNotFoundError:
        return False
    return True


is_file = exists


def is_folder(url: str) -> bool:
    return any(statuses(url))


def kind(url: str) -> Kind | None:
    """Returns "file" or None. A folder is only a prefix here, so is never in a file's way."""
    return "file" if exists(url) else None


def _files(folder: str, listed: Sequence["ObjectMeta"]) -> Iterator[tuple[str, FileStatus]]:
    prefix = _split(folder)[1]
    for each in listed:
        name = each["path"][len(prefix) :].lstrip("/")
        # A console makes a folder as an empty object `name/`, which is listed without its slash.
        if name and (each["size"] or exists(posixpath.join(folder, name))):
            yield name, _status(each)


def statuses(folder: str) -> Iterator[tuple[str, FileStatus]]:
    """Yields every object under `folder` by its name there, at a thousand a request."""
    with _request(folder) as (store, key):
        for page in store.list(key):
            yield from _files(folder, page)


def walk(folder: str) -> Iterator[str]:
    return (posixpath.join(folder, name) for name, _ in statuses(folder))


def entries(folder: str) -> list[FolderEntry]:
    with _request(folder) as (store, key):
        listed = store.list_with_delimiter(key)
    folders = [
        FolderEntry(posixpath.basename(prefix), "folder") for prefix in listed["common_prefixes"]
    ]
    return folders + [FolderEntry(name, "file") for name, _ in _files(folder, listed["objects"])]


def read(url: str) -> bytes:
    with _request(url) as (store, key):
        return store.get(key).bytes().to_bytes()


def read_range(url: str, offset: int, size: int) -> bytes:
    try:
        with _request(url) as (store, key):
            return store.get_range(key, start=offset, length=size).to_bytes() if size else b""
    except StoreError:
        if offset < status(url).size:  # To a store, a range beyond the end is a fault.
            raise
        return b""


def open_binary(url: str) -> BinaryIO:
    return io.BufferedReader(_Download(url), _READ_BYTES)


class _Download(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self._url, self._size, self._position = url, status(url).size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._size)

    def _take(self, most: int) -> bytes:
        data = read_range(self._url, self._position, max(min(most, self._size - self._position), 0))
        self._position += len(data)
        return data


@contextlib.contextmanager
def create(
    url: str, *, staging: str | None, replace: bool, sync: bool, secret: bool
) -> Iterator[BinaryIO]:
    """Opens an upload. An object appears only once that is whole, so it needs no draft."""
    if replace:
        upload = _Upload(url)
        yield cast(BinaryIO, upload)
        upload.finish()
        return
    yield (content := io.BytesIO())  # Only a single request can have a condition.
    with _request(url) as (store, key):
        store.put(key, content.getvalue(), mode="create")


class _Upload(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self._url = url
        with _request(url) as (store, key):
            self._writer = obstore.open_writer(store, key)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with _request(self._url):
            self._writer.write(content := bytes(data))
        return len(content)

    def finish(self) -> None:
        with _request(self._url):
            self._writer.close()


@contextlib.contextmanager
def appending(url: str) -> Iterator[Callable[[bytes], None]]:
    """Yields a function that appends. An object cannot grow, so each call sends all again."""
    content = bytearray(read(url))

    def append(data: bytes) -> None:
        content.extend(data)
        with _request(url) as (store, key):
            store.put(key, bytes(content))

    yield append


def move(source: str, target: str) -> None:
    with _request(source) as (store, key):
        store.rename(key, _split(target)[1])


def delete(urls: Sequence[str]) -> None:
    with contextlib.suppress(FileNotFoundError), _request(urls[0]) as (store, _):
        store.delete([_split(url)[1] for url in urls])
