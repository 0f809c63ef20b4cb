"""The controller's decisions, on a trainer whose losses follow a script."""

import contextlib
import dataclasses
import errno
import fcntl
import itertools
import math
import os
import random
import resource
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

from models.task import Task
from pipeline import schema
from pipeline.errors import InputError, Terminated
from pipeline.reader import Reader
from pipeline.runtime.command import execute
from pipeline.storage import outputs
from tests import oracle
from tests.training.test_process_group import on_three  # noqa: F401 - a fixture
from training.config import CentralConfig
from training.control import chief, termination
from training.control.controller import Controller
from training.control.schedule import Schedule
from training.control.trainer import Trainer
from training.distribution.process_group import ProcessGroup
from training.runs import served
from training.runs.checkpoints import Checkpoints
from training.runs.run_folder import RunFolder


class Killed(BaseException):
    pass


@dataclasses.dataclass
class Scripted(Trainer):
    """Its one weight counts the steps. After n of them, its validation loss is `scores[n]`."""

    scores_by_step: list
    losses: dict = dataclasses.field(default_factory=dict)
    events: dict = dataclasses.field(default_factory=dict)
    trained: int = 0

    def initialize(self):
        return {"weights": {"w": np.float32(0)}}

    def advance(self, state, start, stop):
        self.events.pop(stop, lambda: None)()
        self.trained += stop - start
        row = {"examples": 1, "train/loss": self.losses.get(stop, 0.5)}
        return {"weights": {"w": np.float32(state["weights"]["w"]) + (stop - start)}}, row

    def evaluate(self, state, split):
        loss = float(self.scores_by_step[int(state["weights"]["w"])])
        return {"examples": 1, "loss": loss, "accuracy": -loss, "odd": loss}


@pytest.fixture
def run(table):
    reader = Reader(table)

    def run(trainer, output, steps, overwrite=False, per_row=1, per_eval=2, group=None, **keys):
        keys = {"steps": steps, "steps_per_eval": per_eval, "steps_per_checkpoint": 5, **keys}
        settings = schema.validate(CentralConfig, keys, "central")
        controller = Controller(
            mode="central",
            config={"model": {}, "central": settings.model_dump(mode="json")},
            settings=settings,
            schedule=Schedule("step", steps, per_row, per_eval, 5),
            manifest=reader.manifest,
            reader=reader,
            task=Task(keras.Model(), None),
            trainer=trainer,
            evaluate=trainer.evaluate,
            folder=RunFolder(output),
        )
        return chief.run_on(
            group or ProcessGroup(), controller, lambda c: c.run(overwrite=overwrite)
        )

    return run


def kill():
    raise Killed


def saved(output, name="checkpoints"):
    return Checkpoints(f"{output}/{name}").steps()


def expected(scores, total, patience, min_delta):
    """The last step and the best one, where every second step is evaluated and the last too."""
    record, since = math.inf, 0
    for step in range(2, total + 1, 2):
        if scores[step] < record - min_delta:
            record, since = scores[step], step
        if step - since == 2 * patience:
            total = step
            break
    candidates = [s for s in [*range(2, total, 2), total] if not math.isnan(scores[s])]
    return total, min(candidates, key=scores.__getitem__, default=None)


@pytest.mark.parametrize("seed", range(12))
def test_kills_and_extensions_change_neither_the_stop_nor_the_best(run, tmp_path, seed):
    rng = random.Random(seed)
    scores = [math.nan if rng.random() < 0.1 else rng.randrange(9) - n / 8 for n in range(41)]
    stopping = {"metric": rng.choice(["validation/loss", "accuracy"]), "min_delta": seed % 2}
    output = f"memory://{uuid.uuid4().hex}/run" if seed % 3 else str(tmp_path)
    trainer = Scripted(scores, events=dict.fromkeys(rng.sample(range(1, 41), 8), kill))
    totals, patiences = sorted(rng.sample(range(1, 41), 4)), sorted(rng.choices(range(2, 7), k=4))
    for total, patience in zip(totals, patiences, strict=True):
        keys, result = {"early_stopping": stopping | {"patience": patience}}, None
        while result is None:
            try:
                result = run(trainer, output, total, **keys)
            except Killed:
                continue
        last, best = expected(scores, total, patience, stopping["min_delta"])
        assert (result["steps"], result.get("best", {}).get("step")) == (last, best)
        assert ("stopped_early" in result) == (last < total)
        step, weights = served.of_run(output)
        assert step == weights["w"] == (best or last)
        assert [row["step"] for row in oracle.rows(output)] == list(range(1, last + 1))
        trained = trainer.trained
        assert run(trainer, output, total, **keys) == result and trainer.trained == trained


def test_evaluations_that_wait_for_a_row_steer_a_longer_run_as_one_left_alone():
    schedule = Schedule("step", 7, per_row=10, per_eval=6.5, per_checkpoint=25, exact_eval=False)
    assert [step for step in range(1, 51) if schedule.evaluates(step)] == [10, 20, 30, 40, 50]


@pytest.mark.parametrize("victim", ["checkpoints/0000000020", "best/0000000020"])
def test_a_truncated_checkpoint_costs_one_interval(run, tmp_path, caplog, victim):
    trainer = Scripted([-n for n in range(21)] + [0] * 10, events={22: kill})
    with pytest.raises(Killed):
        run(trainer, tmp_path, 30, keep_best=True)
    assert saved(tmp_path, "best") == [10, 14, 18, 20]
    os.truncate(tmp_path / victim / "arrays.npz", 100)
    trainer.trained = 0
    result = run(trainer, tmp_path, 30, keep_best=True)
    assert f"{victim} is damaged" in caplog.text
    assert (trainer.trained, result["best"]["step"]) == ((10, 18) if "best" in victim else (15, 20))


def test_a_disk_that_fills_at_any_write_costs_at_most_one_interval(run, tmp_path, monkeypatch):
    scores = [abs(n - 7) for n in range(11)]
    whole = run(Scripted(scores), tmp_path / "whole", 10, keep_best=True)
    for room in itertools.count():
        writes, trainer, output = itertools.count(), Scripted(scores), tmp_path / str(room)

        def fsync(_, writes=writes, room=room):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            run(trainer, output, 10, keep_best=True)
            break
        except OSError as error:
            assert error.errno == errno.ENOSPC and str(output) in str(error)
        assert not list(output.rglob("*.partial"))
        monkeypatch.setattr(os, "fsync", lambda _: None)
        assert run(trainer, output, 10, keep_best=True) | {"seconds": 0} == whole | {"seconds": 0}
        assert oracle.rows(output) == oracle.rows(tmp_path / "whole") and trainer.trained <= 15
    assert room > 12


def test_no_room_for_a_row_is_one_message_too(run, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        room = (tmp_path / "metrics.csv").stat().st_size + 3
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    trainer = Scripted([1] * 11, events={7: fill})
    try:
        with pytest.raises(OSError, match=f"File too large: .{tmp_path}/metrics.csv"):
            run(trainer, tmp_path, 10)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    run(trainer, tmp_path, 10)
    assert [row["step"] for row in oracle.rows(tmp_path)] == list(range(1, 11))


@pytest.mark.parametrize("loss", [1e9, math.inf, math.nan])
def test_the_guard_leaves_the_last_good_checkpoint(run, tmp_path, loss):
    # Step 10 spoils the weights, which only the loss of step 11 shows.
    trainer = Scripted([1] * 10 + [loss] * 10, losses={11: loss})
    for _ in range(2):
        with pytest.raises(InputError, match=r"by step 11.*good checkpoint is .*0000000005"):
            run(trainer, tmp_path, 19)
    assert saved(tmp_path) == [5] and RunFolder(tmp_path).read_result() is None
    assert run(trainer, tmp_path, 19, max_loss_growth=None)["steps"] == 19


def test_the_guard_passes_a_spike_and_a_loss_that_was_always_high(run, tmp_path):
    run(Scripted([1] * 9, losses={3: 1e9, 4: math.nan, 5: 1e-9, 6: 900}), tmp_path / "a", 8)
    run(Scripted([1e6] * 9, losses=dict.fromkeys(range(9), 1e7)), tmp_path / "b", 8)


def test_the_guard_remembers_the_lowest_loss_across_a_resume(run, tmp_path):
    trainer = Scripted([20] * 6 + [50] * 3, losses={1: 3, 2: 9, 3: 9, 4: 9, 5: 9, 6: 50})
    run(trainer, tmp_path, 5, max_loss_growth=10)
    with pytest.raises(InputError, match="by step 6: the loss is 50, beyond the 30 "):
        run(trainer, tmp_path, 8, max_loss_growth=10)


def test_weights_that_are_not_finite_are_never_saved(run, tmp_path):
    class Spoilt(Scripted):
        def advance(self, state, start, stop):
            state, row = super().advance(state, start, stop)
            return {"weights": {**state["weights"], "v": np.float32(math.nan)}}, row

    with pytest.raises(InputError, match="v is not finite"):
        run(Spoilt([1] * 9), tmp_path, 8, keep_best=True, max_loss_growth=None)
    assert saved(tmp_path) == saved(tmp_path, "best") == []


def test_sigterm_saves_the_row_under_way_and_ends_with_status_1(run, tmp_path, capsys):
    handler = signal.getsignal(signal.SIGTERM)
    trainer = Scripted([1] * 11, events={7: lambda: signal.raise_signal(signal.SIGTERM)})
    assert execute(lambda: run(trainer, tmp_path, 10)) == 1
    assert "stopped by SIGTERM with a checkpoint of step 7" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGTERM) == handler
    with ThreadPoolExecutor(1) as pool:  # Where no handler can be set.
        assert pool.submit(run, trainer, tmp_path, 10).result()["steps"] == trainer.trained == 10


@pytest.mark.parametrize("ranks", [[0], [2], [0, 1, 2]])
def test_sigterm_to_any_of_a_team_saves_and_ends_all(run, tmp_path, monkeypatch, on_three, ranks):  # noqa: F811
    own = threading.local()  # Its processes are threads here, which take no signals.
    monkeypatch.setattr(termination, "deferred", lambda: contextlib.nullcontext(own.sigterm))

    def member(group):
        own.sigterm = termination.Sigterm()
        events = {7: lambda: setattr(own.sigterm, "came", group.rank in ranks)}
        run(Scripted([1] * 11, events=events), tmp_path, 10, group=group)

    errors = on_three(member)
    assert [type(error) for error in errors] == [Terminated] * 3
    assert all("checkpoint of step 7" in str(error) for error in errors)
    assert saved(tmp_path) == [5, 7]


def test_sigterm_during_the_last_scores_is_not_lost(run, tmp_path):
    trainer = Scripted([1] * 3)
    trainer.result = lambda _: signal.raise_signal(signal.SIGTERM) or {}
    with pytest.raises(Terminated):
        run(trainer, tmp_path, 2)
    assert RunFolder(tmp_path).read_result()["steps"] == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"keep_best": "acuracy"}, "keep_best.metric: .* Did you mean 'accuracy'"),
        ({"early_stopping": "odd"}, "early_stopping.mode: say which 'odd' is best"),
        ({"early_stopping": "test/loss"}, "whole validation split"),
        ({"keep_best": True, "evaluate_on": "test"}, "evaluate_on: keep_best goes by"),
        ({"max_loss_growth": 1}, "max_loss_growth: expected auto, null or a number above 1"),
        ({"profile_steps": [5, 6]}, "the run ends at step 4"),
        ({"profile_steps": [3, 2]}, "first step and then the last"),
        ({"warm_start": "nowhere"}, "warm_start.run: .*nowhere is not a run"),
    ],
)
def test_a_refusal_comes_before_anything_is_overwritten(run, tmp_path, keys, message):
    result = run(Scripted([1] * 5), tmp_path, 4)
    with pytest.raises(InputError, match=message):
        run(Scripted([1] * 5), tmp_path, 4, overwrite=True, **keys)
    assert RunFolder(tmp_path).read_result() == result


@pytest.mark.parametrize("keys", [{"keep_best": True}, {"optimizer": {"plateau": {"patience": 1}}}])
def test_evaluations_that_steer_may_not_move(run, tmp_path, keys):
    run(Scripted([1] * 9), tmp_path, 4, **keys)
    with pytest.raises(InputError, match=r"steps_per_eval \(was 2, now 3\)"):
        run(Scripted([1] * 9), tmp_path, 8, per_eval=3, **keys)


def test_a_profile_covers_just_its_steps(run, tmp_path):
    import tensorflow as tf

    class Traced(Scripted):
        def advance(self, state, start, stop):
            with tf.profiler.experimental.Trace(f"row_to_{stop}_"):
                return super().advance(state, start, stop)

    run(Traced([1] * 11), tmp_path, 10, per_row=10, per_eval=10, profile_steps=[4, 7])
    assert [row["step"] for row in oracle.rows(tmp_path)] == [3, 5, 7, 10]
    (trace,) = tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    assert [n for n in range(11) if f"row_to_{n}_".encode() in trace.read_bytes()] == [5, 7]


def test_a_probe_tells_a_live_run_and_keeps_no_trainer_out(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path)
    assert RunFolder("memory://run").is_live() is None
    assert folder.is_live() is RunFolder(tmp_path / "new").is_live() is False
    probe = os.open(tmp_path, os.O_RDONLY)  # One that is caught in the act.
    fcntl.flock(probe, fcntl.LOCK_SH)
    monkeypatch.setattr(outputs.time, "sleep", lambda _: os.close(probe))
    with folder.lock():
        assert folder.is_live() is True
