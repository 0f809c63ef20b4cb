import gzip
import io
import os
import random
import time
import uuid
from pathlib import Path

import pytest
from PIL import Image

from pipeline import storage
from pipeline.errors import InputError, StoreError


@pytest.fixture
def bucket():
    return f"memory://{uuid.uuid4().hex}"


@pytest.fixture(params=["local", "bucket"])
def root(request, tmp_path, bucket):
    return str(tmp_path) if request.param == "local" else bucket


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
    storage.delete(list(storage.walk(f"{root}/a[1]")))
    assert list(storage.walk(root)) == [f"{root}/a1/x"]


def test_a_listing_is_sorted_and_free_of_litter(root):
    litter = (".DS_Store", "a/Thumbs.db", "a/._x", "__MACOSX/a/x", ".git/x")
    for name in ("b/x", "a b/x", "a/y", "a/x/z", "top", *litter):
        storage.write(f"{root}/{name}", b"x")
    assert list(storage.listing(root)) == ["a/x/z", "a/y", "a b/x", "b/x", "top"]


def test_a_folder_has_a_size_and_a_checksum(root):
    def fingerprint(**files):
        storage.delete(list(storage.walk(f"{root}/f")))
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


def test_images_in_an_object_store(prepare_data, bucket):
    for level in range(20):
        Image.new("L", (2, 1), level).save(file := io.BytesIO(), "PNG")
        storage.write(f"{bucket}/in/{level % 2}/{level}.png", file.getvalue())
    keys = {"features": {"image": "image"}, "label": {"column": "label"}}
    data = prepare_data({"train": f"{bucket}/in"}, source={"format": "images"}, **keys)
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
    with pytest.raises(InputError, match="cannot open nowhere://"):
        storage.exists("nowhere://a")


def test_the_job_gives_the_same_dataset_in_an_object_store(
    write_table, prepare_data, visits, bucket
):
    path, keys = write_table(**visits), {"client": {"column": "user"}, "shard_bytes": 20_000}
    local = prepare_data(path, **keys)
    storage.write(f"{bucket}/in/rows.csv", Path(path).read_bytes())
    remote = prepare_data(f"{bucket}/in/*.csv", output=f"{bucket}/out/", **keys)

    again = prepare_data(f"{bucket}/in/*.csv", output=f"{bucket}/out", **keys)
    assert again.manifest == remote.manifest
    found = {
        name: storage.read(f"{bucket}/out/{name}") for name in storage.listing(f"{bucket}/out")
    }
    del found["manifest.json"]
    assert found == local.contents()


def test_a_file_can_be_created_only_if_it_is_absent(root):
    with storage.create(f"{root}/a", replace=False) as file:
        file.write(b"first")
    with pytest.raises(FileExistsError), storage.create(f"{root}/a", replace=False) as file:
        file.write(b"second")
    assert {path: storage.read(path) for path in storage.walk(root)} == {f"{root}/a": b"first"}


def test_an_open_file_reads_and_seeks_as_bytes_in_memory_do(root):
    rng = random.Random(0)
    storage.write(f"{root}/a", content := rng.randbytes(9 << 20))
    with storage.open_binary(f"{root}/a") as file, io.BytesIO(content) as oracle:
        for _ in range(30):
            place = rng.choice([(rng.randrange(10 << 20), 0), (-rng.randrange(99), 2), (5, 1)])
            size = rng.choice([-1, 0, 7, 5 << 20])
            assert (file.seek(*place), file.read(size)) == (oracle.seek(*place), oracle.read(size))
    assert storage.read_range(f"{root}/a", 9 << 20, 4) == storage.read_range(f"{root}/a", 0, 0)


def test_a_pattern_matches_in_a_bucket_what_it_does_on_disk(tmp_path, bucket):
    for name in ("a.csv", ".b.csv", "x/a.csv", "x/y/c.csv", "x/y/c.tsv", "z/y/é #%20.csv"):
        for place in (tmp_path, bucket):
            storage.write(f"{place}/{name}", b"x")
    for pattern in ("*", "*.csv", "**/*.csv", "x/**", "*/y/*.csv", "?/a.[cd]sv", "no/*", "**/y/*"):
        local = [
            path.removeprefix(str(tmp_path)) for path in storage.match(f"{tmp_path}/{pattern}")
        ]
        assert [path.removeprefix(bucket) for path in storage.match(f"{bucket}/{pattern}")] == local


def test_a_stamp_changes_with_a_write_that_keeps_the_size_and_the_time(tmp_path):
    storage.write(path := f"{tmp_path}/a", b"1")
    os.utime(path, (0, 0))
    before = storage.stamp(path), storage.stamp(str(tmp_path))
    time.sleep(0.02)  # A disk's clock moves in ticks.
    Path(path).write_bytes(b"2")
    os.utime(path, (0, 0))
    assert storage.stamp(path) != before[0] and storage.stamp(str(tmp_path)) != before[1]


def test_a_store_that_fails_is_no_wrong_input():
    with pytest.raises(StoreError, match=r"gs://bucket/a: .*service account") as caught:
        storage.read("gs://bucket/a")  # See conftest.py: it has no credentials.
    assert "\n" not in str(caught.value)
