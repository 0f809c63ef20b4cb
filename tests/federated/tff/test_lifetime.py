"""TFF's processes die, and ours do."""

import json
import logging
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from federated.engines.tff import engine, environment
from federated.engines.tff.engine import TffEngine
from federated.engines.tff.link import Link, Packet
from federated.run import train
from tests.conftest import ROOT
from tests.federated.trials import assert_same, config, named
from training.runs.checkpoints import Checkpoints


def tff_processes(parent):
    found = {process.name(): process for process in parent.children(recursive=True)}
    worker = found["worker_binary"]
    return [
        p for p in parent.children(recursive=True) if os.getpgid(p.pid) == os.getpgid(worker.pid)
    ]


def assert_gone(processes):
    _, alive = psutil.wait_procs(processes, timeout=0)
    deadline = time.monotonic() + 60
    while alive and time.monotonic() < deadline:
        time.sleep(0.05)
        alive = [p for p in alive if _runs(p)]
    assert not alive


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.exhaustive
def test_a_killed_run_and_a_killed_worker_change_nothing(
    tff_python, table, tmp_path, monkeypatch, caplog, request
):
    adam = named("adam", learning_rate=0.05)
    settings = config(engine="tff", rounds=1000, shuffle=True, server_optimizer=adam)
    (tmp_path / "config.yaml").write_text(json.dumps(settings))
    flags = [f"--config={tmp_path}/config.yaml", f"--data={table}", f"--output={tmp_path}/killed"]
    with subprocess.Popen([sys.executable, "-m", "federated.run", *flags], cwd=ROOT) as trainer:
        while not list(tmp_path.glob("killed/checkpoints/*/checkpoint.json")):
            assert trainer.poll() is None
            time.sleep(0.01)
        started = tff_processes(psutil.Process(trainer.pid))
        trainer.kill()
    assert len(started) == 3
    assert not (tmp_path / "killed" / "result.json").exists()
    assert_gone(started)

    last = settings["federated"]["rounds"] = 2 + max(
        Checkpoints(f"{tmp_path}/killed/checkpoints").steps()
    )
    link = Link(max_restarts=3)  # For both runs, as TFF takes seconds to start.
    request.addfinalizer(link.close)
    monkeypatch.setattr(engine, "Link", lambda max_restarts: link)
    with monkeypatch.context() as patch:
        patch.setattr(link, "close", lambda: None)
        train(settings, table, tmp_path / "killed")

    work = TffEngine.next

    def with_a_death(self, state, cohort):
        if cohort.round in (3, last):
            started.extend(tff_processes(psutil.Process()))
        if cohort.round == 3:
            next(p for p in started[3:] if p.name() == "worker_binary").kill()
        return work(self, state, cohort)

    monkeypatch.setattr(TffEngine, "next", with_a_death)
    with caplog.at_level(logging.WARNING, "fedbeam"):
        train(settings, table, tmp_path / "restarted")
    assert "Its worker_binary ended with status -9.\nRestart 1 of 3." in caplog.text
    assert_gone(started)
    assert_same(tmp_path / "killed", tmp_path / "restarted")


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Makes a shell script take the place of TFF's Python."""

    def make(script):
        (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "python").chmod(0o755)
        monkeypatch.setenv(environment.VARIABLE, str(tmp_path / "python"))

    return make


def test_restarts_are_bounded_and_show_the_childs_error(stand_in, tmp_path):
    stand_in(f"echo >>{tmp_path}/starts; echo out of luck >&2; exit 7")
    link = Link(max_restarts=2)
    with pytest.raises(ChildProcessError, match=r"status 7\. It last said:\n  out of luck"):
        link.build(Packet({}, {}))
    link.close()
    assert (tmp_path / "starts").read_text() == "\n" * 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_us_leaves_no_grandchild(number, stand_in, tmp_path):
    stand_in(f"trap '' INT TERM; sleep 100 & touch {tmp_path}/up; wait")
    code = "from federated.engines.tff.link import *; Link(0).build(Packet({}, {}))"
    command = [sys.executable, "-c", "import signal; signal.signal(2, signal.SIG_DFL);" + code]
    with subprocess.Popen(command, cwd=ROOT) as parent:
        while not (tmp_path / "up").exists():
            assert parent.poll() is None
            time.sleep(0.01)
        started = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(number)
    assert len(started) >= 3
    assert_gone(started)
