"""Works out the flags and the wheels with which `pipeline.run` works on Dataflow."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from launch.cloud import names, wheel
from pipeline import storage
from pipeline.config import Config, ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.plugins.user_code import UserCode
from pipeline.prepared.manifest import Manifest
from pipeline.run import prepare
from pipeline.sections.data_config import DataConfig, data_config


@dataclasses.dataclass(frozen=True)
class DataflowJob:
    """Describes a launch on Dataflow that has been checked.

    Attributes:
        flags: Beam's flags, except those that name the wheels.
        target: Which wheel of fedbeam the workers need, unless their image holds it.
    """

    output: str
    flags: list[str]
    target: wheel.Target | None

    @classmethod
    def plan(
        cls, config: Config, output: str, project: str, region: str, beam_args: Sequence[str]
    ) -> Self:
        """Plans a launch. Raises InputError for all that can be known without the cloud."""
        output, data = names.check_folder("--output", output), data_config(config)
        for key, path in _read_by_workers(data):
            if storage.is_local(path):
                raise InputError(
                    f"{key}: Dataflow's workers cannot reach {path} on this machine. Copy it to "
                    "Cloud Storage, and name its gs:// URL in the config."
                )
        from pipeline.job.runner import dataflow, flags  # Imports Beam.

        given = flags.parse(beam_args).get_all_options(drop_default=True)
        if "runner" in given:
            raise InputError("--runner: this command sets it. For another, use pipeline.run.")
        image = given.get("sdk_container_image")
        defaults = {
            "job_name": names.name_for(output),
            "temp_location": f"gs://{output.split('/')[2]}/fedbeam-temp",
            "machine_type": "e2-standard-4",
            "max_num_workers": max(10, given.get("num_workers", 0)),  # It bounds the bill.
            # A task keeps a core busy and a piece in memory, so Beam's dozen would only crowd it.
            "number_of_worker_harness_threads": 2,
            **({"sdk_location": "container"} if image else {}),
        }
        names.check_name("--job_name", given.get("job_name", defaults["job_name"]))
        if not given.get("temp_location", "gs://").startswith("gs://"):
            names.check_folder("--temp_location", given["temp_location"])
        words = ["--runner=DataflowRunner", f"--project={project}", f"--region={region}"]
        words += [f"--{key}={value}" for key, value in defaults.items() if key not in given]
        words += beam_args
        dataflow.check_options(flags.parse(words).get_all_options())

        if data.transform:
            UserCode.read(data.transform.path, "data.transform")
        sources = [data.source, *(join.source for join in (data.join or {}).values())]
        has_tfds = any(source.format == "tfds" for source in sources)
        target: wheel.Target = "dataflow-tfds" if has_tfds else "dataflow"
        return cls(output, words, None if image else target)

    @property
    def wheels(self) -> list[str]:
        """Returns the file names of the wheels that the workers need."""
        return [wheel.file_name()] * bool(self.target)


def prepare_on_dataflow(
    config: ConfigLike,
    output: str,
    *,
    project: str,
    region: str,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
) -> Manifest:
    """Does on Dataflow what `pipeline.run.prepare` does. `beam_args` overrule our defaults."""
    config = load_config(config)
    job = DataflowJob.plan(config, output, project, region, beam_args)
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as folder:
        if job.target:
            wheel.build(job.target, Path(folder))
        packages = [f"--extra_package={os.path.join(folder, name)}" for name in job.wheels]
        return prepare(config, job.output, overwrite=overwrite, beam_args=job.flags + packages)


def _read_by_workers(data: DataConfig) -> Iterator[tuple[str, str]]:
    """Yields the key and the value of each path or pattern that the workers read."""
    sources = {f"data.join.{name}.source": join.source for name, join in (data.join or {}).items()}
    for key, source in {"data.source": data.source, **sources}.items():
        files = getattr(source, "files", [])
        for patterns in files.values() if isinstance(files, dict) else [files]:
            yield from ((f"{key}.files", pattern) for pattern in patterns)
        for name in ("directory", "data_dir"):
            if folder := getattr(source, name, None):
                yield f"{key}.{name}", folder
    for name, feature in data.features.items():
        if root := getattr(feature, "root", None):
            yield f"data.features.{name}.root", root
    if data.exclude_clients:
        yield "data.exclude_clients.file", data.exclude_clients.file
