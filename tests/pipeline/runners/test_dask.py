"""The job on a Dask scheduler and two worker processes, all on loopback."""

import contextlib
import json
import socket
import subprocess
import sys
import time

import pytest

from pipeline.errors import InputError
from pipeline.job import runner

distributed = pytest.importorskip("distributed", reason="needs the `dask` extra")
pytestmark = pytest.mark.usefixtures("loopback_only")

DASK = "--runner=DaskRunner"
LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]

#: A worker loads this first. It makes pieces small, and signs for each that the worker reads.
SIGNING = """
import os, pathlib, uuid
from pipeline.sources import base
from pipeline.sources.table import SourceTable

def read(self, piece, read=SourceTable.read):
    pathlib.Path("signs", f"{os.getpid()}-{uuid.uuid4().hex}").touch()
    return read(self, piece)

SourceTable.read, base.PIECE_BYTES = read, 1500
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The folder in which the cluster runs. It holds `scheduler.json` and `signs`."""
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "signs").mkdir()
    (folder / "signing.py").write_text(SIGNING)
    file = folder / "scheduler.json"
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(folder / "log", "w"))

        def start(role, *flags):
            command = [sys.executable, "-m", "dask", role, *LOOPBACK, f"--scheduler-file={file}"]
            process = subprocess.Popen([*command, *flags], cwd=folder, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)

        start("scheduler", "--port=0")
        for _ in range(2):
            own = ["--no-nanny", "--nthreads=1", "--preload=signing.py", "--local-directory=."]
            start("worker", *own)
        deadline = time.monotonic() + 120
        while not (file.exists() and file.read_text().endswith("}")):
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.05)
        with distributed.Client(scheduler_file=str(file), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield folder


def test_one_file_spreads_over_the_cluster_and_gives_the_same_bytes(cluster, prepare_visits):
    address = json.loads((cluster / "scheduler.json").read_text())["address"]
    keys = {  # These add the stages that sort, walk and divide.
        "history": {"earlier": "city"},
        "split": {"by": "time", "column": "row", "format": "seconds"},
        "client": {"column": "user", "max_examples": 200},
    }
    here = prepare_visits(**keys)
    there = prepare_visits(DASK, f"--dask_client_address={address}", **keys)

    def files(data):
        paths = filter(lambda path: path.is_file(), data.folder.rglob("*"))
        return {path.relative_to(data.folder): path.read_bytes() for path in paths}

    assert files(there) == files(here)
    assert len({path.name.partition("-")[0] for path in (cluster / "signs").iterdir()}) == 2


def test_bad_input_on_the_cluster_is_an_input_error(cluster, prepare_visits):
    flags = [DASK, f"--dask_scheduler_file={cluster}/scheduler.json", "--dask_npartitions=2"]
    with pytest.raises(InputError, match="train split is empty"):
        prepare_visits(*flags, filters=[{"name": "none", "column": "row", "max": -1}])


def test_a_file_that_the_workers_cannot_see_is_named(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers run elsewhere, so a relative path is ours alone.
    (tmp_path / "mine.csv").touch()
    chosen = runner.choose([DASK, f"--dask_scheduler_file={cluster}/scheduler.json"])
    with pytest.raises(InputError, match=r"cannot see mine\.csv"), chosen.workers(["mine.csv"], ""):
        pass


def test_without_an_address_a_cluster_runs_in_this_process(prepare_visits):
    assert prepare_visits(DASK, "--dask_npartitions=2").contents() == prepare_visits().contents()


def test_an_absent_scheduler_is_one_message_and_overwrites_nothing(prepare_visits, tmp_path):
    with socket.socket() as deaf:  # Bound but not listening, so that the port is nobody else's.
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        flags = [DASK, f"--dask_client_address={address}", "--dask_connection_timeout=1"]
        with pytest.raises(InputError, match=f"No Dask scheduler answers at {address}"):
            prepare_visits(*flags, output=tmp_path / "out")
    with pytest.raises(InputError, match="looks like tcp://"):
        prepare_visits(DASK, "--dask_client_address=tpc://127.0.0.1", output=tmp_path / "out")
    with pytest.raises(InputError, match=r"none\.json does not exist"):
        prepare_visits(DASK, f"--dask_scheduler_file={tmp_path}/none.json", output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install 'fedbeam\[dask\]'"):
        runner.choose([DASK])
