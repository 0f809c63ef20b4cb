import gzip
import io
import os
import posixpath
from pathlib import Path

import pytest
from apache_beam.io.filesystem import FileMetadata, FileSystem
from PIL import Image

from pipeline import storage
from pipeline.errors import InputError

OBJECTS = {}


class Upload(io.BytesIO):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def close(self):
        if not self.closed:
            OBJECTS[self.path] = self.getvalue()
        super().close()


class Bucket(FileSystem):
    """An object store: no folders, and an object appears when it is closed."""

    @classmethod
    def scheme(cls):
        return "bucket"

    def has_dirs(self):
        return False

    def join(self, basepath, *paths):
        return posixpath.join(basepath, *paths)

    def split(self, path):
        return posixpath.split(path)

    def _list(self, dir_or_prefix):
        return [self.metadata(path) for path in OBJECTS if path.startswith(dir_or_prefix)]

    def create(self, path, mime_type=None, compression_type=None):
        assert compression_type == "uncompressed"
        return Upload(path)

    def open(self, path, mime_type=None, compression_type=None):
        assert compression_type == "uncompressed"
        if path not in OBJECTS:
            raise FileNotFoundError("no such object")
        return io.BytesIO(OBJECTS[path])

    def rename(self, source_file_names, destination_file_names):
        for old, new in zip(source_file_names, destination_file_names, strict=True):
            OBJECTS[new] = OBJECTS.pop(old)

    def exists(self, path):
        return path in OBJECTS

    def size(self, path):
        return len(OBJECTS[path])

    def metadata(self, path):
        return FileMetadata(path, self.size(path))

    def delete(self, paths):
        for path in paths:
            OBJECTS.pop(path, None)

    def last_updated(self, path):
        return 0.0

    mkdirs = copy = None


@pytest.fixture(autouse=True)
def empty_bucket():
    OBJECTS.clear()


@pytest.fixture(params=["local", "bucket"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "local" else "bucket://b"


def test_bytes_stay_raw_whatever_the_suffix(root):
    storage.write(f"{root}/a/b.gz", b"0123456789")
    assert storage.size(f"{root}/a/b.gz") == 10
    assert storage.read_range(f"{root}/a/b.gz", 7, 5) == b"789"


def test_match_is_sorted_and_takes_an_existing_path_literally(root):
    for name in ("b.csv", "a1.csv", "a[1].csv", "deep/c.csv"):
        storage.write(f"{root}/{name}", b"x")
    assert storage.match(f"{root}/*.csv") == [f"{root}/{n}.csv" for n in ("a1", "a[1]", "b")]
    assert storage.match(f"{root}/a[1].csv") == [f"{root}/a[1].csv"]
    assert storage.match(f"{root}/deep") == []
    assert storage.is_folder(f"{root}/deep")


def test_a_pattern_may_start_in_a_folder_with_brackets(tmp_path):
    storage.write(f"{tmp_path}/logs [1]/a.csv", b"x")
    assert storage.match(f"{tmp_path}/logs [1]/*.csv") == [f"{tmp_path}/logs [1]/a.csv"]


def test_deleting_takes_names_literally(root):
    for name in ("a1/x", "a[1]/x"):
        storage.write(f"{root}/{name}", b"x")
    storage.delete_folder(f"{root}/a[1]")
    assert list(storage.walk(root)) == [f"{root}/a1/x"]


def test_a_listing_is_sorted_and_free_of_litter(root):
    litter = (".DS_Store", "a/Thumbs.db", "a/._x", "__MACOSX/a/x", ".git/x")
    for name in ("b/x", "a b/x", "a/y", "a/x/z", "top", *litter):
        storage.write(f"{root}/{name}", b"x")
    assert list(storage.listing(root)) == ["a/x/z", "a/y", "a b/x", "b/x", "top"]


def test_a_folder_has_a_size_and_a_checksum(root):
    def fingerprint(**files):
        storage.delete_folder(f"{root}/f")
        for name, data in files.items():
            storage.write(f"{root}/f/class/{name}", data)
        return storage.size(f"{root}/f"), storage.sha256(f"{root}/f")

    size, checksum = fingerprint(a=b"12", b=b"3")
    assert size == 3
    assert fingerprint(b=b"3", a=b"12", **{".DS_Store": b"x"}) == (size, checksum)
    changes = [{"a": b"1", "b": b"23"}, {"a": b"12", "c": b"3"}, {"a": b"12", "b": b"3", "c": b""}]
    assert checksum not in [fingerprint(**files)[1] for files in (*changes, {"a": b"12"})]


def test_a_folder_may_hold_links_and_pipes(tmp_path):
    storage.write(f"{tmp_path}/elsewhere/x", b"12")
    (folder := tmp_path / "f").mkdir()
    for name, target in {"in": "../elsewhere", "loop": ".", "lost": "absent"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    assert list(storage.listing(str(folder))) == ["in/x", "lost", "pipe"]
    before = storage.sha256(str(folder))
    storage.write(f"{tmp_path}/elsewhere/x", b"13")
    assert storage.sha256(str(folder)) != before


def test_images_in_an_object_store(prepare_data):
    for level in range(20):
        Image.new("L", (2, 1), level).save(file := io.BytesIO(), "PNG")
        OBJECTS[f"bucket://b/in/{level % 2}/{level}.png"] = file.getvalue()
    keys = {"features": {"image": "image"}, "label": {"column": "label"}}
    data = prepare_data({"train": "bucket://b/in"}, source={"format": "images"}, **keys)
    found = {example["image"]: int(example["label"]) for example in data.examples("train")}
    assert found == {bytes([level] * 2): level % 2 for level in range(20)}


def test_a_failed_write_changes_nothing(root):
    storage.write(f"{root}/a", b"old")
    with pytest.raises(ZeroDivisionError), storage.create(f"{root}/a") as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert {path: storage.read(path) for path in storage.walk(root)} == {f"{root}/a": b"old"}


def test_gzip_is_known_by_its_bytes_and_may_have_several_members(root):
    storage.write(f"{root}/a.csv", gzip.compress(b"one\n") + gzip.compress(b"two\n"))
    with storage.open_decompressed(f"{root}/a.csv") as file:
        assert file.read() == b"one\ntwo\n"


@pytest.mark.parametrize(("end", "cause"), [(b"", "cut short"), (bytes(8), "damaged")])
def test_broken_gzip(root, end, cause):
    storage.write(f"{root}/a", gzip.compress(b"text")[:-8] + end)
    with pytest.raises(InputError, match=cause), storage.open_decompressed(f"{root}/a") as file:
        file.read()


def test_unreadable_paths_are_named(root):
    with pytest.raises(InputError, match="/absent: cannot read it"):
        storage.open_binary(f"{root}/absent")
    with pytest.raises(InputError, match="no filesystem for nowhere://"):
        storage.exists("nowhere://a")


def test_the_job_gives_the_same_dataset_in_an_object_store(write_table, prepare_data, visits):
    path, keys = write_table(**visits), {"client": {"column": "user"}, "shard_bytes": 20_000}
    local = prepare_data(path, **keys)
    OBJECTS["bucket://b/in/rows.csv"] = Path(path).read_bytes()
    remote = prepare_data("bucket://b/in/*.csv", output="bucket://b/out/", **keys)

    assert prepare_data("bucket://b/in/*.csv", output="bucket://b/out", **keys).manifest == (
        remote.manifest
    )
    for name in ("in/rows.csv", "out/manifest.json", "out/.fedbeam"):
        del OBJECTS[f"bucket://b/{name}"]
    assert {f"bucket://b/out/{name}": data for name, data in local.contents().items()} == OBJECTS


def test_a_message_ends_in_one_full_stop(monkeypatch):
    def refuse(*_, **__):
        raise OSError("Access denied.")

    monkeypatch.setattr(Bucket, "open", refuse)
    with pytest.raises(InputError, match=r"Access denied\.$"):
        storage.read("bucket://a/b")
