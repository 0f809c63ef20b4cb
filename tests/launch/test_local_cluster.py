"""The launcher, with small scripts for its processes. The trainers' tests start real clusters."""

import json
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from launch import confinement, local
from pipeline.errors import InputError
from tests.listeners import listening

PRELUDE = """
import json, os, signal, subprocess, sys, time
config = json.loads(os.environ["TF_CONFIG"])
me = "{type} {index}".format(**config["task"])
"""


@pytest.fixture(autouse=True)
def _no_grace(monkeypatch):
    monkeypatch.setattr(local, "_GRACE_SECONDS", 0)


def script(body):
    return [sys.executable, "-S", "-c", PRELUDE + body]


def test_each_process_has_its_task_and_its_label(capsys):
    body = r"print(json.dumps(config)); sys.stderr.buffer.write(me.encode() + b' \xff')"
    assert local.run_cluster(script(body), workers=2) == 0
    out, errors = capsys.readouterr()
    first, lines = json.loads(out), sorted(errors.splitlines())
    assert lines[:2] == [r"[worker 0] worker 0 \xff", r"[worker 1] worker 1 \xff"]
    second = json.loads(lines[2].removeprefix("[worker 1] "))
    assert second == first | {"task": {"type": "worker", "index": 1}}
    assert len(set(first["cluster"]["worker"])) == 2


@pytest.mark.parametrize("family", ["AF_INET", "AF_INET6"])
def test_a_whole_command_and_its_children_get_loopback_on_the_clusters_ports(family):
    if family == "AF_INET6" and not socket.has_dualstack_ipv6():
        pytest.skip("needs IPv6")
    server = f"""
import socket, sys, time
server, client = socket.socket(socket.{family}), socket.socket()
server.bind(("", int(sys.argv[1]))); server.listen()
client.bind(("", 0)); client.connect(("127.0.0.1", int(sys.argv[2])))  # As to an object store.
other = socket.socket(); other.bind(("", 0))
client.sendall(other.getsockname()[0].encode()); time.sleep(600)
"""
    with socket.create_server(("127.0.0.1", 0)) as store:
        store.settimeout(60)
        body = f"""
port = config["cluster"]["worker"][0].partition(":")[2]
subprocess.run([sys.executable, "-I", "-c", {server!r}, port, "{store.getsockname()[1]}"])
"""
        command = [sys.executable, "-m", "launch.local", "--workers=1", "--", *script(body)]
        with subprocess.Popen(command) as launcher:
            try:
                with store.accept()[0] as connection:
                    assert connection.recv(16) == b"0.0.0.0"
                assert listening(launcher.pid) == {"127.0.0.1"}
            finally:
                launcher.kill()


def _deny(*_):
    raise PermissionError("not allowed")


@pytest.mark.parametrize(
    ("name", "value"), [("_MACHINES", {}), ("_FLAG_NEW_LISTENER", 1 << 30), ("_narrow", _deny)]
)
def test_a_whole_command_that_cannot_be_confined_is_not_run(name, value, tmp_path, monkeypatch):
    monkeypatch.setattr(confinement, name, value)
    with pytest.raises(InputError, match=r"would listen on every interface .* the trainer's flags"):
        local.run_cluster(["touch", str(tmp_path / "ran")], workers=1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("ps", "failing", "how", "status"),
    [
        (0, ["worker 1"], "sys.exit(2)", 2),
        (0, ["worker 1"], "os.kill(os.getpid(), 9)", 1),
        (1, ["worker 1"], "sys.exit(3)", 3),
        (1, ["ps 0"], "os.kill(os.getpid(), 9)", 1),
        (1, ["worker 0", "worker 1"], "os.kill(os.getpid(), 9)", 1),
        (1, ["chief 0"], "sys.exit(0)", 0),
    ],
)
def test_one_that_fails_or_the_chief_that_is_done_ends_all(ps, failing, how, status):
    before = psutil.Process().children()
    body = f"{how} if me in {failing} else time.sleep(600)"
    assert local.run_cluster(script(body), workers=2, ps=ps) == status
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 7)])
def test_no_process_outlives_the_launcher(number, status):
    body = (
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\n"
        "subprocess.Popen(['sleep', '600']); print('ready', file=sys.stderr); time.sleep(600)"
    )
    command = [sys.executable, "-m", "launch.local", "--workers=1", "--", *script(body)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        next(line for line in launcher.stderr if "ready" in line)
        family = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(number)
        assert launcher.wait(60) == status and len(family) == 3
    for _ in range(600):
        family = [each for each in psutil.wait_procs(family, 0.1)[1] if not _is_dead(each)]
        if not family:
            break
    assert not family


def _is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE  # In a container, nobody may reap it.
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("sections", "trainer", "module", "key"),
    [
        ("central: {}\nfederated: {}", None, "training.run", "central"),
        ("federated: {}", None, "federated.run", "federated"),
        ("central: {}\nfederated: {}", "federated", "federated.run", "federated"),
    ],
)
def test_the_trainer_follows_from_the_config(tmp_path, sections, trainer, module, key):
    (tmp_path / "c.yaml").write_text(sections)
    flags = [f"--config={tmp_path}/c.yaml", "--data=d", "--output=o"]
    found = local._trainer_command(flags, trainer, "multi_worker")
    assert found[2:] == [module, *flags, f"--set={key}.strategy=multi_worker"]


@pytest.mark.parametrize(
    ("section", "options", "message"),
    [
        ("central: {}", {"workers": 0}, "--workers: must be 1 or more"),
        ("federated: {}", {"workers": 1, "ps": 1}, "only the central trainer"),
        ("central: {replicas: 2}", {"workers": 2}, "central.replicas"),
    ],
)
def test_a_mistake_is_reported_before_anything_starts(tmp_path, section, options, message):
    (tmp_path / "c.yaml").write_text(section)
    with pytest.raises(InputError, match=message):
        local.run_cluster([f"--config={tmp_path}/c.yaml", "--data=d", "--output=o"], **options)


def test_a_command_that_does_not_exist(tmp_path):
    with pytest.raises(InputError, match=r"Cannot run .* give the trainer's flags"):
        local.run_cluster([str(tmp_path / "absent")], workers=1)
