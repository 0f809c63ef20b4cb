"""Runs trials side by side in other processes. Those that differ only in rates share one.

A crash ends its process, and the trials after it get a new one, so that none can harm another.
"""

import collections
import contextlib
import json
import logging
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NoReturn

from launch.sweep.folder import SweepFolder
from launch.sweep.trials import Trial
from pipeline import config_yaml
from pipeline.errors import Terminated
from pipeline.job.runner.local import cores
from pipeline.plugins import user_code
from pipeline.runtime import processes
from training import backends
from training.control import termination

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
    # One process batches its trials on an accelerator, and a TPU takes no second one.
    is_accelerated = any(backends.is_accelerated(trial.config) for trial in trials[:1])
    at_once = at_once or (1 if is_accelerated else min(cores(), _MOST_BY_DEFAULT))
    waiting = collections.deque(_batches(trials, at_once))
    ended, failures = 0, {}
    log.info("sweep: %d of %d trials to run, %d at a time.", len(trials), planned, at_once)
    running: list[_Worker] = []
    with termination.deferred() as sigterm, contextlib.ExitStack() as afterwards:
        while waiting or running:
            if sigterm.came:
                _terminate(running)
            while waiting and len(running) < at_once:
                running.append(_Worker(waiting.popleft(), folder))
                afterwards.enter_context(running[-1].resources)
                running[-1].start()
            time.sleep(0.05)
            for worker in list(running):
                has_ended = worker.process.poll() is not None
                outcomes = worker.newly_ended()
                if has_ended:
                    running.remove(worker)
                    if cause := worker.finish():
                        failed, *rest = worker.due.values()
                        outcomes.append((failed, cause))
                        waiting.extendleft([rest] if rest else [])
                for trial, cause in outcomes:
                    ended += 1
                    if cause:
                        failures[trial.run], see = cause, folder / f"{trial.run}{_LOG}"
                        log.warning("sweep: %s failed: %s See %s.", _title(trial), cause, see)
                    else:
                        log.info("sweep: %d of %d: %s.", ended, len(trials), _title(trial))
    return failures


def _terminate(running: Sequence["_Worker"]) -> NoReturn:
    """Passes a SIGTERM on, and waits for the trials to write their checkpoints."""
    for worker in running:
        worker.process.terminate()
    for worker in running:
        worker.process.wait()
    raise Terminated("with a checkpoint of each trial that had begun")


def _batches(trials: Sequence[Trial], at_once: int) -> Iterator[Sequence[Trial]]:
    """Groups trials that can share a compilation, but not so that a core would go without any."""
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.compiled_for, []).append(trial)
    for group in groups.values():
        parts = math.ceil(len(group) / math.ceil(len(trials) / at_once))
        yield from (group[part::parts] for part in range(parts))


def _title(trial: Trial) -> str:
    values = (f"{key}={value}" for key, value in trial.point.items())
    return " ".join([trial.trainer, *values, f"seed={trial.config.seed}"])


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


class _Worker:
    """Trains trials until it crashes. Those that it has yet to finish are `due`, by number."""

    process: "subprocess.Popen[bytes]"

    def __init__(self, trials: Sequence[Trial], folder: SweepFolder) -> None:
        self.due, self._count, self._folder = dict(enumerate(trials)), len(trials), folder
        self.resources = contextlib.ExitStack()

    def start(self) -> None:
        folder, runs = self._folder, [self._folder / trial.run for trial in self.due.values()]
        for trial in self.due.values():
            folder.write(f"{trial.run}{_JOB}", _job_text(trial))
            folder.write(f"{trial.run}{_LOG}", b"")
        scratch = self.resources.enter_context(tempfile.TemporaryDirectory(prefix="fedbeam-"))
        self._done, listed = Path(scratch, "done"), Path(scratch, "runs.json")
        self._done.touch()
        jobs = [[f"{run}{_JOB}", run, f"{run}{_LOG}"] for run in runs]
        listed.write_text(json.dumps(jobs), encoding="utf-8")
        with open(f"{runs[0]}{_LOG}", "ab") as output:
            arguments: list[str | Path] = ["train", folder / self.due[0].data, listed, self._done]
            self.process = self.resources.enter_context(_worker(arguments, output))

    def newly_ended(self) -> list[tuple[Trial, str | None]]:
        """Returns the trials that have ended since the last call, with any cause of failure."""
        lines = self._done.read_bytes().split(b"\n")[self._count - len(self.due) : -1]
        return [(self.due.pop(number), cause) for number, cause in map(json.loads, lines)]

    def finish(self) -> str | None:
        """Cleans up, and returns why the first trial that is due failed, if there is one."""
        with self.resources:
            if not self.due:
                return None
            status = self.process.returncode
            with open(self._folder / f"{self.due[min(self.due)].run}{_LOG}", "rb") as output:
                last = processes.tail(output, 1) if status > 0 else []
            return last[0].removeprefix("error: ") if last else f"It {processes.ending(status)}."
