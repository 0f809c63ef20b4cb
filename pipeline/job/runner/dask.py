"""Runs the job on a Dask cluster, once it is sure that the cluster can run it."""

import contextlib
import importlib.util
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam

from pipeline import storage
from pipeline.errors import InputError
from pipeline.job.runner.base import Runner
from pipeline.job.runner.local import cores

log = logging.getLogger("fedbeam")

_CONNECT_SECONDS = 10
#: Tasks fall into partitions by a hash. Several partitions a thread even out the chance in that.
_PARTITIONS_PER_THREAD = 4
_LEAST_THREADS = 2


class Dask(Runner):
    """Runs the job on the Dask cluster that the flags name, or else on one in this process."""

    _client: Any = None

    @contextlib.contextmanager
    def workers(self, sources: Sequence[str], output: str) -> Iterator[None]:
        with self._connection() as self._client:
            if not self._client.nthreads():
                log.warning("The Dask cluster has no workers yet. The job will wait for them.")
            self._check_installed()
            self._check_shared(sources[0])
            self._output = output
            yield

    def run(self, pipeline: beam.Pipeline) -> None:
        self._check_shared(self._output)  # Only now is it sure to exist here.
        with self._client.as_current():
            super().run(pipeline)

    def _beam_runner(self) -> Any:
        if not all(map(importlib.util.find_spec, ("dask", "distributed"))):
            raise InputError("--runner DaskRunner needs Dask. Run: pip install 'fedbeam[dask]'")
        from pipeline.job.runner.dask_bags import SpreadingRunner

        threads = sum(self._client.nthreads().values()) if self._client else 0
        return SpreadingRunner(self._client, _PARTITIONS_PER_THREAD * max(threads, _LEAST_THREADS))

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Any]:
        import dask
        import distributed
        from apache_beam.runners.dask.dask_runner import DaskOptions

        given = self.options.view_as(DaskOptions)
        address = given.address or dask.config.get("scheduler-address", None)
        with contextlib.ExitStack() as stack:
            if given.scheduler_file and not os.path.isfile(given.scheduler_file):
                raise InputError(
                    f"--dask_scheduler_file: {given.scheduler_file} does not exist. Start the "
                    "scheduler first."
                )
            if not (address or given.scheduler_file):
                address = stack.enter_context(_trial_cluster())
            try:
                if isinstance(address, str):  # A client that fails on this never finishes closing.
                    distributed.comm.get_address_host_port(address)
                client = distributed.Client(
                    None if given.scheduler_file else address,
                    timeout=given.timeout if isinstance(given.timeout, int) else _CONNECT_SECONDS,
                    scheduler_file=given.scheduler_file,
                    name=given.name,
                    connection_limit=given.connection_limit,
                    set_as_default=False,
                )
            except (OSError, ValueError):
                raise InputError(
                    f"No Dask scheduler answers at {given.scheduler_file or address}. Start it, or "
                    "check the address, which looks like tcp://HOST:8786."
                ) from None
            yield stack.enter_context(contextlib.closing(client))

    def _check_installed(self) -> None:
        def has_fedbeam() -> bool:  # Local, so that it travels by value.
            return all(map(importlib.util.find_spec, ("fedbeam_guard", "apache_beam")))

        places = {"scheduler": self._client.run_on_scheduler(has_fedbeam)}
        places |= {f"worker {name}": has for name, has in self._client.run(has_fedbeam).items()}
        for place, has in places.items():
            if not has:
                raise InputError(f"The Dask {place} lacks fedbeam. Install it there too.")

    def _check_shared(self, path: str) -> None:
        if not storage.is_local(path):
            return
        for name, exists in self._client.run(os.path.exists, path).items():
            if not exists:
                raise InputError(
                    f"The Dask worker {name} cannot see {path}. Keep the sources and the output "
                    "on a disk that all machines mount at the same path, or give URLs."
                )


def _trial_cluster() -> Any:
    """Starts a cluster of threads on loopback. Dask's default would rerun the user's script."""
    import distributed

    return distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=cores(),
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
