"""Scores a finished run, central or federated, and the baselines that the report shows."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

from federated.config import FederatedConfig
from federated.evaluation.alone import AloneTrainer, affordable_steps
from federated.evaluation.block_scorers import BlockScorer
from federated.evaluation.blocks import Blocks
from federated.evaluation.boosting import fit_trees
from federated.evaluation.config import TrainAlone
from federated.evaluation.jackknife import Tally
from federated.evaluation.personalized import Personalized, fitting_of
from federated.evaluation.sample import SUPPORT, describe_sample, draw_sample
from federated.evaluation.trivial import fit_constant
from models.task import Weights
from pipeline.config import Config
from pipeline.plugins import user_code
from pipeline.runtime.command import unlogged
from training import backends, trees
from training.config import CentralConfig
from training.control import warm_start
from training.experiment import Experiment
from training.runs.run_folder import CONFIG, RunFolder
from training.serving.trained import Trained
from training.table_files.load import load_tables

log = logging.getLogger("fedbeam")


def score_baselines(
    folder: RunFolder, data: str, alone: TrainAlone | None, *, with_trees: bool = False
) -> dict[str, Any]:
    """Returns the content of `baselines.json`, for a run that was trained on `data`.

    Args:
        alone: How clients train alone, which only a federated run's can. None leaves that out.
        with_trees: Whether to fit boosted trees, unless the run has personal variables.
    """
    with _opened(folder, data) as run:
        if not run.held_out:
            return {"jackknife": []}
        settings = run.federated
        if settings and settings.personal:
            models = Personalized(run.experiment, settings, run.weights, run.stack)
            models.restore(folder)
            scores, share = run.with_personal(models), models.share
        else:
            scores, share = run.shared(with_trees=with_trees), SUPPORT
        if settings and alone and "clients" in scores:
            scores["clients"] |= run.alone(settings, alone, share)
        return scores


def score_personalized(folder: RunFolder, data: str, like: FederatedConfig) -> dict[str, Any]:
    """Returns the same for a run without personal variables, once clients fit those of `like`."""
    with _opened(folder, data) as run:
        if not run.held_out:
            return {"jackknife": []}
        models = Personalized(run.experiment, fitting_of(like), run.weights, run.stack)
        models.choose_fitting()
        return run.with_personal(models)


@contextlib.contextmanager
def _opened(folder: RunFolder, data: str) -> Iterator["_Run"]:
    values = folder.read_config()
    with user_code.frozen(folder.read_code(values)), contextlib.ExitStack() as stack:
        backends.choose(Config(values), data)  # It refuses a run that this back end cannot take.
        run = _Run(folder, values, data, stack)
        yield run
        run.reader.check_unchanged()


class _Run:
    """Holds a finished run with its dataset. It is scored on the first split that is `held_out`."""

    def __init__(
        self, folder: RunFolder, values: dict[str, Any], data: str, stack: contextlib.ExitStack
    ) -> None:
        config = Config({k: v for k, v in values.items() if k != "data"}, origin=folder / CONFIG)
        self.federated, self.stack = None, stack
        if "federated" in config:
            self.federated = config.section("federated", FederatedConfig)
        self._settings = self.federated or config.section("central", CentralConfig)
        with unlogged():
            self.experiment = Experiment.open(config, data, self._settings, resumed=folder.path)
        self._task, self.reader = self.experiment.task, self.experiment.reader
        manifest = self.reader.manifest
        self.held_out = [name for name in ("test", "validation") if manifest.splits[name].examples]
        self._trained = Trained(folder, values, manifest, self.reader.preprocessor, self._task)
        _, self.weights = self._trained.weights()

    def shared(self, *, with_trees: bool) -> dict[str, Any]:
        """Scores the run's one model, and the baselines, on all the held-out examples."""
        blocks = Blocks.of(self.reader, self.held_out[0])
        scorer = BlockScorer(self._task, blocks, self._settings.eval_batch_size)
        models = {"run": functools.partial(scorer.model, self.weights)} | self._trivial(scorer)
        if with_trees and (boosted := fit_trees(self._task, self.reader)):
            models["trees"] = functools.partial(scorer.baseline, boosted)
        scores = self._scores(models, blocks, SUPPORT)
        for name in models.keys() - {"run"}:
            for split in self.held_out[1:]:
                scores[name][split] = models[name](Blocks(self.reader, split)).scores()
        if blocks.clients:  # These pair with a run on the same rows whose clients are others.
            models.pop("trivial", None)
            scores["jackknife"].append(_jackknife(models, Blocks(self.reader, blocks.split)))
        return scores

    def with_personal(self, personalized: Personalized) -> dict[str, Any]:
        """Scores the clients' own models on the examples that they have not learnt from."""
        blocks = Blocks.of(self.reader, self.held_out[0], personalized.share)
        scorer = BlockScorer(self._task, blocks, self._settings.eval_batch_size)
        models = {"run": personalized.tally, **self._trivial(scorer)}
        return self._scores(models, blocks, personalized.share)

    def alone(self, settings: FederatedConfig, alone: TrainAlone, share: float) -> dict[str, Any]:
        """Returns the entries for clients that train alone, if they do."""
        train, splitting = self.reader.manifest.splits["train"], self.reader.manifest.splitting
        if splitting and splitting.by == "client" and splitting.client_share is not None:
            log.info(
                "report: no clients train alone, as each would only have to recall its own label."
            )
            return {}
        sample = draw_sample(self.reader, self.held_out[0], share)
        # Alone, these learn from held-out examples. The shared model must know those too.
        new = [] if settings.personal else list(filter(sample.support_size, sample.clients))
        count, examples = len(sample.clients), train.examples / train.clients
        size = trees.size(trees.select(self.weights, self._task.trainable))
        rounds = (self._trained.folder.read_result() or {})["rounds"]
        steps = alone.steps or affordable_steps(
            settings,
            rounds,
            examples,
            size,
            count + len(new),
            self.reader.preprocessor.example_bytes,
        )
        if not steps:
            log.info(
                "report: no clients train alone, as that would cost more than the run did. "
                "To have them, set federated.train_alone.steps."
            )
            return {}
        log.info("report: clients train alone, as a baseline: %d.", count)
        settings = settings.model_copy(update={"train_alone": alone})
        start = self._first_weights(settings)
        trainer = AloneTrainer(self.experiment, settings, sample, start, steps, self.stack)
        scores = {"alone": trainer.scores()}
        if new:
            scores["fine_tuned"] = trainer.tuning(self.weights, new).scores()
        return scores

    def _trivial(self, scorer: BlockScorer) -> dict[str, Callable[[Blocks], Tally]]:
        constant = fit_constant(self._task, self.reader)
        return {"trivial": functools.partial(scorer.baseline, constant)} if constant else {}

    def _scores(
        self, models: dict[str, Callable[[Blocks], Tally]], blocks: Blocks, share: float
    ) -> dict[str, Any]:
        whole = _jackknife(models, blocks)
        baselines = {name: x for name, x in whole["estimates"].items() if name != "run"}
        scores: dict[str, Any] = {
            name: {blocks.split: x["scores"]} for name, x in baselines.items()
        }
        if blocks.clients:
            sample = draw_sample(self.reader, blocks.split, share)
            is_private = bool(self.federated and self.federated.privacy)
            scores["clients"] = describe_sample(sample, is_private=is_private)
            scores["clients"]["run"] = models["run"](sample).by_client()
        return scores | {"jackknife": [whole]}

    def _first_weights(self, settings: FederatedConfig) -> Weights:
        """Returns the weights that the run started from, where a client alone starts too."""
        run = self._trained
        with unlogged():
            if settings.warm_start:
                warm_start.load(run.task, run.manifest, run.config, "federated", run.folder.path)
            if settings.load_tables:
                load_tables(run.task, run.manifest, settings.load_tables, "federated")
        return run.task.initial_weights()


def _jackknife(models: dict[str, Callable[[Blocks], Tally]], blocks: Blocks) -> dict[str, Any]:
    estimates = {name: tally(blocks).estimates() for name, tally in models.items()}
    return blocks.describe() | {"estimates": estimates}
