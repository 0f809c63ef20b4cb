"""Runs the job on this machine: Beam's FnApiRunner, with large jobs' tasks in a process pool."""

import contextlib
import logging
import math
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline import storage
from pipeline.errors import InputError
from pipeline.job.runner.base import Runner
from pipeline.job.runner.pool import Pool

if TYPE_CHECKING:
    import apache_beam as beam

#: A process repays its start with about this much input.
BYTES_PER_PROCESS = 8 << 20
#: A compressed file counts for several times its size.
_PACKED, _PACKING = (".gz", ".parquet"), 4
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
#: Beam's worker sends its logs to the driver. Without a handler from the start, it prints them too.
_QUIET_WORKER = (
    "import logging, runpy; logging.root.addHandler(logging.NullHandler()); "
    "runpy.run_module('apache_beam.runners.worker.sdk_worker_main', run_name='__main__')"
)


class Local(Runner):
    """Runs the job in this process, and a large job's tasks in a pool of processes."""

    _pool: Pool | None = None
    #: How many processes the flags ask for; None leaves it to the size of the input.
    _asked: int | None = None
    #: What starts each of Beam's own worker processes, if the flags ask for those.
    _command: str | None = None

    def check_flags(self) -> None:
        from apache_beam.options.pipeline_options import DirectOptions

        super().check_flags()
        direct = self.options.view_as(DirectOptions)
        if direct.direct_num_workers < 0:
            raise InputError("--direct_num_workers is negative. Give a count, or 0 for every core.")
        given = {flag.partition("=")[0] for flag in self.flags}
        if direct.direct_running_mode == "multi_processing":
            # That mode only chooses the workers' command, and would replace ours.
            self.flags.append("--direct_running_mode=in_memory")
            self._command = shlex.join([sys.executable, "-c", _QUIET_WORKER])
        if direct.direct_running_mode != "in_memory":
            self._asked = 1  # Beam brings workers of its own.
        elif "--direct_num_workers" in given:
            self._asked = direct.direct_num_workers or cores()

    @contextlib.contextmanager
    def workers(self, sources: Sequence[str], output: str) -> Iterator[None]:
        count = self._asked or processes_for(sources)
        if count == 1:
            yield
            return
        with Pool(count) as self._pool:
            yield

    def run(self, pipeline: "beam.Pipeline") -> None:
        if self._pool is None:
            with _without_advice_on_threads():
                return super().run(pipeline)
        from apache_beam.options.pipeline_options import DirectOptions

        from pipeline.job import graph

        graph.wrap_tasks(pipeline, self._pool.adopt)
        # Each of Beam's threads is dealt its tasks in advance. With spare threads, a process that
        # is done early finds another task waiting.
        pipeline.options.view_as(DirectOptions).direct_num_workers = 2 * self._pool.size
        with self._pool, _without_advice_on_threads():  # No process may outlast a failed job.
            super().run(pipeline)
        if self._pool.failure:
            raise self._pool.failure

    def _new_options(self) -> Any:
        from pipeline.job.runner.flags import CachedOptions

        return CachedOptions(self.flags)

    def _beam_runner(self) -> Any:
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner
        from apache_beam.transforms.environments import SubprocessSDKEnvironment

        if self._command:
            return FnApiRunner(SubprocessSDKEnvironment.from_command_string(self._command))
        return FnApiRunner()


def processes_for(sources: Sequence[str]) -> int:
    """Returns how many processes to start: one a core, or fewer for a small input."""
    most, size = cores(), 0
    for path in sources:
        size += storage.size(path) * (_PACKING if path.lower().endswith(_PACKED) else 1)
        if size >= most * BYTES_PER_PROCESS:
            return most
    return max(size // BYTES_PER_PROCESS, 1)


def cores() -> int:
    """Returns how many cores this process may use, by its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = map(int, _CPU_QUOTA.read_text().split())
    except (OSError, ValueError):  # No such file, or the quota is "max".
        return count or 1
    return min(count or 1, math.ceil(quota / period))


@contextlib.contextmanager
def _without_advice_on_threads() -> Iterator[None]:
    """Silences Beam's warning that its workers share one interpreter. Ours have processes."""
    beam_log = logging.getLogger("apache_beam.runners.portability.fn_api_runner.fn_runner")

    def is_news(record: logging.LogRecord) -> bool:
        return "direct_running_mode" not in str(record.msg)

    beam_log.addFilter(is_news)
    try:
        yield
    finally:
        beam_log.removeFilter(is_news)
