"""TensorFlow Federated by itself, with the data in memory. `fedavg.py` is what it runs."""

import json
import platform
from pathlib import Path

import numpy as np

from benchmarks.environments import install, run_group
from benchmarks.measurement import Measurement
from benchmarks.workloads import Workload
from pipeline.errors import InputError

HERE = Path(__file__).resolve().parent


def measure(workload: Workload, scratch: Path, cache: Path) -> Measurement:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise InputError("TFF's pins are for Linux on x86-64. Give --peers with no names.")
    python = install(HERE / "requirements.txt", "3.11", cache)
    job, examples, result = scratch / "job.json", scratch / "examples.npz", scratch / "result.json"
    job.write_text(json.dumps(workload.job()))
    np.savez(examples, **workload.arrays())  # type: ignore[arg-type]
    run_group([python, "-I", HERE / "fedavg.py", job, examples, result], scratch / "log")
    return Measurement(**json.loads(result.read_text()))
