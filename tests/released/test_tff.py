"""The first release's programs for TensorFlow Federated, on the real one."""

import textwrap
from pathlib import Path

import pytest

from federated.run import train
from tests.federated.tff.conftest import tff_python  # noqa: F401 - it is a fixture.
from tests.federated.trials import config, named, sgd
from tests.released import programs

pytestmark = [pytest.mark.exhaustive, pytest.mark.usefixtures("tff_python")]


def test_the_docs_process_is_fedavg_with_a_uniform_mean(table):
    programs.save("blocks/tff-2.py", Path("own.py"))
    train(config(rounds=3, engine="tff", algorithm=named("own.py:build", rate=0.5)), table, "own")
    uniform = named("mean", weighting="uniform")
    train(config(rounds=3, server_optimizer=sgd(0.5), aggregator=uniform), table, "built-in")
    programs.assert_same_weights("own", "built-in")


def test_the_docs_script_builds_the_process_that_its_config_names(table):
    """Only the script's first statement runs. The rest is the loop that fedbeam replaces."""
    statement = programs.source("blocks/tff-1.py").partition("state = ")[0]
    body = textwrap.indent(f"{statement}return process\n", "    ")
    Path("own.py").write_text(f"import tensorflow_federated as tff\ndef build(model_fn):\n{body}")
    keys = programs.keys("tff")["federated"] | {"rounds": 3, "clients_per_round": 5}
    train(config(**keys), table, "config")
    script = {k: x for k, x in keys.items() if not k.endswith(("optimizer", "aggregator"))}
    settings = config() | {"federated": script | {"shuffle": False, "algorithm": "own.py:build"}}
    train(settings, table, "script")
    programs.assert_same_weights("script", "config")
