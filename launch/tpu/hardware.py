"""Describes the TPU to ask for, and checks that TensorFlow can run on it."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from launch.cloud.wheel import TPU_TENSORFLOW
from pipeline.errors import InputError, suggest

log = logging.getLogger("fedbeam")


class _Generation(NamedTuple):
    """Describes a generation of TPU.

    `per_core` is how much of a type's number makes one device: v4 and v5p fuse two cores.
    """

    per_core: int
    sizes: Sequence[int]
    base_image: str


_BY_HOSTS = range(8, 1 << 15, 8)
_BY_CHIPS = (1, 4, 8, 16, 32, 64, 128, 256)
_GENERATIONS = {
    "v2": _Generation(1, _BY_HOSTS, "tpu-ubuntu2204-base"),
    "v3": _Generation(1, _BY_HOSTS, "tpu-ubuntu2204-base"),
    "v4": _Generation(2, _BY_HOSTS, "tpu-ubuntu2204-base"),
    "v5p": _Generation(2, _BY_HOSTS, "v2-alpha-tpuv5"),
    "v5litepod": _Generation(1, _BY_CHIPS, "v2-alpha-tpuv5-lite"),
    "v6e": _Generation(1, _BY_CHIPS, "v2-alpha-tpuv6e"),
}
_LARGEST_HOST = 8
#: With any of these, the launcher would lose sight of what it has created.
_OWN_FLAGS = (
    *("--project", "--zone", "--labels", "--node-id", "--node-count", "--node-prefix"),
    *("--accelerator-type", "--runtime-version", "--spot", "--async", "--flags-file"),
    *("--account", "--configuration", "--impersonate-service-account"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tpu:
    """Describes a TPU to create.

    Attributes:
        name: The name of the queued resource and its node. By default it derives from the output.
        create_flags: More flags for `gcloud compute tpus queued-resources create`.
    """

    project: str
    zone: str
    accelerator_type: str
    runtime_version: str
    spot: bool = False
    name: str | None = None
    create_flags: Sequence[str] = ()

    @property
    def cores(self) -> int:
        """Returns the devices that TensorFlow sees, each of which is a replica."""
        generation, size = self._type()
        return size // generation.per_core

    @property
    def is_pod(self) -> bool:
        return self._type()[1] > _LARGEST_HOST

    def check(self) -> None:
        self._check_runtime()
        for flag in (each.partition("=")[0] for each in self.create_flags):
            if flag in _OWN_FLAGS:
                raise InputError(
                    f"{flag} cannot go after --, as the launcher must know what it has created "
                    "and where. Remove it."
                )

    def _type(self) -> tuple[_Generation, int]:
        given = self.accelerator_type
        name, _, size = given.rpartition("-")
        if given.lower().startswith(("tpu7", "v7")):
            cause = "does not run TensorFlow. Choose v6e or an earlier TPU."
        elif not (name and size.isascii() and size.isdecimal()):
            cause = "is not a TPU type. Give a generation and a size, as in v5litepod-8."
        elif name not in _GENERATIONS:
            nearest = suggest({"v5e": "v5litepod"}.get(name, name), _GENERATIONS)
            cause = f"is of no generation that is known to run TensorFlow. {nearest}"
        elif int(size) not in (sizes := _GENERATIONS[name].sizes):
            allowed = "a multiple of 8" if sizes is _BY_HOSTS else f"one of {sizes}"
            cause = f"does not exist. The size of a {name} is {allowed}."
        else:
            return _GENERATIONS[name], int(size)
        raise InputError(f"--accelerator_type: {given!r} {cause}")

    def _check_runtime(self) -> None:
        """Checks that the image fits.

        One host gets all its software from us. A pod's hosts serve with the image's.
        """
        given, own = self.runtime_version, self._type()[0].base_image
        image = re.fullmatch(r"tpu-vm-tf-(\d+\.\d+)\.\d+((?:-\w+)*)", given)
        marks = image[2].split("-") if image else []
        remedy = "Give tpu-vm-tf-X.Y.Z-" + ("pod-pjrt" if self.is_pod else f"pjrt, or {own}")
        if self.is_pod and "pod" not in marks:
            cause = f"starts no TensorFlow servers, which a pod like {self.accelerator_type} needs"
        elif "pod" in marks and not self.is_pod:
            cause = f"is for a pod, and {self.accelerator_type} has one host"
        elif image and "pjrt" not in marks:
            cause = "lacks PJRT, through which the trainer reaches a TPU"
        elif given != own and given in (each.base_image for each in _GENERATIONS.values()):
            cause = f"is for another generation than {self.accelerator_type}"
        else:
            if not image and given != own:
                log.warning("--runtime_version: %r is not a known image, and may not fit.", given)
            elif image and self.is_pod and not TPU_TENSORFLOW.startswith(f"{image[1]}."):
                log.warning(
                    "--runtime_version: the pod's servers run TensorFlow %s, and the trainer runs "
                    "%s. They may refuse its graphs, so choose the newest image there is.",
                    *(image[1], TPU_TENSORFLOW),
                )
            return
        raise InputError(f"--runtime_version: {given!r} {cause}. {remedy}.")
