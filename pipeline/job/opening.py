"""Opens a job's inputs in the driver, before the job starts."""

from pipeline.job.layout import DatasetLayout
from pipeline.job.messages import Job
from pipeline.job.rows import steps
from pipeline.sections.data_config import DataConfig
from pipeline.sources.base import Input


def open_job(config: DataConfig, layout: DatasetLayout) -> tuple[Job, list[Input]]:
    """Returns the job and its inputs. Raises InputError for what the files' starts show wrong."""
    inputs = config.source.inputs()
    table, own_steps = steps.open_rows(config, inputs)
    return Job(config, table, layout, steps=own_steps), inputs


def source_paths(config: DataConfig) -> list[str]:
    """Returns every file that the dataset depends on."""
    return [path for input in config.source.inputs() for path in input.paths] + steps.paths(config)
