"""fedbeam as a user runs it: `python -m federated.run` on the prepared dataset."""

import json
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.environments import run_group
from benchmarks.measurement import Measurement
from benchmarks.workloads import Workload


def measure(workload: Workload, scratch: Path, cache: Path) -> Measurement:
    from training.run_folder import RunFolder

    config, output = scratch / "config.yaml", scratch / "run"
    config.write_text(json.dumps(workload.config.values, ensure_ascii=False), encoding="utf-8")
    flags = [f"--config={config}", f"--data={workload.data}", f"--output={output}"]
    run_group([sys.executable, "-m", "federated.run", *flags], scratch / "log")
    rows = RunFolder(str(output)).read_metrics()
    return Measurement(
        version=f"{version('fedbeam')} on TensorFlow {version('tensorflow')}",
        seconds=[row["seconds"] for row in rows],
        accuracy=rows[-1]["test/accuracy"],
    )
