"""Rounds on JAX against other processes: two workers of its own, and TensorFlow."""

import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from federated.run import train
from pipeline.config import load_config
from tests import oracle
from tests.federated import papers
from tests.federated.test_algorithms import CASES, case
from tests.federated.trials import config, named
from tests.training.jax.test_processes import cluster_of_two, tf_config

pytestmark = pytest.mark.jax

# Trains each config of a list in turn, and writes down who took part. It may die in a round.
WORKER = """
import json, os, pickle, signal, sys
from training import backends

def main(_):
    backends.start()
    from federated.engines.compiled import CompiledEngine
    from federated.run import train

    runs, data, fatal = json.loads(sys.argv[1])
    work, cohorts = CompiledEngine.next, []

    def heard(engine, state, cohort):
        if cohort.round == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        cohorts.append(cohort.participants)
        return work(engine, state, cohort)

    CompiledEngine.next = heard
    for output, config in runs.items():
        cohorts.clear()
        train(config, data, output)
        with open(f"{output}.pickle", "wb") as file:
            pickle.dump(cohorts, file)
    return 0

from pipeline.runtime import command
command.launch(main)
"""


def run_in(environments, runs, data, fatal=None):
    """Runs a process in each environment. The last dies in round `fatal`. Returns their ends."""
    # gRPC would send even loopback traffic to a proxy.
    env = {key: x for key, x in os.environ.items() if not key.lower().endswith("_proxy")}
    runs, processes = {str(output): each for output, each in runs.items()}, []
    try:
        for own in environments:
            order = json.dumps([runs, str(data), fatal if own is environments[-1] else None])
            command = [sys.executable, "-c", WORKER, order]
            processes.append(subprocess.Popen(command, env=env | own, stderr=subprocess.PIPE))
        errors = [process.communicate(timeout=600)[1].decode() for process in processes]
    finally:
        for process in processes:
            process.kill()
    statuses = [process.returncode for process in processes]
    assert fatal or not any(statuses), errors
    return statuses


def on_two_workers(runs, data, fatal=None):
    """Each has two devices."""
    cluster = cluster_of_two()
    each = [{"TF_CONFIG": tf_config(cluster, n), "JAX_NUM_CPU_DEVICES": "2"} for n in (0, 1)]
    spread = {"strategy": "multi_worker"}
    runs = {run: x | {"federated": x["federated"] | spread} for run, x in runs.items()}
    return run_in(each, runs, data, fatal)


@pytest.mark.parametrize(
    "names", [["fedavg", "scaffold", "mime"], sorted(CASES)], ids=["some", "all"]
)
@pytest.mark.exhaustive(but=["some"])
def test_two_workers_equal_the_papers(table, tmp_path, names):
    on_two_workers({tmp_path / name: case(name)[0] for name in names}, table)
    for name in names:
        (settings, tolerance), run = case(name), tmp_path / name
        cohorts = pickle.loads(run.with_suffix(".pickle").read_bytes())
        start = oracle.initial_weights(settings, table)
        weights, rows = papers.simulate(
            settings["federated"], start, oracle.clients(table), cohorts
        )
        np.testing.assert_allclose(oracle.final_weights(run), weights, rtol=0, atol=tolerance)
        for found, expected in zip(oracle.rows(run), rows, strict=True):
            assert {key: found[key] for key in expected} == pytest.approx(expected, 20 * tolerance)
        assert len(json.loads((run / "result.json").read_text())["devices"]) == 4


@pytest.mark.exhaustive
def test_a_private_run_outlives_a_killed_worker(public_table, tmp_path):
    privacy = {"noise_multiplier": 0.5, "clip": "adaptive", "seed": 1}
    settings = config(privacy=privacy, rounds=9, shuffle=True, profile_rounds=[8])
    assert on_two_workers({tmp_path / "killed": settings}, public_table, fatal=6) == [1, -9]
    on_two_workers({tmp_path / "killed": settings, tmp_path / "calm": settings}, public_table)
    np.testing.assert_equal(*(oracle.last_checkpoint(tmp_path / x) for x in ("killed", "calm")))
    train(settings, public_table, tmp_path / "alone")
    found, expected = (oracle.final_weights(tmp_path / x) for x in ("calm", "alone"))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_run_goes_to_tensorflow_and_back_with_the_same_result(table, tmp_path):
    scored = {"shuffle": True, "client_eval": {"fine_tune": {"epochs": 1}}}
    sections = {
        "fedavg": {"server_optimizer": named("adam", learning_rate=0.02), "stragglers": 0.3},
        "scaffold": {"algorithm": named("scaffold")},
    }

    def to_round(rounds, name):
        return config(**scored, **sections[name], rounds=rounds)

    for name in sections:
        train(to_round(2, name), table, tmp_path / name)
        shutil.copytree(tmp_path / name, tmp_path / f"{name}-moved")
    moved = {tmp_path / f"{name}-moved": to_round(8, name) for name in sections}
    run_in([{"KERAS_BACKEND": "tensorflow"}], moved, table)
    for name, run in zip(sections, moved, strict=True):
        there = json.loads((run / "result.json").read_text())
        here = train(to_round(8, name), table, tmp_path / name)
        assert (there["backend"], here["backend"]) == ("tensorflow", "jax")
        assert [load_config(x / "config.yaml").backend for x in (run, tmp_path / name)] == [
            there["backend"],
            "jax",
        ]
        ends = [train(to_round(10, name), table, x) for x in (run, tmp_path / name)]
        assert ends[0]["test"]["loss"] == pytest.approx(ends[1]["test"]["loss"], abs=1e-4)
        for found, expected in zip(oracle.rows(run), oracle.rows(tmp_path / name), strict=True):
            assert found == pytest.approx(expected, abs=1e-4)
        leaves, expected = map(oracle.last_checkpoint, (run, tmp_path / name))
        for path in leaves | expected:
            np.testing.assert_allclose(leaves[path], expected[path], 0, 1e-4, strict=True)
