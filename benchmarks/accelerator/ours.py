"""Times fedbeam through its commands, each in a new process, as a user runs them."""

import csv
import json
import shutil
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import events
from benchmarks.accelerator import device as devices
from benchmarks.accelerator.timing import Timing, steady
from benchmarks.accelerator.workloads import Workload
from pipeline.config import Config

MODULES = {"federated": "federated.run", "central": "training.run"}
_RATE = "federated.client_optimizer.learning_rate"


class _Trained(NamedTuple):
    """Describes a command that has ended. Times are by `time.time()`.

    Attributes:
        runs: The folders of all that it trained, of which `run` is the one that the peer repeats.
        clock: That of the run which was the first to write a row.
    """

    run: Path
    runs: list[Path]
    clock: dict[int, float]
    began: float
    ended: float


def measure(
    workload: Workload, folder: Path, scratch: Path, device: str, *, beside_peer: bool
) -> Timing:
    """Times the workload. Beside a peer, a second run gives the scores at the peer's length."""
    train = _sweep if workload.rates else _run
    timed = scored = train(workload, workload.length, folder, scratch / "timed", device)
    if workload.rates or (beside_peer and workload.scored != workload.length):
        scored = train(workload, workload.scored, folder, scratch / "scored", device)
    clock, result = timed.clock, result_of(scored.run)
    rows, versions = sorted(clock)[1:], result["versions"]
    if workload.rates:  # One trial's clock does not tell how many others trained beside it.
        long, short = (each.ended - each.clock[1] for each in (timed, scored))
        by_clock = (long - short) / (workload.length - workload.scored)
    else:
        by_clock = steady({row: clock[row] for row in rows})
    return Timing(
        version=f"JAX {versions['jax']}, Keras {versions['keras']}",
        device=", ".join(result_of(timed.run)["devices"]),
        # The clock misses work where a run is so short that it has only a few calls.
        steady=max(by_clock, sum(map(_seconds_a_row, timed.runs)) / rows[0]),
        start_up=clock[0] - timed.began,
        first=clock[rows[0]] - clock[0],
        scored=result[f"{workload.unit}s"],
        accuracy=result["test"]["accuracy"],
        loss=result["test"]["loss"],
        weights=weights_of(scored.run / result["checkpoint"]).size,
    )


def flags(config: Config, scratch: Path, data: Path | None = None) -> list[str]:
    """Writes `config`, and returns the flags of a command whose output is `scratch/out`."""
    scratch.mkdir(parents=True, exist_ok=True)
    (scratch / "config.yaml").write_text(json.dumps(config.values), encoding="utf-8")
    own = [f"--config={scratch / 'config.yaml'}", f"--output={scratch / 'out'}"]
    return [*own, f"--data={data}"] if data else own


def result_of(run: Path) -> dict[str, Any]:
    return json.loads((run / "result.json").read_text(encoding="utf-8"))


def weights_of(checkpoint: Path) -> np.ndarray:
    with np.load(checkpoint / "arrays.npz") as arrays:
        names = sorted(name for name in arrays if name.startswith("weights/"))
        return np.concatenate([arrays[name].ravel() for name in names], dtype=np.float64)


def _seconds_a_row(run: Path) -> float:
    with open(run / "metrics.csv", encoding="utf-8", newline="") as file:
        return statistics.median(float(row["seconds"]) for row in csv.DictReader(file))


def _run(workload: Workload, length: int, folder: Path, scratch: Path, device: str) -> _Trained:
    arguments = flags(workload.config(length), scratch, workload.dataset.path(folder))
    began = time.time()
    devices.run(device, scratch / "log", MODULES[workload.trainer], *arguments)
    ended, run = time.time(), scratch / "out"
    return _Trained(run, [run], events.clock(run), began, ended)


def _sweep(workload: Workload, length: int, folder: Path, scratch: Path, device: str) -> _Trained:
    config = workload.config(length)
    whole = Config({**config.values, "data": workload.dataset.section(folder)})
    arguments = [*flags(whole, scratch), f"--grid={_RATE}={','.join(map(str, workload.rates))}"]
    # A sweep keeps a dataset that it finds in its place, and then needs no Beam.
    shutil.copytree(workload.dataset.path(folder), scratch / "out" / "data" / "base")
    began = time.time()
    devices.run(device, scratch / "log", "launch", "sweep", *arguments, "--jobs=1")
    ended, trials = time.time(), _trials(scratch)
    own = config.values["federated"]["client_optimizer"]["learning_rate"]
    nearest, runs = min(trials, key=lambda rate: abs(rate - own)), list(trials.values())
    earliest = min(map(events.clock, runs), key=lambda clock: clock[1])
    return _Trained(trials[nearest], runs, earliest, began, ended)


def _trials(scratch: Path) -> dict[float, Path]:
    """Returns a sweep's runs by rate. One that failed did less work, and so voids the time."""
    with open(scratch / "out" / "trials.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        if row["error"]:
            raise ChildProcessError(f"the trial at the rate {row[_RATE]} failed: {row['error']}")
    return {float(row[_RATE]): scratch / "out" / row["run"] for row in rows}
