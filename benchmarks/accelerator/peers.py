"""Times a workload's peer in processes of its own: pfl for rounds, and Keras's `fit` centrally."""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.accelerator import device as devices
from benchmarks.accelerator.timing import Timing
from benchmarks.accelerator.workloads import Workload
from benchmarks.environments import default_cache, run_group
from benchmarks.peers import registry
from benchmarks.prepared import Prepared


def measure(workload: Workload, folder: Path, scratch: Path, device: str) -> Timing:
    scratch.mkdir(parents=True)
    prepared = Prepared(workload.config(workload.scored), workload.dataset.path(folder))
    job, result = scratch / "job.json", scratch / "result.json"
    command: list[str | Path]
    if workload.peer == "fit":
        job.write_text(json.dumps(prepared.config.values))
        python, variables = Path(sys.executable), {"KERAS_BACKEND": "jax"}
        command = ["benchmarks.accelerator.keras_fit", job, prepared.data, result]
    else:
        job.write_text(json.dumps({**prepared.job(), "setup": []}))
        np.savez(examples := scratch / "examples.npz", **prepared.arrays)  # type: ignore[arg-type]
        python, variables = _pfl_python()
        variables = variables | {"PFL_PYTORCH_DEVICE": "cuda" if device == "gpu" else "cpu"}
        runs = str(len(workload.rates) or 1)
        command = ["benchmarks.peers.pfl.search", job, examples, result, runs]
    run_group([python, "-m", *command], scratch / "log", variables | devices.VARIABLES[device])
    return Timing(**json.loads(result.read_text()))


def _pfl_python() -> tuple[Path, dict[str, str]]:
    """Returns an interpreter with pfl and its variables: ours, or else one made from the pins."""
    if all(map(importlib.util.find_spec, ("pfl", "torch"))):
        return Path(sys.executable), {}
    return registry.PEERS["pfl"].install(default_cache()), registry.VARIABLES
