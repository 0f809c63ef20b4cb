"""Progress, as the driver makes it out from the tasks' notes."""

import io
import itertools
import sys
import threading

from pipeline import run
from pipeline.job import watch
from pipeline.job.messages import JobStage
from pipeline.job.stages import gather
from pipeline.runtime import progress


def test_each_stage_counts_up_to_the_number_of_its_tasks(prepare_visits, monkeypatch):
    watches, seen = [], []
    monkeypatch.setattr(
        run, "ProgressWatcher", lambda *a: watches.append(watch.ProgressWatcher(*a)) or watches[0]
    )

    def write(path, *arguments, write=watch.storage.write, **keywords):
        if "/progress-" in path:  # Just before a task says that it is done.
            seen.append(watches[0].look())
        write(path, *arguments, **keywords)

    monkeypatch.setattr(watch.storage, "write", write)
    manifest = prepare_visits().manifest

    stages = {stage: list(looks) for stage, looks in itertools.groupby(seen, lambda look: look[0])}
    assert list(stages) == sorted(stages)
    for stage, looks in stages.items():
        assert looks == [(stage, done, len(looks)) for done in range(len(looks))]
    assert len(stages[JobStage.GATHER]) == sum(
        len(split.files) for split in manifest.splits.values()
    )


def test_a_long_job_logs_where_it_is(prepare_visits, monkeypatch, caplog):
    shown = threading.Event()

    def wait_and_run(*arguments, task=gather.run):
        assert shown.wait(60)
        return task(*arguments)

    def notice(record):
        if record.getMessage().startswith("gather (stage "):
            shown.set()
        return True

    monkeypatch.setattr(watch, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    # Beam pickles a task, and an event cannot be pickled. It can find the task by name, though.
    wait_and_run.__module__, wait_and_run.__qualname__ = gather.__name__, "run"
    monkeypatch.setattr(gather, "run", wait_and_run)
    caplog.handler.addFilter(notice)
    with caplog.at_level("INFO", "fedbeam"):
        shards = sum(len(split.files) for split in prepare_visits().manifest.splits.values())
    caplog.handler.removeFilter(notice)
    assert f"gather (stage 9 of 11): task 0 of {shards}\n" in caplog.text


def test_a_terminal_s_bar_turns_to_the_next_stage(monkeypatch, caplog):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    with caplog.at_level("INFO", "fedbeam"), progress.Progress("read", "task", 30, 29) as bar:
        bar.turn_to("gather", 8, 1)
        bar.update(2)
    last = sys.stderr.getvalue().rpartition("\r")[2]
    assert last.startswith("gather") and "2/8" in last
