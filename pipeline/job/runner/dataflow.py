"""Refuses a Dataflow job that would fail only once its machines had been started and paid for."""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

from pipeline import storage
from pipeline.errors import InputError
from pipeline.job.runner.base import Runner

#: Left out, Beam would ask gcloud for a region and create a bucket.
_REQUIRED = ("project", "region", "temp_location")
_CARRY_FEDBEAM = ("extra_packages", "sdk_container_image", "setup_file", "requirements_file")
_START_NO_JOB = ("template_location", "dry_run")


class Dataflow(Runner):
    def check_flags(self) -> None:
        super().check_flags()
        given = self.options.get_all_options()
        if missing := [f"--{name}" for name in _REQUIRED if not given[name]]:
            raise InputError(f"--runner DataflowRunner also needs {', '.join(missing)}.")
        if not any(given[name] for name in _CARRY_FEDBEAM):
            raise InputError(
                "Dataflow's workers need fedbeam. Give its wheel as --extra_package, or an image "
                "that has it as --sdk_container_image."
            )
        for name in _START_NO_JOB:
            if given[name]:
                raise InputError(
                    f"--{name} starts no job, and so would leave the output empty. Drop it."
                )

    @contextlib.contextmanager
    def workers(self, sources: Sequence[str], output: str) -> Iterator[None]:
        for path in filter(storage.is_local, [output, *sources]):
            remedy = "Give a gs:// folder as --output"
            if path != output:
                remedy = "Copy it to Cloud Storage, and name its gs:// URL in the config"
            raise InputError(f"Dataflow's workers cannot reach {path} on this machine. {remedy}.")
        yield

    def _beam_runner(self) -> Any:
        if not _has_gcp_extra():
            raise InputError(
                "--runner DataflowRunner needs Beam's Google Cloud libraries. "
                "Run: pip install 'fedbeam[gcp]'"
            )
        return super()._beam_runner()


def _has_gcp_extra() -> bool:
    """Beam would find out only when it came to submit the job."""
    try:
        importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
    except ImportError:
        return False
    return True
