"""Checks on a device what the tests check on a CPU: accuracy, noise, resuming and the record."""

import concurrent.futures
import dataclasses
import functools
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.accelerator import datasets, ours
from benchmarks.accelerator import device as devices
from benchmarks.accelerator.device import Device
from benchmarks.accelerator.workloads import LENGTHS, WORKLOADS
from benchmarks.workloads import EXAMPLES
from pipeline.config import load_config
from pipeline.job.runner.local import cores
from pipeline.runtime import processes

DATASET = datasets.MNIST_100
LEAST_ACCURACY = 0.97
#: The example's 87 rounds only just reach it.
_MNIST_ROUNDS = 150
_CLIP, _COHORT, _ROUNDS_APART = 0.5, 10, 10
#: Chance alone then fails a right run about once in a million.
_STANDARD_ERRORS = 5
_PER_CHECKPOINT = 4
_CORES_A_CHECK = 3


class Finding(NamedTuple):
    name: str
    passed: bool
    evidence: str


@dataclasses.dataclass(frozen=True)
class _Bench:
    """Trains the runs of one check, each under a name of its own in `scratch`."""

    data: Path
    scratch: Path
    device: str
    overrides: Sequence[str]

    def command(self, name: str, trainer: str, model: Any, keys: dict[str, Any]) -> list[str]:
        keys = {"search": False, "evaluate_on": [], **keys}
        config = load_config({"backend": "jax", "model": model, trainer: keys}, self.overrides)
        return [ours.MODULES[trainer], *ours.flags(config, self.scratch / name, self.data)]

    def train(self, name: str, trainer: str, model: Any, keys: dict[str, Any]) -> dict[str, Any]:
        devices.run(self.device, self.log(name), *self.command(name, trainer, model, keys))
        return ours.result_of(self.run(name))

    def run(self, name: str) -> Path:
        return self.scratch / name / "out"

    def log(self, name: str) -> Path:
        return self.scratch / name / "log"

    def checkpoints(self, name: str) -> list[Path]:
        return sorted(x.parent for x in self.run(name).glob("checkpoints/*/checkpoint.json"))


def run_all(
    folder: Path, scratch: Path, device: str, overrides: Sequence[str]
) -> Iterator[Finding]:
    """Yields every check's findings. They share the device, as none is timed."""
    checks: dict[str, Callable[[_Bench], list[Finding]]] = {
        **{f"{x} MNIST": functools.partial(_mnist, x) for x in LENGTHS},
        "private noise": _noise,
        **{f"{x} resume": functools.partial(_resume, x) for x in LENGTHS},
    }

    def run(name: str) -> list[Finding]:
        own = scratch / name.replace(" ", "-")
        try:
            return checks[name](_Bench(DATASET.path(folder), own, device, overrides))
        except ChildProcessError as error:
            return [Finding(name, False, str(error))]

    pool = concurrent.futures.ThreadPoolExecutor(max(cores() // _CORES_A_CHECK, 1))
    try:
        for findings in pool.map(run, checks):
            yield from findings
    finally:
        pool.shutdown(cancel_futures=True)


def _mnist(trainer: str, bench: _Bench) -> list[Finding]:
    example = load_config(EXAMPLES / "mnist.yaml").values
    keys = example[trainer] | {"evaluate_on": []}
    if trainer == "federated":
        keys |= dict.fromkeys(("rounds", "rounds_per_eval"), _MNIST_ROUNDS)
    command = bench.command("run", trainer, example["model"], keys)
    seen = devices.ask(bench.device, bench.scratch / "run", *command)
    result = ours.result_of(bench.run("run"))
    accuracy, length = result["test"]["accuracy"], LENGTHS[trainer]
    evidence = f"test accuracy {accuracy:.2%} after {result[length]:,} {length}"
    least = 4 * ours.weights_of(bench.checkpoints("run")[-1]).size
    return [
        Finding(f"{trainer} MNIST", accuracy >= LEAST_ACCURACY, evidence),
        Finding(f"{trainer} devices", *judge_devices(result, seen, bench.device, least)),
    ]


def judge_devices(
    result: dict[str, Any], seen: Sequence[Device], device: str, least_bytes: int
) -> tuple[bool, str]:
    """Tells whether each recorded device is of the kind, and by JAX's count held the weights."""
    used = {
        f"{x.platform}:{x.id}": x
        for x in seen
        if x.platform == device and (device == "cpu" or (x.peak_bytes or 0) >= least_bytes)
    }
    recorded = [name.split()[0] for name in result["devices"]]
    passed = result["backend"] == "jax" and bool(recorded) and set(recorded) <= used.keys()
    peaks = (
        f"{x.kind}" + f" with {(x.peak_bytes or 0) / 1e6:,.0f} MB" * bool(x.peak_bytes)
        for x in seen
    )
    return passed, (
        f"recorded {result['backend']} on {', '.join(result['devices'])}; "
        f"JAX had {', '.join(peaks)}"
    )


def _noise(bench: _Bench) -> list[Finding]:
    """The clients' rate is 0, so whatever moves the weights between checkpoints is noise."""
    keys = {
        **{"rounds": 3 * _ROUNDS_APART, "rounds_per_checkpoint": _ROUNDS_APART},
        **{"keep_checkpoints": 3, "clients_per_round": _COHORT},
        "client_optimizer": {"name": "sgd", "learning_rate": 0},
        "server_optimizer": {"name": "sgd", "learning_rate": 1},
        "privacy": {"epsilon": 2, "clip": _CLIP},
    }
    result = bench.train("run", "federated", WORKLOADS["2nn"].model, keys)
    moves = np.diff([ours.weights_of(each) for each in bench.checkpoints("run")], axis=0)
    stated = result["privacy"]["noise_multiplier"] * _CLIP / _COHORT
    return [Finding("private noise", *judge_noise(moves / math.sqrt(_ROUNDS_APART), stated))]


def judge_noise(draws: np.ndarray, stated: float) -> tuple[bool, str]:
    """Tells whether `draws`, in two rows, are independent and normal, of the `stated` deviation."""
    units = draws / stated
    # Each has the mean 0, and this deviation, if they are.
    moments = {
        "mean": (units, 1.0),
        "variance": (units**2 - 1, math.sqrt(2)),
        "tails": (units**4 - 3, math.sqrt(96)),
        "correlation of rounds": (units[0] * units[1], 1.0),
        "correlation of neighbours": (units[:, 1:] * units[:, :-1], 1.0),
    }
    wrong = [
        name
        for name, (terms, deviation) in moments.items()
        if not abs(terms.mean()) <= _STANDARD_ERRORS * deviation / math.sqrt(terms.size)
    ]
    evidence = f"deviation {draws.std():.5f} a round in {draws.size:,} draws, stated {stated:.5f}"
    return not wrong, evidence + (f"; wrong in {', '.join(wrong)}" if wrong else "")


def _resume(trainer: str, bench: _Bench) -> list[Finding]:
    """Convolutions and dropout are what a GPU is the least likely to repeat."""
    model, length = WORKLOADS["cnn"].model, LENGTHS[trainer]
    keys: dict[str, Any] = {f"{length}_per_checkpoint": _PER_CHECKPOINT, "batch_size": 20}
    if trainer == "federated":
        keys |= {"clients_per_round": 4, "max_local_steps": 3}
    else:
        keys |= {"steps_per_loop": _PER_CHECKPOINT}
    # It is given no end, so that even the fastest device is killed midway.
    _kill_midway(bench, "killed", bench.command("killed", trainer, model, keys | {length: 10**6}))
    done = int(bench.checkpoints("killed")[-1].name)
    keys[length] = done + 2 * _PER_CHECKPOINT
    resumed, whole = (bench.train(name, trainer, model, keys) for name in ("killed", "whole"))
    went_on = (
        f"resuming after {length.removesuffix('s')} {done}." in bench.log("killed").read_text()
    )
    is_same = resumed["weights_sha256"] == whole["weights_sha256"]
    evidence = f"killed after {done} of {keys[length]} {length}; "
    if not went_on:
        evidence += "it did not go on from there"
    elif is_same:
        evidence += f"both runs end with {whole['weights_sha256'][:12]}"
    else:
        one, other = (ours.weights_of(bench.checkpoints(x)[-1]) for x in ("killed", "whole"))
        evidence += f"the weights differ by up to {np.abs(one - other).max():.2g}"
    return [Finding(f"{trainer} resume", went_on and is_same, evidence)]


def _kill_midway(bench: _Bench, name: str, command: Sequence[str]) -> None:
    """Runs `command` until it has a checkpoint. It then gets SIGKILL, as its group's block ends."""
    options: dict[str, Any] = {"env": os.environ | devices.VARIABLES[bench.device]}
    with (
        bench.log(name).open("w+b") as log,
        processes.guarded(
            [sys.executable, "-m", *command], stdout=log, stderr=log, **options
        ) as child,
    ):
        while not bench.checkpoints(name):
            if child.poll() is not None:
                raise ChildProcessError("\n".join(processes.tail(log, 20)))
            time.sleep(0.01)
