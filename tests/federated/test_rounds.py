import pytest
import tensorflow as tf

from federated import rounds
from federated.engines.compiled import CompiledEngine
from federated.run import train
from models import backend
from pipeline.errors import InputError
from tests import oracle

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]


def config(**federated):
    defaults = {"rounds": 3, "clients_per_round": 3, "rounds_per_checkpoint": 1, "xla": False}
    return {"model": oracle.MODEL, "federated": {"search": False, **defaults, **federated}}


@pytest.fixture
def fail_round_two(monkeypatch):
    """Makes round 2 raise `error` after its work, `times` times. Returns the rounds tried."""
    monkeypatch.setattr(rounds, "FIRST_RETRY_SECONDS", 0)
    work, tried = CompiledEngine.next, []

    def arrange(error, times):
        def flaky(engine, state, cohort):
            tried.append(cohort.round)
            outcome = work(engine, state, cohort)
            if cohort.round == 2 and tried.count(2) <= times:
                raise error(None, None, "worker lost")
            return outcome

        monkeypatch.setattr(CompiledEngine, "next", flaky)
        return tried

    return arrange


@pytest.mark.tensorflow
def test_a_retried_round_changes_nothing(table, tmp_path, fail_round_two, caplog):
    calm = train(config(), table, tmp_path / "calm")
    tried = fail_round_two(tf.errors.UnavailableError, times=2)
    assert train(config(), table, tmp_path / "flaky")["weights_sha256"] == calm["weights_sha256"]
    assert oracle.rows(tmp_path / "flaky") == oracle.rows(tmp_path / "calm")
    assert tried == [1, 2, 2, 2, 3] and "worker lost). Retry 2 of 3" in caplog.text


@pytest.mark.parametrize(
    ("error", "tries"), [(tf.errors.AbortedError, 3), (tf.errors.InvalidArgumentError, 1)]
)
@pytest.mark.tensorflow
def test_retries_are_bounded_and_only_for_transient_errors(
    table, tmp_path, fail_round_two, error, tries
):
    tried = fail_round_two(error, times=99)
    with pytest.raises(error):
        train(config(max_retries=2), table, tmp_path)
    assert tried.count(2) == tries and len(oracle.rows(tmp_path)) == 1


def test_chosen_rounds_are_profiled(table, tmp_path):
    train(config(profile_rounds=[2]), table, tmp_path)
    (trace,) = tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    assert (b"_rounds" if backend.NAME == "jax" else b"MatMul") in trace.read_bytes()


def test_clients_that_diverge_are_counted_and_left_out(table, tmp_path, caplog):
    settings = config(client_optimizer={"learning_rate": 1e30}, batch_size=1)
    with pytest.raises(InputError, match="diverged by round 3"):
        train(settings, table, tmp_path)
    assert [row["nonfinite_clients"] for row in oracle.rows(tmp_path)] == [3, 3, 3]
    assert [row["model_delta_l2_norm"] for row in oracle.rows(tmp_path)] == [0, 0, 0]
    assert caplog.text.count("diverged") == 1


def test_more_clients_than_exist_are_refused(table, tmp_path):
    with pytest.raises(InputError, match="clients_per_round: 9 is more than the 8 clients"):
        train(config(clients_per_round=9), table, tmp_path)


def test_data_without_clients_is_refused(make_dataset, tmp_path):
    data = make_dataset({"x": [1, 2]}, features={"x": "numeric"})
    with pytest.raises(InputError, match=r"has no clients\. Set data\.client"):
        train(config(), data, tmp_path)
