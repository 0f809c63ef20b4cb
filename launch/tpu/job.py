"""Plans and checks a launch, for both a real run and a dry one."""

import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from launch.cloud import names, shell, wheel
from launch.tpu.commands import FOLDER, Commands
from launch.tpu.hardware import Tpu
from launch.tpu.payload import Payload, gather
from pipeline import config_yaml
from pipeline.config import Config, ConfigLike, load_config
from pipeline.errors import InputError, suggest

TRAINERS = {"central": "training.run", "federated": "federated.run"}
_LIBTPU_INDEX = "https://storage.googleapis.com/libtpu-tf-releases/index.html"
#: With these, TensorFlow asks the cloud for the addresses of a pod's hosts.
_FOR_PODS = ("google-api-python-client", "oauth2client")
#: keras-hub, or a package of the user's, would otherwise install `tensorflow` over the TPU's.
_OVERRIDES = (
    "tensorflow; sys_platform == 'never'\n"
    f"tensorflow-text=={wheel.TPU_TENSORFLOW.rpartition('.')[0]}.*\n"
)
#: The newest for which there is a tensorflow-tpu.
_NEWEST_PYTHON = (3, 12)


@dataclasses.dataclass(frozen=True)
class TpuJob:
    """Describes a launch on a TPU that has been checked."""

    config: Config
    trainer: str
    data: str
    output: str
    tpu: Tpu
    commands: Commands
    payload: Payload
    requirements: Sequence[str]
    overwrite: bool
    verbose: bool

    @classmethod
    def plan(
        cls,
        config: ConfigLike,
        data: str,
        output: str,
        tpu: Tpu,
        *,
        trainer: str,
        include: Sequence[str],
        requirements: Sequence[str],
        overwrite: bool,
        verbose: bool,
    ) -> Self:
        """Plans a launch. Raises InputError for all that can be known without the cloud."""
        data, output = names.check_folder("--data", data), names.check_folder("--output", output)
        if output == data:
            raise InputError(f"--output: {output} is the dataset. Give the run its own folder.")
        if trainer not in TRAINERS:
            raise InputError(f"--trainer: there is no '{trainer}'. {suggest(trainer, TRAINERS)}")
        tpu.check()
        name = names.name_for(output) if tpu.name is None else tpu.name
        commands = Commands(name, tpu.project, tpu.zone, "--internal-ips" in tpu.create_flags)
        config = load_config(config)
        if trainer not in config:
            others = "".join(f", or give --trainer {each}" for each in TRAINERS if each in config)
            raise InputError(f"{config.origin}: there is no `{trainer}` section. Add one{others}.")
        config = load_config(config, [f"{trainer}.strategy=tpu"])
        payload = gather(config, trainer, tpu.cores, include)
        return cls(
            config, trainer, data, output, tpu, commands, payload, requirements, overwrite, verbose
        )

    def staging(self) -> str:
        """Returns the Bash that makes the folder for the hosts, in the working folder."""
        texts = {
            "config.yaml": config_yaml.dump(self.payload.config),
            "settings.sh": self._settings(),
            "overrides.txt": _OVERRIDES,
        }
        lines = [
            f"mkdir {FOLDER}",
            shell.wrapped(shell.python("launch.cloud.wheel", "tpu", FOLDER)),
            shell.line(["cp", str(Path(__file__).with_name("host.sh")), FOLDER]),
            *(f">{FOLDER}/{name} {shell.line(['printf', '%s', texts[name]])}" for name in texts),
        ]
        if paths := self.payload.paths:
            folders = sorted({os.getcwd(), *map(os.path.dirname, paths)})
            lines.append(shell.wrapped(["mkdir", "-p", *(f"{FOLDER}/files{f}" for f in folders)]))
            for path in paths:
                copy = f"{FOLDER}/files{os.path.dirname(path)}/"
                lines.append(shell.wrapped(["cp", "-RL", path, copy]))
        return "\n".join(lines)

    def _settings(self) -> str:
        """Returns the variables of `host.sh`."""
        extras = f"[{','.join(self.payload.extras)}]" if self.payload.extras else ""
        packages = [f"--find-links={_LIBTPU_INDEX}", f"./{wheel.file_name()}{extras}"]
        packages += [*_FOR_PODS * self.tpu.is_pod, *self.requirements]
        flags = [f"--data={self.data}", f"--output={self.output}", *["--verbose"] * self.verbose]
        words = {
            "python_version": "{}.{}".format(*min(sys.version_info[:2], _NEWEST_PYTHON)),
            "TPU_NAME": self.commands.name if self.tpu.is_pod else "local",
            "module": TRAINERS[self.trainer],
            # The user's code may open a file by a relative path.
            "folder": os.getcwd() if self.payload.paths else ".",
        }
        lines = [f"{name}={shell.line([word])}" for name, word in words.items()]
        lines += [f"packages=({shell.line(packages)})", f"flags=({shell.line(flags)})"]
        return "".join(f"{line}\n" for line in lines)
