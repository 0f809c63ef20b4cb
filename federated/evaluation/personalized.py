"""Scores a model under each client's own personal variables, block by block.

A run that has none gets those of another here, fitted on the same examples. Only then do the two
know as much of a client.
"""

import contextlib
import dataclasses
import math
import posixpath

from federated.assembly import Assembly, assemble
from federated.config import FederatedConfig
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

#: The clients' rate was not chosen for another run's weights, and at 0 fitting does them no harm.
_RATE_FACTORS = (0, 1 / 16, 1 / 4, 1, 4)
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
        self._experiment, self._weights, self._rate_factor = experiment, weights, 1.0
        self.share = (settings.client_eval or ClientEval()).support
        # With the data's seed, a client's examples are divided as for every other run.
        seeded = dataclasses.replace(experiment, seed=experiment.reader.manifest.config["seed"])
        with unlogged():
            self._assembly: Assembly = assemble(seeded, settings, Parts.of(settings), "", stack)
        fit, _ = local_trainings(settings, self._assembly)
        assert fit is not None
        self._names = fit.names
        rows = min(usual_size(experiment), settings.eval_batch_size)
        self._models = LocalModels(self._assembly, fit, None, self.share, rows)

    def restore(self, folder: RunFolder) -> None:
        """Takes up what the clients of a finished run hold, as its own evaluation does."""
        kind, step = posixpath.split((folder.read_result() or {})["checkpoint"])
        checkpoints = Checkpoints(folder / kind, attachment=self._assembly.engine.memories)
        restored = checkpoints.restore(like=checkpoints.load(int(step)))
        if restored is None or restored.step != int(step):
            raise InputError(f"{checkpoints.path(int(step))} is damaged.")
        own = {name: restored.state[f"weights/{name}"] for name in self._names}
        self._weights = self._weights | own

    def choose_rate(self) -> None:
        """Takes the rate of fitting with the least validation loss, if there is such a split."""
        reader = self._experiment.reader
        if not len(reader.clients("validation")):
            return
        clients = draw_sample(reader, "validation").clients

        def loss(factor: float) -> float:
            scored = self._models.score(self._weights, clients, rate_factor=factor)
            total = sum(float(sums["loss"]) for _, (sums,) in scored)
            return total if math.isfinite(total) else math.inf

        self._rate_factor = min(_RATE_FACTORS, key=loss)

    def tally(self, blocks: Blocks) -> Tally:
        tally = Tally(self._experiment.task.metrics, blocks.strata)
        for client, parts in self._models.score(
            self._weights, blocks.clients, cut=blocks.cut, rate_factor=self._rate_factor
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
