"""Scores a model under each client's own personal variables, block by block.

A run that has none gets those of another here, fitted on the same examples. Only then do the two
know as much of a client.
"""

import contextlib
import dataclasses
import functools
import math
import posixpath

from federated.assembly import Assembly, assemble
from federated.config import FederatedConfig
from federated.evaluation import choosing
from federated.evaluation.blocks import Blocks
from federated.evaluation.config import ClientEval
from federated.evaluation.jackknife import Tally
from federated.evaluation.local_models import LocalModels
from federated.evaluation.sample import draw_sample
from federated.evaluation.scores import local_trainings, usual_size
from federated.parts import Parts
from models.task import Weights
from pipeline.errors import InputError
from pipeline.runtime.command import unlogged
from training.experiment import Experiment
from training.runs.checkpoints import Checkpoints
from training.runs.run_folder import RunFolder

#: Passes are tripled up to so many, and to so many steps for a client of the mean size.
_MOST_EPOCHS, _MOST_STEPS = 81, 1000
#: More passes must take this share off the loss. The search ends when so many have not in a row.
_GAIN, _PATIENCE = 0.002, 2
#: The keys of `federated` that say how a client fits its personal variables.
FITTING = ("personal", "client_optimizer", "batch_size", "shuffle")


class Personalized:
    """Has each client fit the personal variables of `settings`, unless it holds its own.

    Attributes:
        share: The part of its examples that a client with no train examples fits them on.
    """

    def __init__(
        self,
        experiment: Experiment,
        settings: FederatedConfig,
        weights: Weights,
        stack: contextlib.ExitStack,
    ) -> None:
        self._experiment, self._weights = experiment, weights
        self._batch_size = settings.batch_size
        self.share = (settings.client_eval or ClientEval()).support
        # With the data's seed, a client's examples are divided as for every other run.
        seeded = dataclasses.replace(experiment, seed=experiment.reader.manifest.config["seed"])
        with unlogged():
            self._assembly: Assembly = assemble(seeded, settings, Parts.of(settings), "", stack)
        fit, _ = local_trainings(settings, self._assembly)
        assert fit is not None
        self._names, self._rate, self._epochs = fit.names, fit.learning_rate, fit.epochs
        rows = min(usual_size(experiment), settings.eval_batch_size)
        self._models = LocalModels(self._assembly, fit.at_unit_rate(), None, self.share, rows)

    def restore(self, folder: RunFolder) -> None:
        """Takes up what the clients of a finished run hold, as its own evaluation does."""
        kind, step = posixpath.split((folder.read_result() or {})["checkpoint"])
        checkpoints = Checkpoints(folder / kind, attachment=self._assembly.engine.memories)
        restored = checkpoints.restore(like=checkpoints.load(int(step)))
        if restored is None or restored.step != int(step):
            raise InputError(f"{checkpoints.path(int(step))} is damaged.")
        own = {name: restored.state[f"weights/{name}"] for name in self._names}
        self._weights = self._weights | own

    def choose_fitting(self) -> None:
        """Takes the rate and the passes with the least validation loss, which may be no fit at all.

        The other run's say nothing here: its clients may have fitted theirs over many rounds.
        With no validation split, clients divide their train examples.
        """
        reader = self._experiment.reader
        split = "validation" if len(reader.clients("validation")) else "train"
        clients, train = draw_sample(reader, split).clients, reader.manifest.splits["train"]
        per_epoch = math.ceil(train.examples / train.clients / self._batch_size)

        def loss(epochs: int, rate: float) -> float:
            scored = self._models.score(
                self._weights, clients, rate_factor=rate, epochs=epochs, as_new=split == "train"
            )
            total = sum(choosing.objective(sums) for _, (sums,) in scored)
            return total if math.isfinite(total) else math.inf

        self._rate, self._epochs, least = 0.0, 1, loss(1, 0.0)
        epochs, misses = 1, 0
        while misses < _PATIENCE and epochs <= max(min(_MOST_EPOCHS, _MOST_STEPS / per_epoch), 1):
            losses = choosing.walk(
                functools.partial(loss, epochs), self._rate or choosing.USUAL_RATE
            )
            rate = min(losses, key=losses.__getitem__)
            misses += 1
            if least - losses[rate] > _GAIN * abs(losses[rate]):
                self._rate, self._epochs, least, misses = rate, epochs, losses[rate], 0
            epochs *= 3

    def tally(self, blocks: Blocks) -> Tally:
        tally = Tally(self._experiment.task.metrics, blocks.strata)
        for client, parts in self._models.score(
            self._weights,
            blocks.clients,
            cut=blocks.cut,
            rate_factor=self._rate,
            epochs=self._epochs,
        ):
            for block, sums in enumerate(parts, blocks.first_block(client)):
                tally.add(block, sums)
        return tally


def fitting_of(settings: FederatedConfig) -> FederatedConfig:
    """Returns settings that only fit the personal variables of these, and in the same way."""
    assert settings.personal is not None
    personal = settings.personal.model_copy(update={"mode": "reconstruct"})
    keys = {
        key: getattr(settings, key) for key in (*FITTING, "client_eval", "eval_batch_size", "xla")
    }
    return FederatedConfig(clients_per_round=1).model_copy(update=keys | {"personal": personal})
