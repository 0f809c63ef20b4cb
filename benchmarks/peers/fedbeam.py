"""Times fedbeam as a user runs it: `python -m federated.run` on the prepared dataset."""

import json
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.environments import CPU_ONLY, run_group
from benchmarks.measurement import Measurement
from benchmarks.prepared import Prepared


def measure(prepared: Prepared, scratch: Path) -> Measurement:
    return measurement(train(prepared, scratch), "seconds")


def train(prepared: Prepared, scratch: Path, *flags: str) -> list[dict[str, float]]:
    """Trains, and returns the rows of the run's metrics."""
    from training.runs.run_folder import RunFolder

    scratch.mkdir(parents=True)
    config, output = scratch / "config.yaml", scratch / "run"
    config.write_text(json.dumps(prepared.config.values, ensure_ascii=False), encoding="utf-8")
    flags += (f"--config={config}", f"--data={prepared.data}", f"--output={output}")
    run_group([sys.executable, "-m", "federated.run", *flags], scratch / "log", CPU_ONLY)
    return RunFolder(str(output)).read_metrics()


def measurement(rows: list[dict[str, float]], column: str) -> Measurement:
    return Measurement(
        version=f"{version('fedbeam')} on TensorFlow {version('tensorflow')}",
        seconds=[row[column] for row in rows],
        accuracy=rows[-1]["test/accuracy"],
    )
