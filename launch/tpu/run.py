"""Runs a launch: creates a TPU, installs, trains, replaces it if preempted, and deletes it."""

import logging
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence

from federated.config import FederatedConfig
from federated.run import check_cohort
from launch.tpu import gcloud
from launch.tpu.commands import HOPELESS
from launch.tpu.gcloud import CloudError
from launch.tpu.hardware import Tpu
from launch.tpu.job import TpuJob
from launch.tpu.log import Log
from launch.tpu.resource import Resource, TpuLost, status_of
from launch.tpu.signals import Signals
from pipeline.config import ConfigLike
from pipeline.errors import InputError
from pipeline.prepared.manifest import MANIFEST, Manifest

log = logging.getLogger("fedbeam")

MAX_RESTARTS = 5
#: How often in a row a host that counts as active may fail to answer.
CONNECTIONS = 10
#: A preemption can fail the trainer before the resource's state shows it.
_LOOKS_AFTER_FAILURE = 4


def train_on_tpu(
    config: ConfigLike,
    data: str,
    output: str,
    tpu: Tpu,
    *,
    trainer: str = "central",
    include: Sequence[str] = (),
    requirements: Sequence[str] = (),
    max_restarts: int = MAX_RESTARTS,
    overwrite: bool = False,
    verbose: bool = False,
) -> int:
    """Creates `tpu`, trains on it and deletes it. Returns the trainer's exit status.

    With a trainer on each host of a pod, that is the status of the first to fail.

    Args:
        data: A prepared dataset in Cloud Storage.
        output: The run's folder there.
        include: Files and folders to send, beside those that the config names.
        requirements: Packages to install, beside fedbeam's own.
        max_restarts: How many preempted TPUs to replace.

    Raises:
        InputError: An argument or the config is wrong. Nothing has been created.
        OSError: The cloud has refused or failed.
    """
    if max_restarts < 0:
        raise InputError(f"--max_restarts: must be 0 or more, got {max_restarts}.")
    job = TpuJob.plan(
        *(config, data, output, tpu),
        trainer=trainer,
        include=include,
        requirements=requirements,
        overwrite=overwrite,
        verbose=verbose,
    )
    gcloud.require()
    _check_name_is_free(job)
    _check_dataset(job)
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as folder:
        _stage(job, folder)
        return _Launch(job, folder).run(max_restarts)


def _check_name_is_free(job: TpuJob) -> None:
    if status := status_of(job.commands):
        remedy = "Choose another --name"
        if status.owner:
            remedy = "An earlier launch made it: see it with `logs`, or remove it with `delete`"
        raise InputError(
            f"{job.commands.name} exists already in {job.tpu.zone}, and is {status.state}. "
            f"{remedy}."
        )


def _check_dataset(job: TpuJob) -> None:
    from pipeline.prepared.dataset import check_prepared_from

    path = f"{job.data}/{MANIFEST}"
    if (content := gcloud.ask(job.commands.read(path), patient=False)) is None:
        raise InputError(
            f"--data: {job.data} holds no prepared dataset: it has no {MANIFEST}. Prepare one "
            "there, or copy one with `gcloud storage cp --recursive`."
        )
    manifest = Manifest.from_json(content, path)
    check_prepared_from(job.config, manifest, job.data)
    for name in (name for name, info in manifest.features.items() if info.dynamic):
        raise InputError(
            f"--data: the feature '{name}' has a dynamic table, which a TPU cannot train on "
            "either back end. Use hash_buckets in its place, and prepare again."
        )
    if job.trainer == "federated":
        settings = job.config.section("federated", FederatedConfig)
        check_cohort(settings, manifest.splits["train"].clients, job.data)


def _stage(job: TpuJob, folder: str) -> None:
    """Gathers the files once, so that every TPU gets the same code whatever is edited later."""
    script = os.fsencode(job.staging())
    done = subprocess.run(["bash", "-e"], input=script, cwd=folder, stderr=subprocess.PIPE)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise InputError(f"Cannot gather the files for the TPU: {cause}")


class _Launch:
    def __init__(self, job: TpuJob, folder: str) -> None:
        self._job, self._commands, self._folder = job, job.commands, folder
        self._resource = Resource(job.commands)
        self._signals = Signals()
        self._replaced = self._generation(patient=False) if job.overwrite else None

    def run(self, max_restarts: int) -> int:
        with self._signals:
            try:
                try:
                    return self._until_done(max_restarts)
                finally:
                    self._signals.held = True  # Apart, so that no signal can come in between.
            finally:
                self._resource.delete()

    def _until_done(self, max_restarts: int) -> int:
        name, restarts = self._commands.name, 0
        while True:
            try:
                return self._attempt()
            except TpuLost as how:
                if restarts == max_restarts:
                    raise CloudError(
                        f"{name} {how}, and --max_restarts={max_restarts} allows no more. Run the "
                        f"same command again{', less --overwrite,' * self._job.overwrite} to go on."
                    ) from None
                restarts += 1
                log.warning("tpu: %s %s. Restart %d of %d.", name, how, restarts, max_restarts)
            with self._signals.put_off():
                self._resource.delete()

    def _attempt(self) -> int:
        commands = self._commands
        # A request that is cut short could arrive after we had looked for what to delete.
        with self._signals.put_off():
            self._resource.create(self._job.tpu)
        self._resource.wait()
        log.info("tpu: installing on every host.")
        self._retry(lambda: gcloud.call(commands.upload(), folder=self._folder))
        self._retry(lambda: gcloud.call(commands.install()))
        # Once a trainer has begun the new run, its successor must resume that.
        overwrite = self._job.overwrite and self._generation(patient=True) in (self._replaced, None)
        log.info("tpu: starting the %s trainer.", self._job.trainer)
        self._retry(lambda: gcloud.call(commands.start(overwrite=overwrite)))
        output = Log(commands)
        while not output.is_over:
            self._retry(output.follow, progress=lambda: output.lines)
        if output.status not in (0, 2):
            self._resource.check()
            for _ in range(_LOOKS_AFTER_FAILURE * self._job.tpu.spot):
                gcloud.pause()
                self._resource.check()
        if output.is_lost:
            raise TpuLost("has shut down under the trainer")
        return output.status

    def _retry(self, step: Callable[[], object], progress: Callable[[], int] = int) -> None:
        """Repeats a step over ssh for as long as a connection may be all that is wrong."""
        failures = 0
        while True:
            before = progress()
            try:
                step()
                return
            except CloudError as error:
                self._resource.check()
                failures = 1 if progress() > before else failures + 1
                if error.status == HOPELESS or failures == CONNECTIONS:
                    raise
                if failures == 1:
                    log.warning("tpu: no connection to %s. Trying again.", self._commands.name)
            gcloud.pause()

    def _generation(self, *, patient: bool) -> bytes | None:
        """Returns the generation of the run's config, which a trainer writes on a fresh start."""
        command = self._commands.generation(f"{self._job.output}/config.yaml")
        return gcloud.ask(command, patient=patient)
