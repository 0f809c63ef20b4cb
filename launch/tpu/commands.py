"""Builds every gcloud command that the launcher runs, or prints."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Self

from launch.cloud import names, shell
from launch.tpu.hardware import Tpu, has_servers
from pipeline.errors import InputError

#: The label whose value tells which launch has created a resource.
OWNER = "fedbeam-launch"
#: The folder that is sent to each host's home.
FOLDER = "fedbeam-job"
#: The status with which `host.sh` says that another try would fail too.
HOPELESS = 3
# Or a connection to a host that was taken away would stay open for ever.
_SSH_OPTIONS = ("-oServerAliveInterval=15", "-oConnectTimeout=20")


@dataclasses.dataclass(frozen=True)
class Commands:
    """Builds the gcloud commands for one queued resource, whose only node has its name.

    `trainers` names the hosts that run a trainer, in the words of gcloud's `--worker`.
    """

    name: str
    project: str
    zone: str
    internal_ip: bool = False
    trainers: str = "all"

    def __post_init__(self) -> None:
        names.check_name("--name", self.name)
        if not self.project:  # gcloud would take its default.
            raise InputError("--project is empty. Give a project's id.")
        if not re.fullmatch(r"[a-z]+-[a-z]+\d+-[a-z0-9]+", self.zone):
            raise InputError(f"--zone: {self.zone!r} is not a zone. Give one like us-central1-a.")

    def for_image(self, image: str) -> Self:
        return dataclasses.replace(self, trainers="0" if has_servers(image) else "all")

    def create(self, tpu: Tpu, label: str) -> list[str]:
        return [
            *self._about("queued-resources", "create", self.name),
            f"--node-id={self.name}",
            f"--accelerator-type={tpu.accelerator_type}",
            f"--runtime-version={tpu.image}",
            *["--spot"] * tpu.spot,
            *tpu.create_flags,
            *("--labels", label),
        ]

    def describe(self, format: str = "json") -> list[str]:
        return [*self._about("queued-resources", "describe", self.name), f"--format={format}"]

    def delete(self) -> list[str]:
        return [*self._about("queued-resources", "delete", self.name), "--force"]

    def upload(self) -> list[str]:
        """Returns the command that copies the job's folder to the hosts.

        It must run in the working folder, as gcloud would take a colon in a longer path for a
        host's.
        """
        copy = self._about("tpu-vm", "scp", f"./{FOLDER}", f"{self.name}:")
        return [*copy, "--recurse", *self._connection("scp", "all")]

    def install(self) -> list[str]:
        return self._remote("all", ["install"])

    def start(self, *, overwrite: bool) -> list[str]:
        return self._remote(self.trainers, ["start", *["--overwrite"] * overwrite])

    def hosts(self) -> list[str]:
        return self._remote(self.trainers, ["name"])

    def log(self, seen: Mapping[str, int], *, seconds: int) -> list[str]:
        """Returns the command that prints each host's lines after those `seen`, for `seconds`."""
        counts = [f"{host}={count}" for host, count in seen.items() if count]
        return self._remote(self.trainers, ["follow", str(seconds), *counts])

    def read(self, url: str) -> list[str]:
        return ["gcloud", "storage", "cat", url, f"--project={self.project}"]

    def generation(self, url: str) -> list[str]:
        describe = ["gcloud", "storage", "objects", "describe", url]
        return [*describe, f"--project={self.project}", "--format=value(generation)"]

    def _remote(self, worker: str, arguments: Sequence[str]) -> list[str]:
        """Returns a call of `host.sh`. It holds none of the user's text, which is in files."""
        command = shell.line(["bash", f"{FOLDER}/host.sh", *arguments])
        ssh = self._about("tpu-vm", "ssh", self.name)
        return [*ssh, *self._connection("ssh", worker), f"--command={command}"]

    def _connection(self, program: str, worker: str) -> list[str]:
        options = [f"--{program}-flag={option}" for option in _SSH_OPTIONS]
        return [f"--worker={worker}", *["--internal-ip"] * self.internal_ip, *options]

    def _about(self, *words: str) -> list[str]:
        place = [f"--project={self.project}", f"--zone={self.zone}"]
        return ["gcloud", "compute", "tpus", *words, *place, "--quiet"]
