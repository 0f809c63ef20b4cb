"""Puts a round together from the parts that the config names."""

import contextlib
import functools
import itertools
from typing import TYPE_CHECKING, NamedTuple

from federated import model_support, read_ahead
from federated.aggregators.chain import Chain
from federated.algorithms.base import Algorithm
from federated.client_data import ClientData
from federated.cohorts import Cohorts
from federated.config import FederatedConfig
from federated.engines.compiled import CompiledEngine
from federated.engines.tff import plan
from federated.executors import Executors, choice
from federated.executors.native.choice import NativeExecutor
from federated.executors.threads import Threads
from federated.local_batches import LocalBatches
from federated.parts import Parts
from federated.personal import personalize
from federated.privacy.budget import Budget
from federated.rounds import RoundTrainer
from federated.simulation import Simulation
from federated.tables.choice import choose
from federated.tables.rows import RowTables
from models import backend
from pipeline.errors import InputError
from pipeline.prepared.clients import Clients
from training.distribution.devices import Devices
from training.experiment import Experiment

if TYPE_CHECKING:
    from federated.engines.tff.engine import TffEngine

_MAX_PRIVATE_BATCH = 4096
#: Clients are in the order of a hash, so the first so many are a fair sample.
_SIZES = 1024


class Assembly(NamedTuple):
    algorithm: Algorithm
    simulation: Simulation
    cohorts: Cohorts
    engine: "CompiledEngine | TffEngine"
    trainer: RoundTrainer
    rows: RowTables
    budget: Budget | None


def assemble(
    experiment: Experiment,
    settings: FederatedConfig,
    parts: Parts,
    profile_folder: str,
    stack: contextlib.ExitStack,
    devices: Devices | None = None,
) -> Assembly:
    """Returns the trainer and its parts. Their threads end when `stack` closes.

    Rounds run on `devices`, or else on one. The simulation's threads are always this process's
    own, so work on them needs no other process.
    """
    task, reader, seed = experiment.task, experiment.reader, experiment.seed
    clients, size = reader.clients("train"), settings.clients_per_round
    if settings.faults and settings.faults.type == "flipped_labels" and not reader.manifest.label:
        raise InputError(
            "federated.faults.type: the data has no label to flip. Use scaled_updates."
        )
    algorithm = model_support.algorithm_for(task, parts, settings)
    if settings.personal:
        algorithm = personalize(algorithm, settings.personal)
    chain = Chain.of([plugin() for plugin in parts.aggregator])
    budget = Budget(settings, reader, task) if settings.privacy else None
    if budget:
        if algorithm.gradient_pass():
            raise InputError(
                "federated.algorithm: its gradient pass is neither clipped nor noised, so "
                "federated.privacy cannot cover it. Remove one of the two."
            )
        chain = budget.protect(chain)

    examples = reader.manifest.splits["train"].examples
    mean_examples = examples / len(clients)
    batch_size = _batch_size(settings, clients, mean_examples)
    batches = LocalBatches(seed, batch_size, settings.local_epochs, settings.shuffle)
    preprocessor = reader.preprocessor.in_blocks(model_support.layout_for(task, parts))
    data = ClientData(preprocessor, batch_size, int(settings.cache_mb * 2**20))
    stack.callback(data.close)
    replicas = choice.replicas_of(devices)
    on_tpu = bool(devices and devices.names[0].startswith("tpu")) or bool(
        replicas and replicas.on_tpu
    )
    xla = model_support.xla_for(task, settings, batch_size, on_tpu=on_tpu)
    threads = stack.enter_context(contextlib.closing(Threads(size)))
    simulation = Simulation(
        *(data, batches, threads, len(clients), size, mean_examples, xla),
        client_sizes=functools.cache(
            lambda: [x.examples for x in itertools.islice(clients, _SIZES)]
        ),
        cohort_varies=bool(settings.privacy and settings.privacy.mechanism == "gaussian"),
        parallel_clients=settings.parallel_clients,
    )
    rows, result = choose(algorithm, settings, parts, reader.manifest)
    engine: CompiledEngine | TffEngine
    if settings.engine == "tff":
        from federated.engines.tff import engine as tff

        translated = plan.translate(settings, parts, budget)
        most = clients.most_examples()
        engine = tff.TffEngine(algorithm, chain, simulation, settings, translated, most)
    else:
        may_be_native = settings.xla == "auto" and not replicas and backend.NAME == "tensorflow"
        native = [NativeExecutor(simulation)] if may_be_native else []
        engine = CompiledEngine(
            algorithm,
            chain,
            simulation,
            Executors(*native, choice.general(simulation, devices)),
            faults=settings.faults,
            memory_bytes=int(settings.client_state_mb * 2**20),
            rows=rows,
            loss_type="float32" if on_tpu else "float64",
        )
    stack.callback(engine.close)
    if budget and engine.memories:
        engine.memories.hides_ids = True
    sampler = budget.mechanism if budget else algorithm.sampler(clients, size, seed)
    cohorts = Cohorts(clients, sampler, batches, settings)
    # These trace the model, and one that is about to be refused may not bear that.
    if isinstance(engine, CompiledEngine) and not task.behaviour.refusal:
        if parts.user_files():
            engine.check_pure()
        if mesh := choice.mesh_of(devices):
            resident = read_ahead.pays_to_keep(simulation, settings, examples)
            engine.fuse(mesh, cohorts.recent, settings, clients if resident else None)
    share = read_ahead.own_share(replicas, devices)
    trainer = RoundTrainer(
        engine,
        cohorts,
        engine.memories,
        budget,
        read_ahead.ReadAhead(simulation, settings, share, clients, examples),
        profile_folder,
        algorithm,
        result,
    )
    return Assembly(algorithm, simulation, cohorts, engine, trainer, rows, budget)


def _batch_size(settings: FederatedConfig, clients: Clients, mean_examples: float) -> int:
    """Caps the batch size, so that one meant as "all the examples" is not mostly padding."""
    size = settings.batch_size
    if not settings.privacy:
        return min(size, clients.most_examples()) if size > mean_examples else size
    # One client's size would then set the shape of every other's batches, and so their dropout.
    if size > _MAX_PRIVATE_BATCH:
        raise InputError(
            f"federated.batch_size: under federated.privacy it is at most {_MAX_PRIVATE_BATCH:,}. "
            "For one step on all of a client's examples, use algorithm: fedsgd."
        )
    return size
