"""Traces steps or rounds for TensorBoard."""

import contextlib
import logging
import pathlib
import posixpath
import tempfile
from collections.abc import Iterator, Sequence

from models import backend
from training.runs.run_folder import PROFILE, RunFolder

log = logging.getLogger("fedbeam")


@contextlib.contextmanager
def profiling(logs: str) -> Iterator[None]:
    """Traces the block into `logs`, a run's folder for TensorBoard."""
    run, top = posixpath.split(logs)
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as scratch:
        with backend.profile(scratch):
            yield
        for path in pathlib.Path(scratch).rglob("*.xplane.pb"):
            name = path.relative_to(scratch).as_posix().removesuffix(".xplane.pb") + PROFILE
            RunFolder(run).write(f"{top}/{name}", path.read_bytes())


class Profiler:
    """Traces from the first of `steps` to the last, or as much of that as is still to come."""

    def __init__(self, steps: Sequence[int], folder: str) -> None:
        self._after, self._last = (steps[0] - 1, steps[-1]) if steps else (0, 0)
        self._folder = folder
        self._trace: contextlib.ExitStack | None = None

    def cut(self, start: int, stop: int) -> int:
        """Returns where a row must end so as to lie wholly inside the window or outside it."""
        return min([stop, *(edge for edge in (self._after, self._last) if edge > start)])

    def reach(self, done: int) -> None:
        if done >= self._last:
            self.close()
        elif done >= self._after and self._trace is None:
            self._trace = contextlib.ExitStack()
            self._trace.enter_context(profiling(self._folder))

    def close(self) -> None:
        trace, self._trace = self._trace, None
        if trace:
            trace.close()
            log.info("central: the profile is in %s.", self._folder)
