"""Puts a round together from the parts that the config names."""

import contextlib
from collections.abc import Mapping

from federated.client_data import ClientData
from federated.config import FederatedConfig
from federated.engines.compiled import CompiledEngine
from federated.local_batches import LocalBatches
from federated.rounds import RoundTrainer
from federated.sampling import UniformSampler
from pipeline.plugins import Plugin
from training.experiment import Experiment
from training.gradients import use_xla


def round_trainer(
    experiment: Experiment,
    settings: FederatedConfig,
    plugins: Mapping[str, Plugin],
    profile_folder: str,
    stack: contextlib.ExitStack,
) -> RoundTrainer:
    """The trainer. Its threads end when `stack` closes."""
    task, reader, seed = experiment.task, experiment.reader, experiment.seed
    clients = reader.clients("train")
    mean_examples = reader.manifest.splits["train"].examples / len(clients)
    batch_size = settings.batch_size
    if batch_size > mean_examples:  # A size meant as "all of them" should not all be padding.
        batch_size = min(batch_size, clients.most_examples())
    data = ClientData(reader.preprocessor, batch_size, int(settings.cache_mb * 2**20))
    stack.callback(data.close)
    engine = CompiledEngine(
        plugins["algorithm"](task, plugins["client_optimizer"](), plugins["server_optimizer"]()),
        plugins["aggregator"](),
        data,
        LocalBatches(seed, batch_size, settings.local_epochs, settings.shuffle),
        cohort_size=settings.clients_per_round,
        mean_examples=mean_examples,
        xla=use_xla(task, settings.xla),
    )
    stack.callback(engine.close)
    sampler = UniformSampler(len(clients), settings.clients_per_round, seed)
    return RoundTrainer(engine, clients, sampler, data.prefetch, settings, profile_folder)
