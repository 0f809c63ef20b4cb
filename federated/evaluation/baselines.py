"""Scores a finished run, central or federated, and the baselines that the report shows."""

import contextlib
import dataclasses
import logging
import posixpath
from typing import Any

from federated import optimizers
from federated.assembly import assemble
from federated.client_data import ClientData
from federated.config import FederatedConfig
from federated.evaluation.alone import SampleScorer, affordable_steps
from federated.evaluation.config import TrainAlone
from federated.evaluation.local_models import LocalModels
from federated.evaluation.sample import SUPPORT, Sample, sample_scores
from federated.evaluation.scores import local_trainings, usual_size
from federated.evaluation.trivial import trivial_scores
from federated.executors import Executors
from federated.executors.tensorflow import TensorFlowExecutor
from federated.executors.threads import Threads
from federated.local_batches import LocalBatches
from federated.parts import Parts
from federated.programs.evaluation import EvaluationProgram, LocalTraining
from federated.simulation import Simulation
from models.task import Weights
from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.plugins import user_code
from pipeline.runtime.command import unlogged
from training import trees
from training.config import CentralConfig
from training.control import warm_start
from training.experiment import Experiment
from training.gradients import use_xla
from training.optimizers.schedules import RateSchedule
from training.runs.checkpoints import Checkpoints
from training.runs.run_folder import CONFIG, RunFolder
from training.serving.trained import Trained
from training.table_files.load import load_tables

log = logging.getLogger("fedbeam")

_SCORE_BATCH = 32


def score_baselines(folder: RunFolder, data: str, alone: TrainAlone | None) -> dict[str, Any]:
    """Returns the content of `baselines.json`, for a run that was trained on `data`.

    Args:
        alone: How clients train alone, which only a federated run's can. None leaves that out.
    """
    with user_code.frozen(folder.read_code(values := folder.read_config())):
        return _score(folder, values, data, alone)


def _score(
    folder: RunFolder, values: dict[str, Any], data: str, alone: TrainAlone | None
) -> dict[str, Any]:
    config = Config({k: v for k, v in values.items() if k != "data"}, origin=folder / CONFIG)
    settings = None
    if "federated" in config:
        settings = config.section("federated", FederatedConfig)
        settings = settings.model_copy(update={"train_alone": alone})
    with unlogged():
        experiment = Experiment.open(
            config, data, settings or config.section("central", CentralConfig), resumed=folder.path
        )
    task, reader = experiment.task, experiment.reader
    held_out = [name for name in ("test", "validation") if reader.manifest.splits[name].examples]
    trivial = {split: trivial_scores(task, reader, split) for split in held_out}
    scores: dict[str, Any] = {"trivial": trivial} if any(trivial.values()) else {}
    if held_out and len(reader.clients(held_out[0])):
        run = Trained(folder, values, reader.manifest, reader.preprocessor, task)
        scores["clients"] = _by_client(run, experiment, settings, Sample.draw(reader, held_out[0]))
    reader.check_unchanged()
    return scores


def _by_client(
    run: Trained, experiment: Experiment, settings: FederatedConfig | None, sample: Sample
) -> dict[str, Any]:
    scores, (_, weights) = sample.describe(), run.weights()
    steps = _steps_alone(experiment, settings, sample, weights) if settings else 0
    with contextlib.ExitStack() as stack:
        scorer = _scorer(experiment, settings, steps, sample, weights, stack)
        if settings and settings.personal:
            scores["run"] = _personal_scores(run, experiment, settings, sample, weights, stack)
        else:
            scores["run"] = scorer.shared(weights)
        if settings and steps:
            log.info("report: clients train alone, as a baseline: %d.", len(sample.clients))
            scores["alone"] = scorer.alone(_first_weights(run, settings), steps)
    return scores


def _steps_alone(
    experiment: Experiment, settings: FederatedConfig, sample: Sample, weights: Weights
) -> int:
    if not settings.train_alone:
        return 0
    manifest = experiment.reader.manifest
    train, splitting = manifest.splits["train"], manifest.splitting
    if splitting and splitting.by == "client" and splitting.client_share is not None:
        log.info("report: no clients train alone, as each would only have to recall its own label.")
        return 0
    size = trees.size(trees.select(weights, experiment.task.trainable))
    steps = settings.train_alone.steps or affordable_steps(
        settings, train.examples / train.clients, size, len(sample.clients)
    )
    if not steps:
        log.info(
            "report: no clients train alone, as that would cost more than the run did. "
            "To have them, set federated.train_alone.steps."
        )
    return steps


def _scorer(
    experiment: Experiment,
    settings: FederatedConfig | None,
    steps: int,
    sample: Sample,
    weights: Weights,
    stack: contextlib.ExitStack,
) -> SampleScorer:
    """Training is compiled only if clients are to take `steps`."""
    task, train = experiment.task, experiment.reader.manifest.splits["train"]
    batches, trainings = LocalBatches(experiment.seed, _SCORE_BATCH, 1, shuffle=False), []
    if settings and steps:
        # A size meant as "all of them" should not all be padding.
        size = min(settings.batch_size, experiment.reader.clients("train").most_examples())
        batches = LocalBatches(experiment.seed, size, 1, settings.shuffle)
        own = optimizers.for_training_alone(settings)
        # The schedule of the clients' optimizer goes by rounds, and here there are none.
        usual = dataclasses.replace(Parts.of(settings).client_optimizer(), schedule=RateSchedule())
        trainings = [LocalTraining(task.trainable + task.untrained, own() if own else usual, 1)]
    # Each client is read once, and held only while it has its turn.
    preprocessor = experiment.reader.preprocessor.in_blocks(task.layout)
    data = ClientData(preprocessor, batches.batch_size, budget_bytes=0)
    stack.callback(data.close)
    threads = stack.enter_context(contextlib.closing(Threads(len(sample.clients))))
    xla = bool(settings and steps and use_xla(task, settings.xla, is_padded=True))
    # It sizes the chunks, so it counts an example as often as a client goes through it.
    examples = max(train.examples / train.clients, steps * batches.batch_size)
    simulation = Simulation(data, batches, threads, train.clients, threads.count, examples, xla)
    rows = min(usual_size(experiment), (settings or FederatedConfig()).eval_batch_size)
    program = EvaluationProgram(task, simulation, weights, [], trainings, rows)
    return SampleScorer(
        task, simulation, Executors(TensorFlowExecutor(simulation)), program, sample
    )


def _first_weights(run: Trained, settings: FederatedConfig) -> Weights:
    """Returns the weights that the run started from, so that a client alone has the same start."""
    with unlogged():
        if settings.warm_start:
            warm_start.load(run.task, run.manifest, run.config, "federated", run.folder.path)
        if settings.load_tables:
            load_tables(run.task, run.manifest, settings.load_tables, "federated")
    return run.task.initial_weights()


def _personal_scores(
    run: Trained,
    experiment: Experiment,
    settings: FederatedConfig,
    sample: Sample,
    served: Weights,
    stack: contextlib.ExitStack,
) -> dict[str, Any]:
    """Scores each client under its own variables, as in the run's own evaluation."""
    # With the sample's seed, a client that has no train examples is divided as for other runs.
    seeded = dataclasses.replace(experiment, seed=sample.seed)
    with unlogged():
        assembly = assemble(seeded, settings, Parts.of(settings), "", stack)
    result = run.folder.read_result() or {}
    kind, step = posixpath.split(result["checkpoint"])
    checkpoints = Checkpoints(run.folder / kind, attachment=assembly.engine.memories)
    restored = checkpoints.restore(like=checkpoints.load(int(step)))
    if restored is None or restored.step != int(step):
        raise InputError(f"{checkpoints.path(int(step))} is damaged.")
    fit, _ = local_trainings(settings, assembly)
    assert fit is not None
    weights = served | {name: restored.state[f"weights/{name}"] for name in fit.names}
    rows = min(usual_size(experiment), settings.eval_batch_size)
    models = LocalModels(assembly, fit, None, SUPPORT, rows)
    sums = {client: first for client, (first,) in models.score(weights, sample.clients, ())}
    return sample_scores(experiment.task, (sums[client] for client in sample.clients))
