"""Chooses where the job runs. Beam takes seconds to import, so each runner imports it late."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipeline.job.runner.base import Runner
from pipeline.job.runner.local import Local

if TYPE_CHECKING:
    import apache_beam as beam

#: Beam's own DirectRunner would download Prism and run that.
_LOCAL = ("direct", "switchingdirect", "fnapi")


def choose(flags: Sequence[str]) -> Runner:
    """Returns the runner that Beam's own flags ask for. Raises InputError if they are wrong."""
    if not flags:
        return Local(())
    from pipeline.job.runner.dask import Dask
    from pipeline.job.runner.dataflow import Dataflow
    from pipeline.job.runner.flags import runner_name

    name = runner_name(flags).lower().removesuffix("runner")
    kinds = {**dict.fromkeys(_LOCAL, Local), "dask": Dask, "dataflow": Dataflow}
    runner = kinds.get(name, Runner)(flags)
    runner.check_flags()
    return runner


def new_pipeline(flags: Sequence[str]) -> "beam.Pipeline":
    return choose(flags).new_pipeline()
