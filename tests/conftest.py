import contextlib
import csv
import gc
import ipaddress
import os
import re
import socket
import sys
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Tests compare runs here with runs of the commands, so both must take the same kernels.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# With a key file that is empty, no `gs://` path in a test can lead to a request.
os.environ["GOOGLE_SERVICE_ACCOUNT"] = os.devnull

ROOT = Path(__file__).resolve().parent.parent
#: Keras fixes its back end for a process, so JAX's tests are a run of their own.
ON_JAX = os.environ.get("KERAS_BACKEND") == "jax"
if ON_JAX:
    import models.backend  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def _compile_once(tmp_path_factory):
    """Many tests compile the same programs, which under JAX takes most of their time."""
    if ON_JAX:
        import jax

        root = tmp_path_factory.getbasetemp()
        shared = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
        jax.config.update("jax_compilation_cache_dir", str(shared / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run the slowest cases too")


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector, name):
    """Refuses an id in `exhaustive(but=...)` that names none of the test's cases.

    This hook still sees every case of a test, before a node id or `-k` selects among them.
    """
    made = yield
    items = made if isinstance(made, list) else []
    marks = [mark for item in items for mark in item.iter_markers("exhaustive")]
    cases = [item.callspec.id for item in items if hasattr(item, "callspec")]
    if stale := {case for mark in marks for case in mark.kwargs.get("but", ())} - set(cases):
        raise collector.CollectError(
            f"{name}: exhaustive(but=...) names {sorted(stale, key=str)}, but its cases are {cases}"
        )
    return made


def pytest_ignore_collect(collection_path):
    """Spares each back end's run the imports of the files that have no test for it."""
    if not (collection_path.is_file() and collection_path.match("test_*.py")):
        return None
    text = collection_path.read_text(encoding="utf-8")
    if ON_JAX:
        marks = "mesh" if "JAX_NUM_CPU_DEVICES" in os.environ else "backends|jax"
        return not re.search(rf"mark\.({marks})\b", text) or None
    return collection_path.parent.name == "jax" or None


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        return _suits_backend(item) and (config.getoption("exhaustive") or not _is_exhaustive(item))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
    # The pipeline's many short files come last, so that the workers end together.
    items.sort(key=lambda item: item.path.is_relative_to(ROOT / "tests" / "pipeline"))


def _suits_backend(item):
    marks = {mark.name for mark in item.iter_markers()}
    if ON_JAX and "JAX_NUM_CPU_DEVICES" in os.environ and "mesh" not in marks:
        return False
    if ON_JAX:
        return bool(marks & {"backends", "jax"}) and "tensorflow" not in marks
    return "jax" not in marks


def _is_exhaustive(item):
    case = item.callspec.id if hasattr(item, "callspec") else None
    both = item.get_closest_marker("backends")
    if ON_JAX and both and (quick := both.kwargs.get("quick")):
        tests = [getattr(item.module, name) for name in quick]  # So that none can go stale.
        if item.function not in tests:
            return True
    marks = [mark.kwargs for mark in item.iter_markers("exhaustive")]
    return any(case not in x.get("but", ()) for x in marks if ON_JAX or x.get("on") != "jax")


def pytest_collection_finish(session):
    """Splits the CPU for the tests of replicas, which TensorFlow allows only before it starts."""
    if "tensorflow" in sys.modules and not ON_JAX:
        from training.distribution.tensorflow.strategies import reserve_devices

        reserve_devices("mirrored", 2, "tests")


@pytest.fixture(autouse=True)
def _collect_garbage():
    """Frees each test's graphs and iterators at once, and spares later collections the rest.

    TensorFlow can take as long to drop an iterator as that has lived.
    """
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def loopback_only(monkeypatch):
    """Stops any look-up of a name and any connection beyond this machine, and fails the test."""
    tried = []

    def check(host):
        try:
            if host == "localhost" or ipaddress.ip_address(host).is_loopback:
                return
        except ValueError:
            pass
        tried.append(host)
        raise OSError(f"a test may not reach {host}")

    def guard(owner, name, host_of):
        original = getattr(owner, name)

        def guarded(*arguments, **keywords):
            check(host_of(*arguments))
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, guarded)

    guard(socket, "getaddrinfo", lambda host, *_: host)
    for name in ("connect", "connect_ex"):
        guard(socket.socket, name, lambda _, address: address[0])
    yield
    assert not tried


@pytest.fixture(scope="session")
def forks(tmp_path_factory):
    """`forks.start("-m", module, *flags)` is a process that has TensorFlow imported already."""
    from tests.forks import Forks

    with contextlib.closing(Forks(tmp_path_factory.mktemp("forks"))) as server:
        yield server


@pytest.fixture(scope="session")
def real_data():
    """Maps the name of a public dataset to its folder, and skips the test where it is absent."""
    root = Path(os.environ.get("FEDBEAM_DATA", ROOT.parent / "shared" / "data")).resolve()

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"{root / name} is absent; point FEDBEAM_DATA at the real datasets")
        return root / name

    return find


@pytest.fixture(scope="session")
def make_dataset(tmp_path_factory):
    """Prepares a table, given as columns, with these keys of `data`. Returns the folder."""
    from pipeline.run import prepare

    def make(columns, **data):
        folder = tmp_path_factory.mktemp("dataset")
        with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        source = {"format": "csv", "files": [str(folder / "rows.csv")]}
        prepare({"data": {"source": source, **data}}, folder / "data")
        return folder / "data"

    return make


def _table_columns():
    import numpy as np

    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 600))
    scores = x.T @ rng.normal(size=(3, 3)) + rng.normal(size=(600, 3)) / 2
    shares = np.array([1, 1, 2, 3, 5, 8, 10, 30]) / 60
    return {
        **dict(zip("abc", x.tolist(), strict=True)),
        "kind": [f"k{best}" for best in scores.argmax(axis=1)],
        "user": [f"u{user}" for user in rng.choice(8, 600, p=shares)],
    }


@pytest.fixture(scope="session")
def table(make_dataset):
    """A dataset of 600 rows: three numbers, three classes, and eight clients of uneven sizes."""
    return make_dataset(
        _table_columns(),
        features=dict.fromkeys("abc", "numeric"),
        label={"column": "kind", "type": "class"},
        client={"column": "user"},
    )


@pytest.fixture(scope="session")
def public_table(make_dataset, table):
    """The same rows with public statistics, which a private run could not learn from so few."""
    from pipeline.prepared.dataset import read_manifest

    given = {
        name: {
            "type": "numeric",
            "mean": info.scaling.mean,
            "std": info.scaling.std,
            "missing_flag": False,
        }
        for name, info in read_manifest(table).features.items()
    }
    return make_dataset(
        _table_columns(),
        features=given,
        label={"column": "kind", "vocabulary": ["k0", "k1", "k2"]},
        client={"column": "user"},
    )
