"""Plays gcloud, and the programs on a TPU's hosts: `python stand_in.py CLOUD PROGRAM ARGS`.

CLOUD is a folder. It holds the buckets, a home for each host, and `cloud.json` with:

    lives      what happens to each resource that is created, in order
    resource   the one that exists, as `describe` gives it
    calls      every program's arguments so far

A life may have:

    states     those that `describe` gives, one a call; the last one stays
    refusal    what `create` fails with, and `made` if the resource then exists all the same
    trainer    Python that plays the trainer of `worker`; `real` runs it from the wheel, on this CPU
    cut        flags with which a real trainer stops early, and is then preempted
    drops      how many connections to the log break after a line and a half
    tears      how many connections to the log splice the second line of one host into another's
    deaf       a worker that no connection to the log reaches
    silences   how often `describe` fails once a trainer has run
    busy       how often `delete` is refused
    broken     what the installation fails with
    remove     folders of the test that go once it is created
"""

import contextlib
import fcntl
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TRAINER = "print('step 1', file=sys.stderr); print('done')"


class Failure(Exception):
    pass


@contextlib.contextmanager
def state_of(folder):
    with open(folder / "cloud.json", "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        state = json.load(file)
        try:
            yield state
        finally:
            file.seek(0)
            file.truncate()
            json.dump(state, file)


def write_program(path, folder, program):
    path.parent.mkdir(parents=True, exist_ok=True)
    words = [sys.executable, "-IS", __file__, str(folder), program]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    path.chmod(0o755)


class Program:
    def __init__(self, folder, arguments):
        self.folder, self.arguments = folder, arguments
        self.words = [word for word in arguments if not word.startswith("--")]
        self.flags = dict(w[2:].partition("=")[::2] for w in arguments if w.startswith("--"))

    def life(self, state):
        return state["lives"][state["created"] - 1]

    def local(self, text):
        return text.replace("gs://", f"{self.folder}/buckets/")


class Gcloud(Program):
    def run(self):
        if self.words[0] == "storage":
            return self.storage(Path(self.local(self.words[-1])))
        with state_of(self.folder) as state:
            verb = self.words[3]
            if verb != "create" and not state["resource"]:
                raise Failure(f"NOT_FOUND: Resource '{self.words[4]}' was not found")
            if self.words[2] == "queued-resources":
                return getattr(self, verb)(state)
            if state["resource"]["state"]["state"] != "ACTIVE":
                raise Failure("This TPU has terminal state PREEMPTED, so it cannot be used")
            hosts = sorted((self.folder / "hosts" / str(state["created"])).iterdir())
            life = self.life(state) if "follow" in self.flags.get("command", "") else {}
            if fault := next((key for key in ("drops", "tears") if life.get(key)), None):
                life[fault] -= 1
        hosts = hosts if self.flags["worker"] == "all" else [hosts[int(self.flags["worker"])]]
        if verb == "scp":
            for home in hosts:
                shutil.copytree(self.words[4], home / self.words[4], dirs_exist_ok=True)
            return 0
        if fault == "tears":
            return self.tear(*hosts[:2])

        def ssh(home):
            return 255 if home.name == str(life.get("deaf")) else self.ssh(home, fault == "drops")

        with ThreadPoolExecutor(len(hosts)) as pool:  # As gcloud does, it waits for every host.
            return next(filter(None, list(pool.map(ssh, hosts))), 0)

    def storage(self, path):
        if not path.exists():
            raise Failure(f"The following URLs matched no objects or files: {self.words[-1]}")
        print(path.read_text() if self.words[1] == "cat" else path.stat().st_mtime_ns)

    def create(self, state):
        if state["resource"]:
            raise Failure("ALREADY_EXISTS: Resource already exists")
        state["created"] += 1
        life, kind = self.life(state), self.flags["accelerator-type"]
        if "refusal" not in life or life.get("made"):
            labels = dict([self.arguments[self.arguments.index("--labels") + 1].split("=")])
            node = {"acceleratorType": kind, "labels": labels}
            node["runtimeVersion"] = self.flags["runtime-version"]
            state["resource"] = {
                "state": {"state": "ACCEPTED"},
                "tpu": {"nodeSpec": [{"node": node}]},
            }
            for host in range(max(1, int(kind.rpartition("-")[2]) // 8)):
                (self.folder / "hosts" / str(state["created"]) / str(host)).mkdir(parents=True)
        for path in life.get("remove", ()):
            shutil.rmtree(path)
        if "refusal" in life:
            raise Failure(life["refusal"])

    def describe(self, state):
        found, has_run = state["resource"], any(call[0] == "python" for call in state["calls"])
        if has_run and self.life(state).get("silences"):
            self.life(state)["silences"] -= 1
            raise Failure("There was a problem connecting")
        if state["created"] and (coming := self.life(state).setdefault("states", ["ACTIVE"])):
            found["state"] = {"state": coming.pop(0)}
            if found["state"]["state"] == "FAILED":
                found["state"]["failedData"] = {"error": {"message": "no capacity in the zone"}}
        if self.flags["format"] == "json":
            found = json.dumps(found)
        else:
            for key in self.flags["format"][len("value(") : -1].replace("[", ".").split("."):
                found = found[0] if key == "0]" else found.get(key, "")
        print(found)

    def delete(self, state):
        if state["created"] and self.life(state).get("busy"):
            self.life(state)["busy"] -= 1
            raise Failure("FAILED_PRECONDITION: it cannot be deleted while it is PROVISIONING")
        if state["resource"]["state"]["state"] == "ACTIVE" and "force" not in self.flags:
            raise Failure("FAILED_PRECONDITION: it has a node")
        state["resource"] = None
        switch_off(state)

    def remote(self, home, **options):
        env = {"PATH": f"{self.folder}/host-bin:{os.defpath}", "HOME": str(home)}
        env["HOSTNAME"] = f"t1v-n-0123abcd-w-{home.name}"
        return subprocess.Popen(["bash", "-c", self.flags["command"]], cwd=home, env=env, **options)

    def ssh(self, home, is_dropped):
        if not is_dropped:
            return self.remote(home).wait()
        with self.remote(home, stdout=subprocess.PIPE) as remote:
            os.write(1, remote.stdout.readline() + remote.stdout.readline()[:-4])
            remote.kill()
        return 255

    def tear(self, *homes):
        ours, theirs = (
            self.remote(home, stdout=subprocess.PIPE).communicate()[0].splitlines(keepends=True)
            for home in homes
        )
        spliced = [ours[1][:-6], theirs[1][:-3], ours[1][-6:], theirs[1][-3:]]
        os.write(1, b"".join([ours[0], theirs[0], *spliced, *ours[2:], *theirs[2:]]))


def switch_off(state):
    """Ends the trainers that the hosts have started."""
    while state["trainers"]:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(state["trainers"].pop(), signal.SIGKILL)


class Python3(Program):
    def run(self):
        assert self.arguments == ["-m", "pip", "install", "--quiet", "--target", "tools", "uv"]
        write_program(Path("tools/bin/uv"), self.folder, "uv")


class Uv(Program):
    def run(self):
        if self.words[0] == "venv":
            return write_program(Path("venv/bin/python"), self.folder, "python")
        with state_of(self.folder) as state:
            if cause := self.life(state).get("broken"):
                raise Failure(cause)
        (wheel,) = (word.partition("[")[0] for word in self.words if ".whl" in word)
        with zipfile.ZipFile(wheel) as archive:
            real = self.life(state).get("trainer") == "real"
            archive.extractall("venv/site", None if real else ["fedbeam_guard.py"])


class Sudo(Program):
    def run(self):
        assert Path(self.arguments[-1]).is_relative_to(self.folder.parent), self.arguments
        return subprocess.call(self.arguments[1:])


class Python(Program):
    def run(self):
        with state_of(self.folder) as state:
            state["trainers"].append(os.getpgrp())
            trainer = self.life(state).get("trainer", TRAINER)
        try:
            if trainer == "real":
                cut = self.life(state).get("cut", [])
                status = self.train(state["python"], cut)
                return self.end() if cut else status
            worker = int(Path.home().name)
            exec(trainer, {"sys": sys, "os": os, "time": time, "host": self, "worker": worker})
        finally:
            with state_of(self.folder) as state:
                state["trainers"].remove(os.getpgrp())

    def train(self, python, flags):
        section = {"training.run": "central", "federated.run": "federated"}[self.words[2]]
        arguments = [*map(self.local, self.arguments), f"--set={section}.strategy=one_device"]
        site = Path(self.flags["config"]).with_name("venv") / "site"
        env = {"PYTHONPATH": str(site), "PATH": os.defpath, "GOOGLE_SERVICE_ACCOUNT": os.devnull}
        return subprocess.call([python, *arguments, *flags], env=env)

    def end(self, by="SERVICE"):
        """The TPU is taken away under the trainer."""
        with state_of(self.folder) as state:
            state["resource"]["state"] = {"state": "SUSPENDED", "stateInitiator": by}
        self.vanish()

    def vanish(self):
        """This host alone shuts down under its trainer."""
        with state_of(self.folder) as state:
            state["trainers"].remove(os.getpgrp())
        os.killpg(0, signal.SIGKILL)


def main(folder, name, *arguments):
    folder = Path(folder)
    with state_of(folder) as state:
        state["calls"].append([name, *arguments])
    try:
        return globals()[name.title()](folder, list(arguments)).run()
    except Failure as error:
        print(f"ERROR: ({name}) {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
