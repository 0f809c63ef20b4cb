"""Launches against a stand-in for gcloud, whose hosts are folders in which `host.sh` runs."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
import zipfile
from pathlib import Path

import keras
import pytest
import yaml

import federated.run
import training.run
from launch.tpu import log, script
from launch.tpu import run as launcher
from pipeline.prepared.dataset import read_manifest
from tests.launch.cloud import stand_in

SAY = "print('step 1', file=sys.stderr, flush=True)"
PREEMPTED = {"trainer": f"{SAY}; host.end()"}
ENDLESS = {"trainer": f"{SAY}; time.sleep(300)"}
POD = "--accelerator_type=v4-32"
ODD = """it's "a" $(touch made) `touch made` $HOME; é\\"""


def resource(state="ACTIVE", **labels):
    node = {"acceleratorType": "v4-8", "labels": labels}
    return {"state": {"state": state}, "tpu": {"nodeSpec": [{"node": node}]}}


def installed(cloud):
    """What each host was asked to install, and what its wheel requires."""
    (wheel,) = cloud.folder.glob("hosts/1/0/fedbeam-job/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        return [call for call in cloud.calls("uv") if call[0] == "pip"], archive.read(name).decode()


def sent_config(cloud):
    return yaml.safe_load((cloud.folder / "hosts/1/0/fedbeam-job/config.yaml").read_text())


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_it_waits_installs_trains_and_deletes(cloud, capsys):
    cloud.plan({"states": ["WAITING_FOR_RESOURCES"] * 3 + ["PROVISIONING", "ACTIVE"]})
    assert cloud.launch() == 0
    out, err = capsys.readouterr()
    assert out == "done\n"
    assert err.count("is WAITING_FOR_RESOURCES") == 1
    assert err.index("PROVISIONING") < err.index("ACTIVE") < err.index("step 1")
    assert (cloud.changes(), cloud["resource"]) == (["create", "delete"], None)
    assert not any("--spot" in call for call in cloud.calls("gcloud"))
    ((_, _, module, config, *paths),) = cloud.calls("python")
    assert (module, paths) == (
        "training.run",
        ["--data=gs://bucket/data", "--output=gs://bucket/run"],
    )
    with open(config.removeprefix("--config=")) as file:
        assert yaml.safe_load(file)["central"]["strategy"] == "tpu"


def test_with_tensorflows_image_every_host_is_installed_and_one_trains(cloud, capsys):
    cloud.plan({"trainer": "print(os.environ['TPU_NAME'], os.environ['TPU_LOAD_LIBRARY'])"})
    pod = ["--accelerator_type=v4-32", "--runtime_version=tpu-vm-tf-2.20.0-pod-pjrt"]
    assert cloud.launch(*pod, "--name=mine", "--trainer=federated", "--requirement=scipy>1") == 0
    assert capsys.readouterr().out == "mine 0\n"
    assert len(list(cloud.folder.glob("hosts/1/*/fedbeam-job/installed"))) == 4
    assert [call[-1] for call in cloud.calls("uv") if call[0] == "pip"] == ["scipy>1"] * 4
    assert [call[2] for call in cloud.calls("python")] == ["federated.run"]
    assert sent_config(cloud)["backend"] == "tensorflow"


@pytest.fixture
def run(cloud, capsysbinary, monkeypatch, is_dry):
    """Launches, or runs the dry run's script. Gives the status, the output and the log."""

    def run(*flags):
        if is_dry:
            done = dry_run(cloud, capsysbinary, monkeypatch, *flags)
            return done.returncode, done.stdout, done.stderr
        return cloud.launch(*flags), *(each.decode() for each in capsysbinary.readouterr())

    return run


BOTH_WAYS = pytest.mark.parametrize("is_dry", [False, True], ids=["launch", "script"])


@BOTH_WAYS
def test_jax_trains_on_every_host_until_the_last_has_finished(cloud, run):
    trainer = """
print(os.environ["JAX_PLATFORMS"], [x for x in os.environ if "TPU" in x], file=sys.stderr)
if worker == 2:  # The chief, which is the last to end.
    time.sleep(0.5)
    open(host.local("gs://bucket/result"), "w").close()
print("result")
"""
    cloud.plan({"trainer": trainer})
    status, out, err = run(POD)
    assert (status, out, cloud["resource"]) == (0, "result\n", None)
    assert (cloud.bucket / "result").exists()
    assert [err.count(f"[worker {n}] tpu,cpu []\n") for n in range(4)] == [1] * 4
    calls = [[word for word in call if "--config" not in word] for call in cloud.calls("python")]
    assert calls == [calls[0]] * 4
    config = sent_config(cloud)
    assert (config["backend"], config["central"]["strategy"]) == ("jax", "tpu")
    installs, metadata = installed(cloud)
    assert [call[-1].endswith(".whl[tpu]") for call in installs] == [True] * 4
    assert "jax[tpu]" in metadata and "tensorflow-tpu" not in metadata


@BOTH_WAYS
def test_one_host_that_fails_ends_those_that_wait_for_it(cloud, run):
    fails = "print('out of memory', file=sys.stderr); sys.exit(7)"
    cloud.plan({"trainer": f"if worker == 1: {fails}\ntime.sleep(300)"})
    status, _, err = run(POD)
    assert (status, cloud.changes(), cloud["resource"]) == (7, ["create", "delete"], None)
    assert "[worker 1] out of memory" in err


@pytest.mark.parametrize(
    ("ends", "status"),
    [(["134 30", "134 20", "137 10"], 137), (["1 10", "2 30", "0 5"], 2)],
    ids=["the first", "bad input"],
)
def test_the_status_is_that_of_the_cause(cloud, capsys, ends, status):
    """All have ended by the time that the launcher hears of any."""
    cloud.plan({}, resource=resource(**{"fedbeam-launch": "earlier"}))
    with stand_in.state_of(cloud.folder) as state:
        state["created"] = 1
    for worker, end in enumerate(ends):
        (home := cloud.folder / f"hosts/1/{worker}/fedbeam-job").mkdir(parents=True)
        shutil.copy(Path(log.__file__).with_name("host.sh"), home)
        for name in ("settings.sh", "started", "log", "out"):
            (home / name).touch()
        (home / "status").write_text(end)
    assert cloud.command("logs", "--follow") == status


@BOTH_WAYS
def test_a_host_that_stays_when_the_others_have_finished_is_a_failure(cloud, run, monkeypatch):
    for module in (log, script):
        monkeypatch.setattr(module, "FOLLOW_SECONDS", 0)
    cloud.plan({"trainer": "if worker == 2: time.sleep(300)"})
    assert (run(POD)[0], cloud["resource"]) == (1, None)


@BOTH_WAYS
def test_a_quiet_trainer_outlasts_many_connections(cloud, run, monkeypatch):
    for module in (log, script):
        monkeypatch.setattr(module, "FOLLOW_SECONDS", 0)
    for module in (launcher, script):
        monkeypatch.setattr(module, "CONNECTIONS", 2)
    trainer = """
while open(host.folder / "cloud.json").read().count("host.sh follo" + "w") < 5:
    time.sleep(0.02)
"""
    cloud.plan({"trainer": trainer})
    assert run()[0] == 0


def test_a_host_that_never_answers_does_not_hang_the_launch(cloud, capsys, monkeypatch):
    monkeypatch.setattr(log, "FOLLOW_SECONDS", 0)
    monkeypatch.setattr(launcher, "CONNECTIONS", 2)
    cloud.plan(ENDLESS | {"deaf": 1})
    assert (cloud.launch(POD), cloud["resource"]) == (1, None)


@pytest.mark.parametrize("how", ["end", "vanish"], ids=["preempted", "one host shuts down"])
def test_a_pod_that_loses_a_host_is_replaced_whole(cloud, capsys, how):
    cloud.plan({"trainer": f"if worker == 1: host.{how}()\ntime.sleep(300)"}, {})
    assert cloud.launch(POD, "--spot") == 0
    assert "Restart 1 of 5" in capsys.readouterr().err
    assert (cloud.changes(), cloud["resource"]) == (["create", "delete"] * 2, None)
    assert len(list(cloud.folder.glob("hosts/2/*/fedbeam-job/status"))) == 4


@BOTH_WAYS
@pytest.mark.parametrize("fault", ["drops", "tears"])
def test_lines_that_cut_into_each_other_come_whole_and_once(cloud, run, fault):
    cloud.plan({"trainer": "for n in range(4): print('line', n, file=sys.stderr)", fault: 1})
    status, _, err = run(POD)
    assert status == 0
    for label in (f"[worker {worker}] " for worker in range(4)):
        lines = [line for line in err.splitlines() if line.startswith(label)]
        assert lines == [f"{label}line {n}" for n in range(4)]


@pytest.mark.parametrize(
    ("kind", "image"),
    [  # From Google's "TPU software versions".
        ("v3-8", "tpu-ubuntu2204-base"),
        ("v4-32", "tpu-ubuntu2204-base"),
        ("v5p-16", "v2-alpha-tpuv5"),
        ("v5litepod-16", "v2-alpha-tpuv5-lite"),
        ("v6e-16", "v2-alpha-tpuv6e"),
    ],
)
def test_the_image_is_googles_for_the_generation(cloud, capsys, kind, image):
    assert cloud.launch("--dry_run", f"--accelerator_type={kind}") == 0
    assert f"--runtime-version={image} " in capsys.readouterr().out


def test_a_tpu7x_runs_jax_on_the_image_that_is_given(cloud, capsys):
    assert cloud.launch("--dry_run", "--accelerator_type=tpu7x-16", "--runtime_version=mine") == 0
    assert "backend: jax" in capsys.readouterr().out


def test_only_the_trainers_own_section_decides_the_back_end(cloud, capsys):
    assert cloud.launch("--dry_run", "--set=federated.engine=tff") == 0
    assert "backend: jax" in capsys.readouterr().out


def test_code_that_needs_tensorflow_gets_it(cloud, capsys, tmp_path):
    (tmp_path / "own.py").write_text("import tensorflow\n\ndef build(spec): ...")
    own = "--set=model={name: 'own.py:build'}"
    assert cloud.launch(own, "--set=backend=jax") == 2
    assert "JAX cannot run this, as own.py imports TensorFlow" in capsys.readouterr().err
    assert cloud.launch(own, POD) == 2
    assert "which a pod needs when own.py imports TensorFlow" in capsys.readouterr().err
    cloud.plan({"trainer": "print(os.environ['TPU_NAME'], 'JAX_PLATFORMS' in os.environ)"})
    assert (cloud.launch(own), capsys.readouterr().out) == (0, "local False\n")
    (install,), metadata = installed(cloud)
    assert install[-1].endswith(".whl") and "tensorflow-tpu" in metadata
    assert sent_config(cloud)["backend"] == "tensorflow"


@pytest.mark.parametrize(
    ("life", "status", "message", "changes"),
    [
        ({"refusal": "RESOURCE_EXHAUSTED: Quota limit exceeded"}, 1, "Quota limit", ["create"]),
        ({"refusal": "the connection was reset", "made": True}, 1, "was reset", None),
        ({"states": ["WAITING_FOR_RESOURCES", "FAILED"]}, 1, "FAILED: no capacity", None),
        ({"broken": "no matching distribution"}, 1, "no matching distribution", None),
        ({"trainer": "print('error: bad', file=sys.stderr); sys.exit(2)"}, 2, "error: bad", None),
        ({"trainer": "raise MemoryError"}, 1, "MemoryError", None),
        ({"trainer": "host.end(by='USER')"}, 1, "Someone has deleted", None),
    ],
    ids=["quota", "lost answer", "failed", "installation", "bad input", "crash", "deleted"],
)
def test_a_failure_is_told_and_leaves_nothing(cloud, capsys, life, status, message, changes):
    cloud.plan(life)
    assert cloud.launch("--spot") == status
    assert message in capsys.readouterr().err
    assert (cloud.changes(), cloud["resource"]) == (changes or ["create", "delete"], None)


def test_a_preempted_tpu_is_replaced(cloud, capsys):
    cloud.plan(PREEMPTED, {"states": ["PROVISIONING", "SUSPENDING"]}, {})
    assert cloud.launch("--spot") == 0
    assert "Restart 2 of 5" in capsys.readouterr().err
    assert (cloud.changes(), cloud["resource"]) == (["create", "delete"] * 3, None)
    assert all("--spot" in call for call in cloud.calls("gcloud") if "create" in call)


def test_restarts_are_bounded(cloud, capsys):
    cloud.plan(*[PREEMPTED] * 3)
    assert cloud.launch("--spot", "--max_restarts=1") == 1
    assert "--max_restarts=1 allows no more" in capsys.readouterr().err
    assert (cloud.changes(), cloud["resource"]) == (["create", "delete"] * 2, None)


def test_overwrite_holds_only_until_the_new_run_has_begun(cloud):
    (cloud.bucket / "run").mkdir()
    (cloud.bucket / "run/config.yaml").touch()
    begin = "open(host.local('gs://bucket/run/config.yaml'), 'w').write('seed: 0'); host.end()"
    cloud.plan(PREEMPTED, {"trainer": begin}, {})
    assert cloud.launch("--overwrite") == 0
    assert ["--overwrite" in call for call in cloud.calls("python")] == [True, True, False]


@BOTH_WAYS
def test_a_bad_network_loses_no_line_and_leaves_no_tpu(cloud, run, is_dry):
    trainer = "for n in range(20): print('line', n, file=sys.stderr)"
    cloud.plan({"trainer": trainer, "drops": 1 if is_dry else 12, "silences": 2})
    status, _, said = run()
    assert status == 0
    lines = [line for line in said.splitlines() if line.startswith("line")]
    assert lines == [f"line {n}" for n in range(20)]
    assert (len(cloud.calls("python")), cloud["resource"]) == (1, None)


def test_the_script_says_when_it_cannot_delete(cloud, capsysbinary, monkeypatch):
    cloud.plan({"silences": 2})
    monkeypatch.setattr(script, "DELETE_TRIES", 2)
    done = dry_run(cloud, capsysbinary, monkeypatch)
    assert done.returncode == 1 and "cost money. To delete it: gcloud compute" in done.stderr


def test_a_refused_deletion_is_tried_again(cloud):
    cloud.plan({"busy": 2})
    assert cloud.launch() == 0
    assert (cloud.changes().count("delete"), cloud["resource"]) == (3, None)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
@pytest.mark.parametrize("phase", ["waiting", "training"])
def test_a_signal_deletes_the_tpu(cloud, capsys, number, phase):
    cloud.plan(ENDLESS if phase == "training" else {"states": ["WAITING_FOR_RESOURCES"]})

    def interrupt():
        until(lambda: len(cloud["trainers"]) == 4 if phase == "training" else cloud["resource"])
        signal.pthread_kill(threading.main_thread().ident, number)

    before = signal.signal(number, signal.default_int_handler)  # A background job ignores SIGINT.
    try:
        threading.Thread(target=interrupt).start()
        assert cloud.launch(POD) == 1
    finally:
        signal.signal(number, before)
    assert "interrupted" in capsys.readouterr().err
    assert (cloud.changes(), cloud["resource"]) == (["create", "delete"], None)


def test_what_others_have_created_is_never_deleted(cloud, capsys):
    cloud.plan({}, resource=resource(team="other"))
    assert cloud.launch() == 2
    assert "exists already" in capsys.readouterr().err
    assert cloud.command("delete") == 2
    assert "not created by fedbeam" in capsys.readouterr().err
    assert cloud.changes() == []


def test_a_launcher_that_is_killed_leaves_a_trainer_to_watch_and_delete(cloud, forks, capsys):
    cloud.plan(ENDLESS)
    process = forks.start("-m", "launch.tpu", *cloud.flags())
    until(lambda: process.poll() is not None or any("follow" in str(c) for c in cloud["calls"]))
    until(lambda: "step 1" in (cloud.folder / "hosts/1/0/fedbeam-job/log").read_text())
    process.kill()
    process.wait()

    assert (cloud.command("status"), cloud.command("logs")) == (0, 0)
    out, err = capsys.readouterr()
    assert out.endswith("(v5litepod-8) is ACTIVE\n")
    assert err == "step 1\n"
    os.killpg(*cloud["trainers"], 0)
    assert cloud.launch() == 2
    assert "An earlier launch made it" in capsys.readouterr().err
    assert (cloud.command("delete"), cloud["resource"], cloud.command("status")) == (0, None, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data=out/data"], "--data: the cloud's machines cannot reach 'out/data'"),
        (["--output=/tmp/run"], "--output: the cloud's machines cannot reach"),
        (["--output=gs://bucket/data/"], "is the dataset"),
        (["--output=gs://bucket/run[1]"], "as a pattern"),
        (["--data=gs://bucket/other"], "holds no prepared dataset"),
        (["--set=central.batch_size=20"], "20 does not divide among the TPU's 8 cores"),
        (["--set=central.stepz=1"], "central.stepz"),
        (["--set=model.name=absent.py:build"], "absent.py"),
        (["--trainer=federated", "--set=federated.engine=tff"], "TFF does not run on a TPU"),
        (["--trainer=federated", "--set=federated.clients_per_round=9"], "than the 8 clients"),
        (["--accelerator_type=tpu7x-8", "--set=backend=tensorflow"], "does not run TensorFlow"),
        (["--accelerator_type=tpu7x-8"], "does not support in the Cloud TPU API"),
        (["--runtime_version=tpu-vm-tf-2.20.0-pjrt", "--set=backend=jax"], "is for TensorFlow"),
        (["--accelerator_type=v5e-8"], "v5litepod"),
        (["--accelerator_type=v5litepod-12"], "does not exist"),
        (["--accelerator_type=v5litepod-16", "--set=backend=tensorflow"], "no TensorFlow servers"),
        (["--runtime_version=v2-alpha-tpuv6e"], "for another generation"),
        (["--zone=us-central1"], "is not a zone"),
        (["--name=$(id)"], "is not a valid name"),
        (["--include=absent"], "--include: there is no"),
        (["--max_restarts=-1"], "must be 0 or more"),
        (["--", "--labels=a=b"], "--labels cannot go after --"),
    ],
)
def test_a_mistake_costs_nothing(cloud, capsys, flags, message):
    assert cloud.launch(*flags) == 2
    assert message in capsys.readouterr().err
    assert cloud.changes() == []


def test_a_dynamic_table_is_refused_before_it_costs_anything(cloud, capsys, make_dataset):
    features = {"id": {"type": "categorical", "dynamic": {"capacity": 64}}}
    columns = {"id": list("abcd") * 5, "y": [0, 1] * 10}
    shutil.copytree(
        make_dataset(columns, features=features, label={"column": "y"}), cloud.bucket / "ids"
    )
    assert (cloud.launch("--data=gs://bucket/ids"), cloud.changes()) == (2, [])
    assert "'id' has a dynamic table" in capsys.readouterr().err


def dry_run(cloud, capsysbinary, monkeypatch, *flags):
    """Prints the script where there is no gcloud, and then runs it where there is the stand-in."""
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        patch.setattr(script, "POLL_SECONDS", 0.01)
        assert cloud.launch("--dry_run", *flags) == 0
    assert cloud["calls"] == []
    path = cloud.folder / "launch.sh"
    path.write_bytes(capsysbinary.readouterr().out)
    return subprocess.run(["bash", path], capture_output=True, text=True, timeout=120)


def test_a_dry_run_prints_the_commands_of_a_real_one(cloud, capsysbinary, monkeypatch):
    def commands():
        label = ("fedbeam-launch=", "--format=")
        calls = [[w for w in call if not w.startswith(label)] for call in cloud.calls("gcloud")]
        return [call for call in calls if "describe" not in call]

    life, flags = {"states": ["PROVISIONING", "ACTIVE"]}, ["--spot", "--", "--network=mine"]
    cloud.plan(life)
    done = dry_run(cloud, capsysbinary, monkeypatch, *flags)
    assert (done.returncode, done.stdout, cloud["resource"]) == (0, "done\n", None)
    printed = commands()
    cloud.plan(life)
    assert cloud.launch(*flags) == 0
    assert printed == commands()


@pytest.mark.parametrize("life", [PREEMPTED, {"states": ["FAILED"]}], ids=["preempted", "failed"])
def test_the_script_deletes_after_a_failure(cloud, capsysbinary, monkeypatch, life):
    cloud.plan(life)
    assert dry_run(cloud, capsysbinary, monkeypatch).returncode == 1
    assert (cloud.changes(), cloud["resource"]) == (["create", "delete"], None)


def test_the_script_spares_what_it_has_not_created(cloud, capsysbinary, monkeypatch):
    cloud.plan({}, resource=resource(**{"fedbeam-launch": "another"}))
    assert "ALREADY_EXISTS" in dry_run(cloud, capsysbinary, monkeypatch).stderr
    assert cloud.changes() == ["create"]


@BOTH_WAYS
def test_names_stay_text_through_both_shells(cloud, capsysbinary, monkeypatch, tmp_path, is_dry):
    (home := tmp_path / ODD).mkdir()
    (home / ODD).write_text("content")
    monkeypatch.chdir(home)
    (cloud.bucket / "data").rename(cloud.bucket / ODD)
    cloud.plan({"trainer": f"print(open({ODD!r}).read(), os.getcwd() == {str(home)!r})"})
    paths = [f"--data=gs://bucket/{ODD}", f"--output=gs://bucket/run {ODD}"]
    flags = [*paths, f"--include={ODD}", f"--requirement={ODD}", "--", f"--description={ODD}"]
    if is_dry:
        assert dry_run(cloud, capsysbinary, monkeypatch, *flags).stdout == "content True\n"
    else:
        assert (cloud.launch(*flags), capsysbinary.readouterr().out) == (0, b"content True\n")
    assert cloud.calls("python")[0][-2:] == paths
    assert cloud.calls("uv")[-1][-1] == ODD
    assert any(f"--description={ODD}" in call for call in cloud.calls("gcloud"))
    assert not list(tmp_path.rglob("made"))


MODEL = """
import keras
from {sizes} import UNITS

def build(spec):
    hidden = keras.layers.Dense(UNITS, "relu")(spec.vector())
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(hidden))
"""


@pytest.mark.parametrize("trainer", ["central", "federated"])
@pytest.mark.exhaustive(but=["federated"])
@pytest.mark.exhaustive(on="jax")
@pytest.mark.backends
def test_the_wheel_trains_the_users_own_model_on_the_host(cloud, tmp_path, table, trainer):
    (own := tmp_path / "own code").mkdir()
    (own / "model.py").write_text(MODEL.format(sizes=f"{trainer}_sizes"))
    (own / f"{trainer}_sizes.py").write_text("UNITS = 3")
    (own / "notes.txt").touch()
    config = yaml.safe_load(cloud.config.read_text()) | {"model": {"name": f"{own}/model.py:build"}}
    cloud.config.write_text(yaml.safe_dump(config))
    train = {"central": training.run.train, "federated": federated.run.train}[trainer]
    here = train(config, table, tmp_path / "run")

    # The host is this machine, so the files are taken away before it could find them.
    cloud.plan({"trainer": "real", "remove": [str(own)]})
    assert cloud.launch(f"--trainer={trainer}", f"--set=backend={keras.backend.backend()}") == 0
    there = json.loads((cloud.bucket / "run/result.json").read_text())
    assert there["weights_sha256"] == here["weights_sha256"]
    assert {path.name for path in own.glob("*.*")} == {"model.py", f"{trainer}_sizes.py"}


@pytest.mark.exhaustive
def test_a_warm_started_run_resumes_on_the_next_tpu(cloud, tmp_path, table, capsys):
    config = yaml.safe_load(cloud.config.read_text())
    training.run.train(config, table, tmp_path / "first")
    config["central"]["warm_start"] = str(tmp_path / "first")
    config["data"] = read_manifest(table).config
    cloud.config.write_text(yaml.safe_dump(config))
    here = training.run.train(config, table, tmp_path / "run")

    first = {"trainer": "real", "cut": ["--set=central.steps=3"], "remove": [f"{tmp_path}/first"]}
    cloud.plan(first, {"trainer": "real"})
    assert cloud.launch("--spot", f"--set=backend={keras.backend.backend()}") == 0
    assert "step 3" in capsys.readouterr().err.partition("Restart 1 of 5")[2]
    there = json.loads((cloud.bucket / "run/result.json").read_text())
    assert there["weights_sha256"] == here["weights_sha256"]
