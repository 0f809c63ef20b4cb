import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from launch.tpu import cli, gcloud
from tests.launch.cloud import stand_in

PLACE = ["--project=some-project", "--zone=us-central1-a"]
HARDWARE = ["--accelerator_type=v5litepod-8"]
CONFIG = """
model: {name: mlp, hidden: [4]}
central: {steps: 6, batch_size: 16, search: false}
federated: {rounds: 2, clients_per_round: 8, search: false}
"""


class Cloud:
    """A stand-in for Google Cloud, with a dataset at gs://bucket/data."""

    def __init__(self, folder, dataset):
        self.folder, self.bucket = folder / "cloud", folder / "cloud/buckets/bucket"
        self.config = folder / "config.yaml"
        self.config.write_text(CONFIG)
        shutil.copytree(dataset, self.bucket / "data")
        stand_in.write_program(self.folder / "bin/gcloud", self.folder, "gcloud")
        for name in ("python3", "sudo"):
            stand_in.write_program(self.folder / "host-bin" / name, self.folder, name)
        self.plan({})

    def plan(self, *lives, resource=None):
        shutil.rmtree(self.folder / "hosts", ignore_errors=True)
        empty = {"created": 0, "calls": [], "trainers": [], "python": sys.executable}
        state = {"lives": lives, "resource": resource, **empty}
        (self.folder / "cloud.json").write_text(json.dumps(state))

    def __getitem__(self, key):
        with stand_in.state_of(self.folder) as state:
            return state[key]

    def calls(self, program):
        return [call[1:] for call in self["calls"] if call[0] == program]

    def changes(self):
        """What was created and deleted, in order."""
        verbs = [call[3] for call in self.calls("gcloud") if call[0] == "compute"]
        return [verb for verb in verbs if verb in ("create", "delete")]

    def flags(self, *more):
        paths = [f"--config={self.config}", "--data=gs://bucket/data", "--output=gs://bucket/run"]
        return ["run", *PLACE, *HARDWARE, *paths, *more]

    def launch(self, *more):
        return cli.main(self.flags(*more))

    def command(self, name, *more):
        return cli.main([name, *PLACE, "--output=gs://bucket/run", *more])


@pytest.fixture
def cloud(tmp_path, table, monkeypatch):
    made = Cloud(tmp_path, table)
    monkeypatch.setenv("PATH", f"{made.folder / 'bin'}:{os.defpath}")
    assert Path(shutil.which("gcloud")).is_relative_to(tmp_path)
    monkeypatch.setattr(gcloud, "POLL_SECONDS", 0.01)
    monkeypatch.chdir(tmp_path)
    yield made
    with stand_in.state_of(made.folder) as state:
        stand_in.switch_off(state)
