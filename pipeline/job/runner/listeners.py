"""Keeps Beam from listening beyond this machine, unless the flags name a cluster."""

from typing import Any

import grpc  # type: ignore[import-untyped]
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    PipelineOptions,
    PortableOptions,
    SparkRunnerOptions,
)

from pipeline.errors import InputError

#: These hand the job to Prism, whatever the flags say.
_BY_WAY_OF_PRISM = {"SwitchingDirectRunner", "InteractiveRunner"}


def keep_local(runner: Any, options: PipelineOptions) -> None:
    """Has Beam's own workers served on loopback, and refuses a runner that cannot be kept there."""
    kinds = {kind.__name__ for kind in type(runner).__mro__}
    if _starts_a_server(kinds, options):
        raise InputError(
            f"--runner {type(runner).__name__}: it would start a server on this machine that "
            "fedbeam cannot keep to loopback. Leave the flag out to run here, or name a cluster, "
            "as with --runner=PortableRunner --job_endpoint=HOST:PORT."
        )
    if "FnApiRunner" in kinds:
        from apache_beam.runners.portability import local_job_service
        from apache_beam.runners.portability.fn_api_runner import worker_handlers

        # For good, as undoing it after one job would expose another that runs beside it.
        worker_handlers.grpc = local_job_service.grpc = _LocalGrpc()


def _starts_a_server(kinds: set[str], options: PipelineOptions) -> bool:
    if "PortableRunner" not in kinds:
        return bool(kinds & _BY_WAY_OF_PRISM)
    if endpoint := options.view_as(PortableOptions).job_endpoint:
        return endpoint == "embed"
    if "FlinkRunner" in kinds:
        return options.view_as(FlinkRunnerOptions).flink_master in ("[auto]", "[local]")
    if "SparkRunner" in kinds:
        spark = options.view_as(SparkRunnerOptions)
        return spark.spark_master_url.startswith("local") and not spark.spark_submit_uber_jar
    return "PrismRunner" in kinds


class _LocalGrpc:
    """Stands in for `grpc` in Beam's modules that bind "[::]" while workers call "localhost"."""

    def __getattr__(self, name: str) -> Any:
        return getattr(grpc, name)

    def server(self, *arguments: Any, **keywords: Any) -> grpc.Server:
        server = grpc.server(*arguments, **keywords)
        add_port = server.add_insecure_port
        server.add_insecure_port = lambda address: add_port(address.replace("[::]", "localhost"))
        return server
