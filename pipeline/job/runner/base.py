"""Defines a runner's interface, with defaults for a Beam runner that we know nothing about."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pipeline.errors import InputError

if TYPE_CHECKING:
    import apache_beam as beam


class Runner:
    """Runs one job. The driver calls the public methods in the order in which they stand here."""

    def __init__(self, flags: Sequence[str]) -> None:
        self.flags = list(flags)

    def check_flags(self) -> None:
        from pipeline.job.runner import flags, listeners

        runner = self._beam_runner()  # First, because importing a runner defines its flags.
        self.options = flags.parse(self.flags)
        listeners.keep_local(runner, self.options)

    @contextlib.contextmanager
    def workers(self, sources: Sequence[str], output: str) -> Iterator[None]:
        """Starts or finds workers for these paths, before anything in the output is touched."""
        yield

    def new_pipeline(self) -> "beam.Pipeline":
        import apache_beam as beam

        try:
            return beam.Pipeline(self._beam_runner(), self._new_options())
        except ValueError as error:
            raise InputError(" ".join(str(error).split())) from None

    def run(self, pipeline: "beam.Pipeline") -> None:
        """Runs the job to its end, and stops it if this process is interrupted."""
        result = pipeline.run()
        try:
            result.wait_until_finish()
        except KeyboardInterrupt:
            # Nobody would commit its work, and it would write over that of the next run.
            with contextlib.suppress(NotImplementedError):
                result.cancel()
            raise

    def _new_options(self) -> Any:
        from apache_beam.options.pipeline_options import PipelineOptions

        return PipelineOptions(self.flags)

    def _beam_runner(self) -> Any:
        from apache_beam.runners import create_runner

        from pipeline.job.runner.flags import runner_name

        name = runner_name(self.flags)
        try:
            return create_runner(name)
        except (ValueError, ImportError, AttributeError) as error:
            raise InputError(f"--runner {name}: {error}") from None
