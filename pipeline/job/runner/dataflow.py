"""Refuses a Dataflow job that would fail only once its machines had been started and paid for."""

import contextlib
import importlib
import logging
import os
import re
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline import storage
from pipeline.errors import InputError
from pipeline.job.runner.base import Runner

if TYPE_CHECKING:
    import apache_beam as beam

log = logging.getLogger("fedbeam")

#: Left out, Beam would ask gcloud for a region and create a bucket.
_REQUIRED = ("project", "region", "temp_location")
_CARRY_FEDBEAM = ("extra_packages", "sdk_container_image", "setup_file", "requirements_file")
_START_NO_JOB = ("template_location", "dry_run")


def check_options(given: Mapping[str, Any]) -> None:
    """Checks the options for Dataflow. Unlike Beam's own validation, this contacts nothing."""
    if missing := [f"--{name}" for name in _REQUIRED if not given[name]]:
        raise InputError(f"--runner DataflowRunner also needs {', '.join(missing)}.")
    if re.fullmatch(r"[a-z]+-[a-z]+\d+-[a-z]", region := given["region"]):
        raise InputError(f"--region: {region} is a zone. Give {region[:-2]}.")
    for name in _START_NO_JOB:
        if given[name]:
            raise InputError(
                f"--{name} starts no job, and so would leave the output empty. Drop it."
            )
    # Beam would look for these only once the output had been cleared.
    files = [("extra_package", path) for path in given["extra_packages"] or ()]
    for name, path in files + [(name, given[name]) for name in ("setup_file", "requirements_file")]:
        if path and storage.is_local(path) and not os.path.isfile(path):
            raise InputError(f"--{name}: there is no file {path}. Check the path.")


class Dataflow(Runner):
    """Runs the job on Dataflow, and cancels it if the driver is stopped."""

    def check_flags(self) -> None:
        super().check_flags()
        check_options(given := self.options.get_all_options())
        if not any(given[name] for name in _CARRY_FEDBEAM):
            raise InputError(
                "Dataflow's workers need fedbeam. Run python -m launch.dataflow, which sends it, "
                "or give its wheel as --extra_package or an image as --sdk_container_image."
            )

    @contextlib.contextmanager
    def workers(self, sources: Sequence[str], output: str) -> Iterator[None]:
        for path in filter(storage.is_local, [output, *sources]):
            remedy = "Give a gs:// folder as --output"
            if path != output:
                remedy = "Copy it to Cloud Storage, and name its gs:// URL in the config"
            raise InputError(f"Dataflow's workers cannot reach {path} on this machine. {remedy}.")
        yield

    def run(self, pipeline: "beam.Pipeline") -> None:
        from apache_beam.runners.dataflow.dataflow_runner import DataflowRuntimeException

        given = self.options.get_all_options()
        page = f"https://console.cloud.google.com/dataflow/jobs?project={given['project']}"
        log.info("Dataflow takes minutes to start its workers. The job will be at %s", page)
        try:
            with _sigterm_as_interrupt():
                super().run(pipeline)
        except DataflowRuntimeException as error:
            raise OSError(str(error)) from error

    def _beam_runner(self) -> Any:
        if not _has_gcp_extra():
            raise InputError(
                "--runner DataflowRunner needs Beam's Google Cloud libraries. "
                "Run: pip install 'fedbeam[gcp]'"
            )
        return super()._beam_runner()


@contextlib.contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Makes SIGTERM cancel the job too, which would otherwise go on and cost money."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield


def _has_gcp_extra() -> bool:
    """Checks now what Beam would find out only when it came to submit the job."""
    try:
        importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
    except ImportError:
        return False
    return True
