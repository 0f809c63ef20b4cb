"""Holds the launcher against the definitions in an installed Google Cloud CLI, offline."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from launch.tpu.commands import Commands
from launch.tpu.hardware import Tpu
from launch.tpu.resource import ENDED

TPU = Tpu(project="p", zone="z", accelerator_type="v4-8", runtime_version="image", spot=True)


@pytest.fixture
def sdk():
    gcloud = shutil.which("gcloud")
    if not gcloud or not (root := Path(gcloud).resolve().parents[1]).joinpath("lib").is_dir():
        pytest.skip("needs the Google Cloud CLI on the PATH")
    return root


def test_gcloud_knows_every_command_and_flag(sdk, tmp_path):
    commands = Commands("name", "some-project", "us-central1-a", internal_ip=True)
    by_method = {
        "create": commands.create(TPU, "fedbeam-launch=0123"),
        "describe": commands.describe(),
        "delete": commands.delete(),
        "upload": commands.upload(),
        "install": commands.install(),
        "start": commands.start(overwrite=True),
        "log": commands.log({"0": 3, "1": 0}, seconds=300),
        "hosts": commands.hosts(),
        "read": commands.read("gs://bucket/a"),
        "generation": commands.generation("gs://bucket/a"),
    }
    others = {"internal_ip", "trainers", "for_image"}
    assert set(by_method) == {name for name in vars(Commands) if name[0] != "_"} - others
    wrong = [
        [*commands.delete(), "--forse"],
        [w for w in by_method["create"] if "--accel" not in w],
    ]
    env = {
        "PATH": os.defpath,
        "CLOUDSDK_CONFIG": str(tmp_path),
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    }
    parser = [sys.executable, "-S", Path(__file__).with_name("gcloud_parser.py"), sdk]
    given = json.dumps([command[1:] for command in (*by_method.values(), *wrong)])
    accepted = json.loads(subprocess.check_output(parser, input=given, env=env, text=True))
    assert accepted == [True] * len(by_method) + [False] * len(wrong)


def test_the_states_and_fields_that_are_read_are_the_apis(sdk):
    (messages,) = sdk.glob("lib/googlecloudsdk/generated_clients/apis/tpu/v2/*_messages.py")
    classes = dict(re.findall(r"(?ms)^class (\w+)\((.*?)(?=^class |\Z)", messages.read_text()))
    read = {
        "QueuedResource": ["state", "tpu"],
        "QueuedResourceState": ["state", "stateInitiator", "failedData", "ACTIVE", "USER", *ENDED],
        "FailedData": ["error"],
        "Tpu": ["nodeSpec"],
        "NodeSpec": ["node"],
        "Node": ["acceleratorType", "labels", "runtimeVersion"],
    }
    for name, fields in read.items():
        assert set(fields) <= set(re.findall(r"(?m)^ +(\w+) = ", classes[name])), name
