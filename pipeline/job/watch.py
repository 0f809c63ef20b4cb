"""Shows a job's progress on any runner.

Few runners report counters while a job runs, but all share the output with the driver. So each task
leaves a note there of the tasks that it has written to, and the driver reads the notes.
"""

import contextlib
import functools
import json
import logging
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pipeline import storage
from pipeline.job.messages import Count, Job, JobStage, Key, Task, TaskMessage
from pipeline.runtime.progress import Progress

if TYPE_CHECKING:
    import apache_beam as beam

log = logging.getLogger("fedbeam")

#: A job that is shorter than this shows nothing.
QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LOOKS = 0.5
#: With many notes or a slow store, looks grow rarer, so as to take no more of the time than this.
_MOST_LOAD = 0.02


class ProgressWatcher:
    """Makes the tasks of `pipeline`, which has `inputs` inputs, leave their notes."""

    def __init__(self, pipeline: "beam.Pipeline", job: Job, inputs: int) -> None:
        from pipeline.job import graph

        self._stages = graph.stages(job)
        # A name of its own, because a killed job's tasks may still be ending on a cluster.
        self._folder = job.layout.scratch("progress", uuid.uuid4().hex)
        self._inputs = inputs
        self._read: set[str] = set()
        self._due: dict[int, set[Key]] = defaultdict(set)
        self._done: dict[int, set[Key]] = defaultdict(set)
        graph.wrap_tasks(pipeline, lambda *task: functools.partial(_with_note, self._folder, *task))

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        if not log.isEnabledFor(logging.INFO):
            yield
            return
        ended = threading.Event()
        thread = threading.Thread(target=self._show, args=(ended,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def look(self) -> tuple[JobStage, int, int] | None:
        """Returns the first stage that has work left, its finished tasks, and all its tasks."""
        for path in set(storage.walk(self._folder)) - self._read:
            if path.endswith(".json"):
                stage, key, addressed = json.loads(storage.read(path))
                self._read.add(path)
                self._done[stage].add(tuple(key))
                for later, *later_key in addressed:
                    self._due[later].add(tuple(later_key))
        for stage in self._stages:
            total = max(len(self._due[stage]), self._inputs if stage == JobStage.CUT else 0)
            if len(self._done[stage]) < total:
                return stage, len(self._done[stage]), total
        return None

    def _show(self, ended: threading.Event) -> None:
        pause = QUIET_SECONDS
        with contextlib.ExitStack() as stack:
            progress = None
            while not ended.wait(pause):
                started = time.monotonic()
                try:
                    state = self.look()
                except Exception:  # A store's passing fault is no reason to stop, or to say so.
                    state = None
                pause = max(_SECONDS_BETWEEN_LOOKS, (time.monotonic() - started) / _MOST_LOAD)
                if state:
                    stage, done, total = state
                    place = f"stage {self._stages.index(stage) + 1} of {len(self._stages)}"
                    title = f"{stage.name.lower()} ({place})"
                    if progress is None:
                        progress = stack.enter_context(Progress(title, "task", total, done))
                    progress.turn_to(title, total, done)
                    progress.update(done)


def _with_note(
    folder: str, stage: JobStage, task: Task, job: Job, key: Key, inbox: list[Any]
) -> Iterator[TaskMessage | Count]:
    addressed = set()
    for output in task(job, key, inbox):
        if isinstance(output, TaskMessage):
            addressed.add((output.to, *output.key))
        yield output
    note = json.dumps([stage, key, sorted(addressed)], default=int)
    storage.write(f"{folder}/{'-'.join(map(str, (stage.name, *key)))}.json", note.encode())
