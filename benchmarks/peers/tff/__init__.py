"""TensorFlow Federated by itself, with the data in memory. `fedavg.py` is what it runs."""

import dataclasses
import json
import logging
import platform
import statistics
from pathlib import Path

import numpy as np

from benchmarks.environments import install, run_group
from benchmarks.measurement import Measurement
from benchmarks.workloads import Workload
from pipeline.errors import InputError

log = logging.getLogger("fedbeam")

HERE = Path(__file__).resolve().parent
TRIAL_ROUNDS = 3
#: Ways to run the same round, as the options of `fedavg.Setup` that are on.
SETUPS = [(), ("functional", "xla")]


def measure(workload: Workload, scratch: Path, cache: Path) -> Measurement:
    """Tries each setup for a few rounds, and then measures the fastest from fresh weights."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise InputError("TFF's pins are for Linux on x86-64. Give --peers with no names.")
    python = install(HERE / "requirements.txt", "3.11", cache)
    job, examples, result = scratch / "job.json", scratch / "examples.npz", scratch / "result.json"
    np.savez(examples, **workload.arrays())  # type: ignore[arg-type]
    rounds = workload.job()["rounds"]

    def train(setup: tuple[str, ...], rounds: int) -> Measurement:
        # A process each: an execution context starts a worker that keeps its memory until killed.
        log.info("TFF with %s, %d rounds", _name(setup), rounds)
        job.write_text(json.dumps({**workload.job(), "setup": setup, "rounds": rounds}))
        run_group([python, "-I", HERE / "fedavg.py", job, examples, result], scratch / "log")
        return Measurement(**json.loads(result.read_text()))

    trials = {
        setup: statistics.median(train(setup, min(1 + TRIAL_ROUNDS, rounds)).seconds[1:])
        for setup in SETUPS
    }
    fastest = train(min(trials, key=trials.__getitem__), rounds)
    return dataclasses.replace(fastest, trials={_name(s): t for s, t in trials.items()})


def _name(setup: tuple[str, ...]) -> str:
    return ", ".join(setup) or "defaults"
