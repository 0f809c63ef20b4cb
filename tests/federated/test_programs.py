"""An executor runs any client program, and a compiled program takes any learning rate."""

import contextlib

import numpy as np
import pytest
from keras import ops

from federated.assembly import assemble
from federated.executors import ClientInput, CohortInput, Executors, LocalPass, choice, chunks
from federated.programs import ClientOutput, ClientProgram
from federated.run import check
from federated.sampling import Participant
from models.backend import tensorflow as backend
from pipeline.config import load_config
from tests import oracle
from training import trees
from training.experiment import Experiment

pytestmark = pytest.mark.backends(
    quick=["test_a_program_gives_the_same_however_clients_span_chunks"]
)


@pytest.fixture
def assembled(table):
    def make(**keys):
        config = load_config({"model": oracle.MODEL, "federated": {"clients_per_round": 4, **keys}})
        settings, parts = check(config, table)
        return assemble(Experiment.open(config, table, settings), settings, parts, "", stack)

    with contextlib.ExitStack() as stack:
        yield make


class Totals(ClientProgram):
    """Adds up a feature from a client's own start, and in its second phase takes half away."""

    phases, values_like = 2, np.zeros((), np.float32)

    def receive(self, shared, client):
        return shared["scale"], client.values

    def start(self, context):
        return context[1]

    def step(self, context, state, batch, seed, phase):
        total = ops.sum(batch.weight * ops.cast(batch.label, "float32"))
        return state + context[0] * total * (-0.5 if phase else 1.0)

    def finish(self, context, state):
        return ClientOutput({"total": state}, {"total": state})

    def joined_batches(self, phase):
        return 3 if phase else 1


@pytest.mark.mesh
@pytest.mark.parametrize("size", [500, 1 << 20])
def test_a_program_gives_the_same_however_clients_span_chunks(table, assembled, monkeypatch, size):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", size)
    assembly = assembled()
    simulation, clients, inputs = assembly.simulation, list(assembly.cohorts.clients), []
    for number, windows in enumerate(simulation.data.windows(clients)):
        steps = simulation.batches.per_epoch(clients[number])
        passes = [LocalPass(n, windows, (2 - n) * steps, reports=True) for n in (0, 1)]
        participant = Participant(clients[number], 3 * steps)
        inputs.append(ClientInput(participant, passes, np.float32([number])))

    executors, shared = (
        Executors(choice.general(simulation)),
        {"scale": np.float32(10)},
    )
    output = executors.for_each_client(Totals(), shared, CohortInput.of(1, inputs))

    totals = {id: 10 * y.sum() for id, (_, y) in oracle.clients(table).items()}
    expected = [[n + 2 * totals[c.id], n + 1.5 * totals[c.id]] for n, c in enumerate(clients)]
    assert [[each["total"] for each in output.own[c.id]] for c in clients] == expected
    assert sum(float(each["total"]) for each in output.partial_sums) == np.sum(expected)


@pytest.mark.parametrize(
    "keys",
    [{}, {"algorithm": "mime"}, {"personal": {"variables": "output", "mode": "reconstruct"}}],
    ids=["native", "mime", "personal"],
)
def test_other_rates_need_no_other_compilation(assembled, monkeypatch, keys):
    def with_rates(client, server):
        client, server = ({"learning_rate": rate} for rate in (client, server))
        return assembled(client_optimizer=client, server_optimizer=server, **keys)

    def first_round(assembly):
        return assembly.engine.next(state, assembly.cohorts(1)).state["weights"]

    shared = with_rates(0.1, 1)
    state = shared.engine.initialize()
    before, expected = first_round(shared), first_round(with_rates(0.03, 0.5))
    monkeypatch.setattr(backend, "jit", None)
    shared.engine.rates = trees.as_tensors({"client": 0.03, "server": 0.5})
    assert trees.sha256(first_round(shared)) == trees.sha256(expected) != trees.sha256(before)
