"""Plans and checks a launch, for both a real run and a dry one."""

import dataclasses
import logging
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
from pipeline.schema import Backend
from training.backends import jax_refusal, why_not_jax

log = logging.getLogger("fedbeam")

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
    backend: Backend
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
        name = names.name_for(output) if tpu.name is None else tpu.name
        commands = Commands(name, tpu.project, tpu.zone, "--internal-ips" in tpu.create_flags)
        config = load_config(config)
        if trainer not in config:
            others = "".join(f", or give --trainer {each}" for each in TRAINERS if each in config)
            raise InputError(f"{config.origin}: there is no `{trainer}` section. Add one{others}.")
        config = load_config(config, [f"{trainer}.strategy=tpu"])
        backend, why = _backend(config, trainer, tpu)
        tpu.check(backend, why)
        if backend != "jax" and config.backend == "auto":
            log.info("tpu: the back end is TensorFlow, as %s.", why)
        payload = gather(config, trainer, backend, tpu.cores, include)
        return cls(
            *(config, trainer, backend, data, output, tpu, commands.for_image(tpu.image)),
            *(payload, requirements, overwrite, verbose),
        )

    def staging(self) -> str:
        """Returns the Bash that makes the folder for the hosts, in the working folder."""
        texts = {
            "config.yaml": config_yaml.dump(self.payload.config),
            "settings.sh": self._settings(),
            "overrides.txt": _OVERRIDES if self.backend == "tensorflow" else "",
        }
        lines = [
            f"mkdir {FOLDER}",
            shell.wrapped(shell.python("launch.cloud.wheel", f"tpu-{self.backend}", FOLDER)),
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
        packages, python = [f"./{wheel.file_name()}{extras}"], sys.version_info[:2]
        if self.backend == "tensorflow":
            packages = [f"--find-links={_LIBTPU_INDEX}", *packages, *_FOR_PODS * self.tpu.is_pod]
            python = min(python, _NEWEST_PYTHON)
        packages += self.requirements
        flags = [f"--data={self.data}", f"--output={self.output}", *["--verbose"] * self.verbose]
        words = {
            "python_version": "{}.{}".format(*python),
            "backend": self.backend,
            "TPU_NAME": self.commands.name if self.tpu.is_pod else "local",
            "module": TRAINERS[self.trainer],
            # The user's code may open a file by a relative path.
            "folder": os.getcwd() if self.payload.paths else ".",
        }
        lines = [f"{name}={shell.line([word])}" for name, word in words.items()]
        lines += [f"packages=({shell.line(packages)})", f"flags=({shell.line(flags)})"]
        return "".join(f"{line}\n" for line in lines)


def _backend(config: Config, trainer: str, tpu: Tpu) -> tuple[Backend, str]:
    """Returns the hosts' back end, and as a clause why it is that."""
    idle = [f"{other}=null" for other in TRAINERS if other != trainer and other in config]
    obstacle = why_not_jax(load_config(config, idle))
    if config.backend == "jax" and obstacle:
        raise jax_refusal(obstacle)
    if config.backend != "auto":
        return config.backend, f"the config has backend: {config.backend}"
    if obstacle:
        return "tensorflow", obstacle
    if tpu.is_for_tensorflow:
        return "tensorflow", "--runtime_version is an image of TensorFlow's"
    return "jax", "JAX is the default"
