"""Runs trials side by side, each in a process of its own, so that none can harm another."""

import collections
import contextlib
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from launch.sweep.folder import SweepFolder
from launch.sweep.trials import Trial
from pipeline import config_yaml
from pipeline.job.runner.local import cores
from pipeline.plugins import user_code
from pipeline.runtime import processes

log = logging.getLogger("fedbeam")

#: Beside a run's folder: what it was asked for, and its output.
_JOB, _LOG = ".yaml", ".log"
_MOST_BY_DEFAULT = 4
# Under `python -m`, a `models.py` in the working folder would hide ours.
_START = (
    "import runpy, sys; sys.path[:] = {path!r}; "
    "runpy.run_module('launch.sweep.worker', run_name='__main__')"
)
_VARIABLES = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}  # Or one trial would take it all.


def run(
    trials: Sequence[Trial], folder: SweepFolder, at_once: int | None, planned: int
) -> dict[str, str]:
    """Runs `trials`, and returns the cause of each failure by run."""
    at_once = at_once or min(cores(), _MOST_BY_DEFAULT)
    waiting = collections.deque(_TrialProcess(trial, folder) for trial in trials)
    total, ended, failures = len(waiting), 0, {}
    log.info("sweep: %d of %d trials to run, %d at a time.", total, planned, at_once)
    running: list[_TrialProcess] = []
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                running.append(waiting.popleft())
                running[-1].start()
            time.sleep(0.05)
            for job in [job for job in running if job.process.poll() is not None]:
                running.remove(job)
                ended += 1
                if cause := job.finish():
                    failures[job.trial.run] = cause
                    log.warning("sweep: %s failed: %s See %s.", job, cause, job.log)
                else:
                    log.info("sweep: %d of %d: %s.", ended, total, job)
    finally:
        for job in running:
            job.resources.close()
    return failures


def metric_names(trials: Sequence[Trial], data: Mapping[str, str], wanted: str) -> set[str]:
    """Returns the trials' metrics, as far as is needed to find `wanted`, without training.

    Args:
        data: Where each dataset is at this moment.
    """
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as scratch:
        (names := Path(scratch, "names")).touch()
        jobs: list[str | Path] = []
        for number, trial in enumerate(trials):
            (job := Path(scratch, f"{number}{_JOB}")).write_bytes(_job_text(trial))
            jobs += [job, data[trial.data]]
        with _worker(["metrics", wanted, names, *jobs], subprocess.DEVNULL) as process:
            # After a crash the list may lack some, and must not refuse them.
            return set() if process.wait() else set(names.read_text(encoding="utf-8").splitlines())


def _job_text(trial: Trial) -> bytes:
    """Serializes a trial with the code as the sweep read it, so that no later edit reaches it.

    It has no `data` section, which the sweep has checked.
    """
    config = trial.config
    place = {"folder": config.folder or os.getcwd(), "origin": config.origin}
    with user_code.frozen() as read:
        code = {path: each.texts() for path, each in read.items()}
    values = {key: value for key, value in config.values.items() if key != "data"}
    return config_yaml.dump({**place, **values, "code": json.dumps(code)}).encode()


def _worker(
    arguments: Sequence[str | Path], output: IO[bytes] | int
) -> contextlib.AbstractContextManager["subprocess.Popen[bytes]"]:
    return processes.guarded(
        [sys.executable, "-c", _START.format(path=list(map(str, sys.path))), *arguments],
        stdout=output,
        stderr=subprocess.STDOUT,
        env={**_VARIABLES, **os.environ},
    )


class _TrialProcess:
    process: "subprocess.Popen[bytes]"

    def __init__(self, trial: Trial, folder: SweepFolder) -> None:
        self.trial, self._folder, self.log = trial, folder, folder / f"{trial.run}{_LOG}"
        self.resources = contextlib.ExitStack()

    def __str__(self) -> str:
        values = (f"{key}={value}" for key, value in self.trial.point.items())
        return " ".join([self.trial.trainer, *values, f"seed={self.trial.config.seed}"])

    def start(self) -> None:
        folder, trial = self._folder, self.trial
        folder.write(f"{trial.run}{_JOB}", _job_text(trial))
        folder.write(f"{trial.run}{_LOG}", b"")
        self._output = self.resources.enter_context(open(self.log, "r+b"))  # noqa: SIM115
        paths = (folder / name for name in (f"{trial.run}{_JOB}", trial.data, trial.run))
        self.process = self.resources.enter_context(_worker(["train", *paths], self._output))

    def finish(self) -> str | None:
        """Cleans up, and returns why the trial failed, if it did."""
        with self.resources:
            if not (status := self.process.returncode):
                return None
            last = processes.tail(self._output, 1) if status > 0 else []
            return last[0].removeprefix("error: ") if last else f"It {processes.ending(status)}."
