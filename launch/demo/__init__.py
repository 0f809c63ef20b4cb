"""Runs the demo: will a flight arrive over 15 minutes late? Clients are carriers, then aircraft."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launch.experiment import ExperimentOutcome, run_sections, with_report
from pipeline.config import Config, load_config
from pipeline.errors import InputError
from pipeline.plugins import user_code

log = logging.getLogger("fedbeam")

CONFIG = Path(__file__).with_name("flights.yaml")
PRIVATE = Path(__file__).with_name("private.yaml")
DEFAULT_OUTPUT = "fedbeam-demo"


@user_code.frozen()
def run_demo(
    output: str | os.PathLike[str] = DEFAULT_OUTPUT,
    *,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
) -> ExperimentOutcome:
    """Runs the bundled config on the bundled sample. Each of `overrides` is spelt `a.b=VALUE`."""
    config, output = load_config(CONFIG, overrides), os.fspath(output)
    outcome = run_sections(config, output, overwrite=overwrite)
    try:
        results = outcome.results | _on_aircraft(
            private_config(config), output, overwrite=overwrite
        )
    except InputError as error:
        # The overrides were meant for the carriers, whose runs are done.
        log.warning("demo: the runs on aircraft are left out: %s", error)
        results = outcome.results
    return with_report(dataclasses.replace(outcome, results=results), output)


def private_config(config: Config) -> Config:
    """Returns the private config, with the seed, rows and model of `config` for a fair match."""
    own, data = load_config(PRIVATE).values, config.values["data"]
    features = {k: own["data"]["features"].get(k, x) for k, x in data["features"].items()}
    data = {**data, "client": own["data"]["client"], "features": features}
    values = {**config.values, "data": data, "federated": own["federated"]}
    return dataclasses.replace(config, values=values)


def _on_aircraft(private: Config, output: str, *, overwrite: bool) -> dict[str, dict[str, Any]]:
    """Trains with and without privacy, to tell its cost from that of having other clients."""
    import federated.run
    import pipeline.run
    from launch.report.measuring import add_baselines

    configs = {"aircraft": load_config(private, ["federated.privacy=null"]), "private": private}
    data, results = os.path.join(output, "aircraft-data"), {}
    pipeline.run.prepare(private, data, overwrite=overwrite)
    for name, config in configs.items():
        log.info("demo: next is the run '%s', in which each aircraft is a client.", name)
        run = os.path.join(output, name)
        results[name] = federated.run.train(config, data, run, overwrite=overwrite)
    add_baselines([os.path.join(output, name) for name in configs], data, private)
    return results
