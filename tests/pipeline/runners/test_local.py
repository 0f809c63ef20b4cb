"""The pool of processes: the same bytes, work that spreads, and nothing left running."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from pipeline import run
from pipeline.errors import InputError
from pipeline.job import graph
from pipeline.job.messages import JobStage
from pipeline.job.runner import local

TWO = "--direct_num_workers=2"

#: Importable by the workers. Each of these stands around a stage's task.
PROBES = """
import os, pathlib, signal, sys, time

def sign(folder, task, job, key, inbox):
    heavy = [name for name in ("apache_beam", "tensorflow") if name in sys.modules]
    pathlib.Path(folder, str(os.getpid())).write_text(" ".join(heavy))
    deadline = time.monotonic() + 60
    while len(os.listdir(folder)) < 2:  # Only a task that runs at the same time can end this.
        assert time.monotonic() < deadline, "no other process took a task"
        time.sleep(0.01)
    return task(job, key, inbox)

def cut_finely(folder, task, *arguments):
    from pipeline.sources import base
    base.PIECE_BYTES = 4000
    return task(*arguments)

def hang(folder, task, job, key, inbox):
    pathlib.Path(folder, str(os.getpid())).touch()
    time.sleep(600)

def divide(*_):
    return 1 / 0

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def signs(tmp_path):
    (tmp_path / "probes.py").write_text(PROBES)
    (tmp_path / "signs").mkdir()
    return tmp_path / "signs"


@pytest.fixture
def probe(signs, tmp_path, monkeypatch):
    """Puts the named probe around the tasks of a stage."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "probes", raising=False)
    import probes

    def put(name, where):
        def wrapper(stage, task):
            return functools.partial(getattr(probes, name), signs, task) if stage == where else task

        def run_probed(self, pipeline, run=local.Local.run):
            graph.wrap_tasks(pipeline, wrapper)
            run(self, pipeline)

        monkeypatch.setattr(local.Local, "run", run_probed)

    return put


def test_a_large_file_spreads_over_light_processes_and_gives_the_same_bytes(
    prepare_visits, probe, signs, monkeypatch, caplog
):
    alone, before = prepare_visits(), psutil.Process().children()
    monkeypatch.setattr(local, "BYTES_PER_PROCESS", 1000)
    monkeypatch.setattr(local, "cores", lambda: 2)
    probe("cut_finely", JobStage.CUT)
    probe("sign", JobStage.READ)
    with caplog.at_level("INFO", "fedbeam"):
        pooled = prepare_visits()

    assert (pooled.contents(), pooled.manifest) == (alone.contents(), alone.manifest)
    assert [path.read_text() for path in signs.iterdir()] == ["", ""]
    assert psutil.Process().children() == before
    assert "read 1,500 rows" in caplog.text
    assert "direct_running_mode" not in caplog.text


@pytest.mark.parametrize(
    ("sizes", "count"),
    [({"a.csv": 15}, 1), ({"a.csv": 15, "b.csv": 10}, 3), ({"a.GZ": 4}, 2), ({"a.csv": 900}, 6)],
)
def test_the_input_decides_how_many_processes_start(tmp_path, monkeypatch, sizes, count):
    monkeypatch.setattr(local, "cores", lambda: 6)
    for name, megabytes in sizes.items():
        with open(tmp_path / name, "wb") as file:
            file.truncate(megabytes << 20)
    assert local.processes_for([str(tmp_path / name) for name in sizes]) == count


@pytest.mark.parametrize(("quota", "count"), [("max 100000", 8), ("250000 100000", 3)])
def test_a_container_s_quota_limits_the_cores(tmp_path, monkeypatch, quota, count):
    (tmp_path / "cpu.max").write_text(quota + "\n")
    monkeypatch.setattr(local, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert local.cores() == count


def test_bad_input_in_a_process_is_an_input_error(prepare_visits):
    with pytest.raises(InputError, match=r"train split is empty.*1,500 filtered by none"):
        prepare_visits(TWO, filters=[{"name": "none", "column": "row", "max": -1}])


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("divide", RuntimeError, r"(?s)probes\.py.*ZeroDivisionError"),
        ("die", ChildProcessError, "want of memory.*--direct_num_workers=1"),
    ],
)
def test_a_failing_process_fails_the_job(prepare_visits, probe, tmp_path, name, error, message):
    probe(name, JobStage.GATHER)
    with pytest.raises(error, match=message):
        prepare_visits(TWO, output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


#: As a user would write it, with no main guard. Its job stops for good while it writes the shards.
SCRIPT = """
import functools, signal, sys
import probes
from pipeline import run
from pipeline.job.stages import gather

print("started", flush=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
gather.run = functools.partial(probes.hang, "signs", None)
sys.exit(run.command(["--config=config.yaml", "--output=out", "--direct_num_workers=2"]))
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.exhaustive(but=["9"])
def test_a_signal_leaves_no_process_and_no_dataset_and_a_rerun_cleans_up(
    write_table, signs, tmp_path, number
):
    source = {"format": "csv", "files": write_table(row=range(100))}
    config = {"data": {"source": source, "features": {"row": "integer"}}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    (tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "script.py"], cwd=tmp_path, **pipes) as driver:
        family = [driver]
        try:
            wait_until(lambda: len(os.listdir(signs)) == 2 or driver.poll() is not None)
            family += driver.children(recursive=True)
            driver.send_signal(number)
            output, messages = driver.communicate(timeout=120)
            wait_until(lambda: all(map(has_ended, family)))
        finally:
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    assert (len(family), output) == (3, "started\n")
    assert "Traceback" not in messages
    assert ("interrupted" in messages) == (number == signal.SIGINT)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {".fedbeam", "_scratch"}

    def files(folder):
        run.prepare(config, folder)
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    assert files(tmp_path / "out") == files(tmp_path / "clean")


def test_beams_own_worker_process_prints_no_logs(write_table, prepare_data, tmp_path, capfd):
    code = "import os\ndef f(batch, counters):\n    counters[os.getpid()] += 1\n    return batch"
    (tmp_path / "own.py").write_text(code)
    flags = ["--direct_running_mode=multi_processing"]
    data = prepare_data(write_table(row=[1]), beam_args=flags, transform=f"{tmp_path}/own.py:f")
    (worker,) = (name for name in data.manifest.counters if "/" in name)
    assert worker != f"transform/{os.getpid()}"
    assert "INFO:" not in capfd.readouterr().err
