"""Runs the demo, which is `fedbeam run` on a bundled config and a sample of real flights."""

import os
from collections.abc import Sequence
from pathlib import Path

from launch.experiment import ExperimentOutcome, run_experiment
from pipeline.config import load_config

CONFIG = Path(__file__).with_name("flights.yaml")
DEFAULT_OUTPUT = "fedbeam-demo"


def run_demo(
    output: str | os.PathLike[str] = DEFAULT_OUTPUT,
    *,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
) -> ExperimentOutcome:
    """Runs the bundled config on the bundled sample. Each of `overrides` is spelt `a.b=VALUE`."""
    return run_experiment(load_config(CONFIG, overrides), output, overwrite=overwrite)
