import numba
import pytest

from federated.executors.native.compiling import compiled


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def times(factor):
    def multiply(x):
        return factor * x

    return compiled(multiply, "int64(int64)", str(factor))


def test_each_variant_is_kept_in_files_of_its_own(cache):
    assert (times(2)(5), times(3)(5)) == (10, 15)
    assert len(list(cache.rglob("*.nbi"))) == 2
    again = times(2)
    assert again(5) == 10 and again.stats.cache_hits


@pytest.mark.parametrize(("pattern", "size"), [("*.nbi", 0), ("*.nbc", 0), ("*.nbc", 500)])
def test_a_damaged_file_is_replaced(cache, pattern, size):
    times(2)
    (path,) = cache.rglob(pattern)
    path.write_bytes(path.read_bytes()[:size])
    assert times(2)(5) == 10
    assert times(2).stats.cache_hits


def test_a_full_disk_only_costs_time(cache, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile._save_data", fail)
    assert times(2)(5) == 10
    assert not list(cache.rglob("*.nbc"))
