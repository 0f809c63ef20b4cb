"""Describes the TPU to ask for, and checks that the back end can run on it."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from launch.cloud.wheel import TPU_TENSORFLOW
from pipeline.errors import InputError, suggest
from pipeline.schema import Backend

log = logging.getLogger("fedbeam")


class _Generation(NamedTuple):
    """Describes a generation of TPU.

    `per_core` is how much of a type's number makes one device: v4 and v5p fuse two cores.
    `base_image` is the one that Google's "TPU software versions" gives for JAX, if any.
    """

    per_core: int
    sizes: Sequence[int]
    base_image: str | None
    runs_tensorflow: bool = True


_BY_HOSTS = range(8, 1 << 15, 8)
_BY_CHIPS = (1, 4, 8, 16, 32, 64, 128, 256)
_GENERATIONS = {
    "v2": _Generation(1, _BY_HOSTS, "tpu-ubuntu2204-base"),
    "v3": _Generation(1, _BY_HOSTS, "tpu-ubuntu2204-base"),
    "v4": _Generation(2, _BY_HOSTS, "tpu-ubuntu2204-base"),
    "v5p": _Generation(2, _BY_HOSTS, "v2-alpha-tpuv5"),
    "v5litepod": _Generation(1, _BY_CHIPS, "v2-alpha-tpuv5-lite"),
    "v6e": _Generation(1, _BY_CHIPS, "v2-alpha-tpuv6e"),
    "tpu7x": _Generation(1, _BY_HOSTS, None, runs_tensorflow=False),
}
_LARGEST_HOST = 8
_TENSORFLOW_IMAGE = re.compile(r"tpu-vm-tf-(\d+\.\d+)\.\d+((?:-\w+)*)")
#: With any of these, the launcher would lose sight of what it has created.
_OWN_FLAGS = (
    *("--project", "--zone", "--labels", "--node-id", "--node-count", "--node-prefix"),
    *("--accelerator-type", "--runtime-version", "--spot", "--async", "--flags-file"),
    *("--account", "--configuration", "--impersonate-service-account"),
)


def has_servers(image: str) -> bool:
    """Tells whether an image starts a TensorFlow server on each host, for one trainer to drive."""
    return "pod" in _marks(image)


def _marks(image: str) -> list[str]:
    found = _TENSORFLOW_IMAGE.fullmatch(image)
    return found[2].split("-") if found else []


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tpu:
    """Describes a TPU to create.

    Attributes:
        runtime_version: The hosts' image. By default it is the generation's base image.
        name: The name of the queued resource and its node. By default it derives from the output.
        create_flags: More flags for `gcloud compute tpus queued-resources create`.
    """

    project: str
    zone: str
    accelerator_type: str
    runtime_version: str | None = None
    spot: bool = False
    name: str | None = None
    create_flags: Sequence[str] = ()

    @property
    def cores(self) -> int:
        """Returns the devices that the back end sees, each of which is a replica."""
        generation, size = self._type()
        return size // generation.per_core

    @property
    def is_pod(self) -> bool:
        return self._type()[1] > _LARGEST_HOST

    @property
    def image(self) -> str:
        if image := self.runtime_version or self._type()[0].base_image:
            return image
        raise InputError(
            f"--runtime_version: there is no default for {self.accelerator_type}, which Google "
            "does not support in the Cloud TPU API that this launcher uses. If your project has "
            "it there, give its image. Otherwise create it in Compute Engine or GKE, and start "
            "the trainer on every host with strategy: tpu."
        )

    @property
    def is_for_tensorflow(self) -> bool:
        return bool(_marks(self.runtime_version or ""))

    def check(self, backend: Backend, why: str) -> None:
        """Checks the TPU and its image. `why` says, as a clause, why the back end is `backend`."""
        if backend == "tensorflow" and not self._type()[0].runs_tensorflow:
            raise InputError(
                f"--accelerator_type: {self.accelerator_type!r} does not run TensorFlow, and "
                f"{why}. Choose v6e or an earlier TPU, or train on JAX."
            )
        self._check_image(backend, why)
        for flag in (each.partition("=")[0] for each in self.create_flags):
            if flag in _OWN_FLAGS:
                raise InputError(
                    f"{flag} cannot go after --, as the launcher must know what it has created "
                    "and where. Remove it."
                )

    def _type(self) -> tuple[_Generation, int]:
        given = self.accelerator_type
        name, _, size = given.rpartition("-")
        if not (name and size.isascii() and size.isdecimal()):
            cause = "is not a TPU type. Give a generation and a size, as in v5litepod-8."
        elif name not in _GENERATIONS:
            nearest = suggest({"v5e": "v5litepod", "v7x": "tpu7x"}.get(name, name), _GENERATIONS)
            cause = f"is of no known generation. {nearest}"
        elif int(size) not in (sizes := _GENERATIONS[name].sizes):
            allowed = "a multiple of 8" if sizes is _BY_HOSTS else f"one of {sizes}"
            cause = f"does not exist. The size of a {name} is {allowed}."
        else:
            return _GENERATIONS[name], int(size)
        raise InputError(f"--accelerator_type: {given!r} {cause}")

    def _check_image(self, backend: Backend, why: str) -> None:
        """Checks that the image fits.

        The hosts get all their software from us, but a pod serves TensorFlow with the image's.
        """
        given, own = self.image, self._type()[0].base_image
        release = _TENSORFLOW_IMAGE.fullmatch(given)
        needs_servers = backend == "tensorflow" and self.is_pod
        remedy = "Give tpu-vm-tf-X.Y.Z-pod-pjrt" if needs_servers else "Leave the flag out"
        if backend == "jax" and release:
            cause = f"is for TensorFlow, and {why}"
        elif needs_servers and not has_servers(given):
            cause = f"starts no TensorFlow servers, which a pod needs when {why}"
        elif has_servers(given) and not self.is_pod:
            cause = f"is for a pod, and {self.accelerator_type} has one host"
        elif release and "pjrt" not in _marks(given):
            cause = "lacks PJRT, through which the trainer reaches a TPU"
        elif given != own and given in (each.base_image for each in _GENERATIONS.values()):
            cause = f"is for another generation than {self.accelerator_type}"
        else:
            if not release and given != own:
                log.warning("--runtime_version: %r is not a known image, and may not fit.", given)
            elif release and self.is_pod and not TPU_TENSORFLOW.startswith(f"{release[1]}."):
                log.warning(
                    "--runtime_version: the pod's servers run TensorFlow %s, and the trainer runs "
                    "%s. They may refuse its graphs, so choose the newest image there is.",
                    *(release[1], TPU_TENSORFLOW),
                )
            return
        raise InputError(f"--runtime_version: {given!r} {cause}. {remedy}.")
