"""Which back end a config gets, on machines that the tests make up."""

import sys
from types import SimpleNamespace

import pytest

from pipeline.config import load_config
from pipeline.errors import InputError
from training import backends


@pytest.fixture
def machine(monkeypatch):
    """Starts as a machine with both frameworks and no accelerator, on which Keras has not begun."""
    made_up = SimpleNamespace(installed={"tensorflow", "jax"}, plugin=False, files=[], jax="cpu")
    for name in ("KERAS_BACKEND", "TF_CONFIG", "TPU_NAME", "CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(default_backend=lambda: made_up.jax))
    monkeypatch.setattr(backends, "_configure_jax", lambda: None)
    monkeypatch.setattr(backends, "_is_installed", lambda name: name in made_up.installed)
    monkeypatch.setattr(backends, "_has_jax_plugin", lambda: made_up.plugin)
    found = SimpleNamespace(glob=lambda pattern: [x for x in made_up.files if x in pattern])
    monkeypatch.setattr(backends, "glob", found)
    return made_up


@pytest.fixture
def with_gpu(machine):
    machine.plugin, machine.files, machine.jax = True, ["nvidia"], "gpu"
    return machine


def choose(**values):
    return backends.choose(load_config(values))


def test_auto_takes_jax_only_where_it_has_an_accelerator_or_no_rival(machine):
    assert (choose(), choose(backend="jax")) == ("tensorflow", "jax")
    machine.plugin, machine.files = True, ["nvidia"]
    assert choose() == "tensorflow"  # As with a driver that is too old.
    machine.jax = "gpu"
    assert (choose(), choose(backend="tensorflow")) == ("jax", "tensorflow")
    machine.plugin, machine.installed = False, {"jax"}
    assert choose() == "jax"


def test_jax_is_not_asked_before_it_could_join_a_cluster_or_take_a_tpu(with_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    assert choose(federated={"strategy": "multi_worker"}) == "jax"
    with_gpu.installed.add("libtpu")
    with_gpu.files = ["vfio"]
    assert choose() == "jax"


@pytest.mark.parametrize(
    ("values", "code", "reason"),
    [
        ({"central": {"strategy": "parameter_server"}}, "", "parameter servers"),
        ({"federated": {"engine": "tff"}}, "", "engine is tff"),
        ({"data": {"features": {"id": {"dynamic": 9}}}}, "", "'id' has a dynamic table"),
        ({"model": "own.py:build"}, "import tensorflow.math", "own.py imports TensorFlow"),
        ({"model": {"name": "own.py:build"}}, "import near", "near.py imports TensorFlow"),
        ({"model": "own.py:f"}, "def f():\n keras.layers.Hashing(3)", "own.py uses Hashing"),
        (
            {"federated": {"aggregator": ["clipping", {"name": "own.py:Mine"}]}},
            "from tensorflow import nn",
            "own.py imports TensorFlow",
        ),
    ],
)
def test_what_jax_cannot_take_goes_to_tensorflow_or_is_refused(
    with_gpu, tmp_path, monkeypatch, values, code, reason
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(code)
    (tmp_path / "near.py").write_text("def f():\n    import tensorflow as tf")
    assert choose(**values) == "tensorflow"
    with pytest.raises(InputError, match=f"JAX cannot run this, as .*{reason}"):
        choose(**values, backend="jax")
    with_gpu.installed = {"jax"}
    with pytest.raises(InputError, match=f"{reason}.*needs TensorFlow, which is not installed"):
        choose(**values)


def test_a_plug_in_that_only_speaks_of_tensorflow_stays_on_jax(with_gpu, tmp_path):
    (tmp_path / "own.py").write_text("import keras  # No need to import tensorflow.")
    assert choose(model=f"{tmp_path}/own.py:build") == "jax"


def test_a_plug_in_that_imports_jax_gets_it(machine, tmp_path):
    (tmp_path / "own.py").write_text("from jax import nn")
    assert choose(model=f"{tmp_path}/own.py:build") == "jax"


def test_keras_keeps_the_back_end_that_it_has(with_gpu, monkeypatch):
    def start_keras(name):
        keras = SimpleNamespace(backend=SimpleNamespace(backend=lambda: name))
        monkeypatch.setitem(sys.modules, "keras", keras)

    start_keras("tensorflow")
    assert choose() == "tensorflow"
    with pytest.raises(InputError, match=r"already started on TensorFlow .* KERAS_BACKEND=jax"):
        choose(backend="jax")
    start_keras("jax")
    with pytest.raises(InputError, match=r"tff, so .* on JAX .* KERAS_BACKEND=tensorflow"):
        choose(federated={"engine": "tff"})
    start_keras("torch")
    with pytest.raises(InputError, match="already started on torch"):
        choose()


def test_a_missing_or_unknown_back_end_is_named(machine):
    machine.installed = {"tensorflow"}
    with pytest.raises(InputError, match=r"not installed\. Install fedbeam's extra `jax`"):
        choose(backend="jax")
    with pytest.raises(InputError, match=r"backend: .*'torch'"):
        choose(backend="torch")


def test_an_idle_gpu_gets_the_advice_that_fits(machine, monkeypatch):
    def advice(name, device="cpu:0"):
        return backends.unused_accelerator(name, [device])

    assert advice("tensorflow") is None
    machine.files = ["nvidia"]
    assert "install fedbeam's extra `gpu`" in advice("tensorflow")
    machine.plugin = True
    assert "check the driver" in advice("jax") and "backend: jax" in advice("tensorflow")
    assert advice("jax", "gpu:0 (NVIDIA L4)") is None
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert advice("jax") is None
