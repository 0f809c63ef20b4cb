"""Runs one trainer's runs and trials in turn, and compiles once for all that differ only in rates.

The default search and `fedbeam sweep` both train through it, and so does a single run. Where
the trainer can, such trials go side by side in one program.
"""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pipeline.config import Config
from pipeline.errors import Diverged, InputError, Terminated
from pipeline.prepared.manifest import Manifest
from pipeline.runtime.command import unlogged
from training import trees
from training.control import chief, termination, together
from training.control.config import Watched
from training.control.controller import Controller
from training.control.trainer import Due
from training.distribution.process_group import ProcessGroup
from training.runs.request import Request

log = logging.getLogger("fedbeam")

#: With more of its updates lost, a trial's rate is too high, however well the others did.
_MOST_LOST = 0.01


@dataclasses.dataclass(frozen=True)
class Job:
    """Asks for a run of `config` on `data`, whose manifest it holds, in the folder `output`."""

    config: Config
    data: str
    manifest: Manifest
    output: str
    overwrite: bool = False


class TrialRunner:
    """Keeps the last controller that it built. Every process of the `group` makes the same calls.

    Args:
        request: Says which run a job asks for.
        build: Makes a job's controller.
    """

    def __init__(
        self,
        group: ProcessGroup,
        request: Callable[[Job], Request],
        build: Callable[[Job], contextlib.AbstractContextManager[Controller]],
    ) -> None:
        self.group, self._request, self._build = group, request, build
        self._open = contextlib.ExitStack()
        self._built: tuple[object, Controller] | None = None
        self._notes: list[logging.LogRecord] = []
        self._is_rehearsed = False

    def close(self) -> None:
        self._built = None
        self._open.close()

    def check(self, job: Job) -> None:
        """Refuses an output that the job could not take, so that this need not wait for trials."""
        asked = self._request(job)
        if self.group.is_chief:
            asked.check_output(overwrite=job.overwrite)

    def run(self, job: Job, search: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Trains or resumes the job's run, and returns its result. `search` is stored with it."""
        controller = dataclasses.replace(self._controller(job), search=search)
        for note in self._notes:
            log.handle(note)
        try:
            return chief.run_on(self.group, controller, lambda c: c.run(overwrite=job.overwrite))
        except Exception:
            self._built = None  # Nothing says what state it was left in.
            raise

    def most_trials(self, job: Job) -> int:
        """Returns how many jobs that differ from this one only in their rates go side by side."""
        return self._controller(job).trainer.most_trials() if self.group.size == 1 else 1

    def run_together(
        self, jobs: Sequence[tuple[Job, Mapping[str, Any] | None]], turn: Callable[[int], None]
    ) -> Iterator[tuple[int, dict[str, Any] | InputError]]:
        """Does `run` for those of the jobs that can go side by side with the first.

        Yields each one's number as it ends. `turn` hears which one the log is about.
        """
        most, built = self.most_trials(jobs[0][0]), self._controller(jobs[0][0])
        alike = [n for n, (job, _) in enumerate(jobs) if self._serves(job, self._request(job))]
        if min(most, len(alike)) == 1:
            return
        parts = math.ceil(len(alike) / most)
        width = math.ceil(len(alike) / parts)

        def work(number: int, sigterm: termination.Sigterm) -> together.Work[dict[str, Any]]:
            job, search = jobs[number]
            for note in self._notes:
                log.handle(note)
            log.info("%s: %d trials train side by side.", built.mode, width)
            twin = dataclasses.replace(self._twin(built, job), search=search)
            return (yield from twin.work(sigterm, overwrite=job.overwrite))

        for numbers in (alike[start : start + width] for start in range(0, len(alike), width)):
            with termination.deferred() as sigterm:
                works = [work(number, sigterm) for number in numbers]
                for place, end in together.in_step(works, width, lambda n, x=numbers: turn(x[n])):  # type: ignore[misc]
                    yield numbers[place], end

    def trials(self, jobs: Sequence[Job], stops: list[int], watched: Watched) -> list[list[float]]:
        """Trains from the start and writes nothing. Returns each validation cost at each stop.

        A job's costs end with infinity where it diverges. There may be `most_trials` jobs.
        """
        controller = self._controller(jobs[0])

        def work(controller: Controller) -> dict[str, Any]:
            if not self._is_rehearsed:  # It also loads the first weights, if they have a source.
                controller.rehearse(load=True)
                self._is_rehearsed = True
            with termination.deferred() as sigterm, controller.reader.unchanged():
                if len(jobs) == 1:
                    return {"costs": [together.alone(_costs(controller, stops, watched, sigterm))]}
                works = [_costs(self._twin(controller, x), stops, watched, sigterm) for x in jobs]
                ends = dict(together.in_step(works, len(jobs)))
            for error in (end for end in ends.values() if isinstance(end, InputError)):
                raise error
            return {"costs": [ends[number] for number in range(len(jobs))]}

        with unlogged():
            return chief.run_on(self.group, controller, work, may_diverge=True)["costs"]

    def _serves(self, job: Job, asked: Request) -> bool:
        built = self._built
        return built is not None and built[0] == _compiled_for(job, asked, built[1])

    def _twin(self, built: Controller, job: Job) -> Controller:
        asked = self._request(job)
        return dataclasses.replace(
            _asked_of(built, asked), trainer=built.trainer.twin(_rates(asked))
        )

    def _controller(self, job: Job) -> Controller:
        asked = self._request(job)
        if self._built and self._serves(job, asked):
            built = self._built[1]
            built.trainer.restart(_rates(asked))
            return _asked_of(built, asked)
        self.close()
        with unlogged() as self._notes:
            controller = self._open.enter_context(self._build(job))
        self._built, self._is_rehearsed = (_compiled_for(job, asked, controller), controller), False
        return controller


def _asked_of(built: Controller, asked: Request) -> Controller:
    asked = dataclasses.replace(asked, manifest=built.manifest)  # As a warm start made it.
    return dataclasses.replace(built, **vars(asked))


def _rates(asked: Request) -> dict[str, float]:
    section = asked.config[asked.mode].items()
    return {key: x["learning_rate"] for key, x in section if key.endswith("optimizer") and x}


def _compiled_for(job: Job, asked: Request, built: Controller) -> object:
    """Returns all that two jobs must agree in, for one controller to serve both."""
    section = dict(asked.config[asked.mode])
    if built.trainer.takes_rates:
        section |= {key: {**section[key], "learning_rate": None} for key in _rates(asked)}
    # These draw on the run's folder as they are built, or on its checkpoint before they compile.
    is_own = any(section.get(key) for key in ("privacy", "warm_start", "profile_rounds"))
    output = job.output if is_own or built.task.deriving_layers else None
    return asked.config | {asked.mode: section}, job.data, output


def _costs(
    controller: Controller, stops: list[int], watched: Watched, sigterm: termination.Sigterm
) -> together.Work[list[float]]:
    trainer, state = controller.trainer, controller.trainer.initialize()
    costs: list[float] = []
    done = updates = lost = 0
    for stop in stops:
        while done < stop:
            start, done = done, min(stop, done + controller.schedule.per_row)
            yield Due(trainer, state, start, done)
            try:
                state, row = trainer.advance(state, start, done)
            except Diverged:
                return [*costs, math.inf]
            if trainer.is_terminated() or sigterm.came:
                raise Terminated("as it searched for its settings")
            updates += int(row.get("clients", 0))
            lost += int(max(row.get("lost_clients", 0) - row.get("faulty_clients", 0), 0))
        cost = watched.cost(trees.flatten(controller.scores(state, ["validation"])))
        if not math.isfinite(cost):
            return [*costs, math.inf]
        costs.append(cost)
    return [*costs, math.inf] if lost > _MOST_LOST * updates else costs
