import concurrent.futures
import platform
import sys

import numpy as np
import pytest

from federated.engines.tff import environment
from federated.engines.tff.link import Link, Packet
from pipeline.errors import InputError


@pytest.fixture
def pins(tmp_path, monkeypatch):
    """An environment with no packages, on this Python, that needs no network."""
    (tmp_path / "pins").mkdir()
    (tmp_path / "pins" / "requirements.txt").write_text("# None.\n")
    monkeypatch.setattr(environment, "PINS", tmp_path / "pins" / "requirements.txt")
    monkeypatch.setattr(environment, "PYTHON_VERSION", sys.executable)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.delenv(environment.VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    return environment.PINS


def test_runs_that_start_together_build_once(pins, monkeypatch):
    builds, build = [], environment._build
    monkeypatch.setattr(environment, "_build", lambda *given: builds.append(build(*given)))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        (python,) = set(pool.map(lambda _: environment.tff_python(), range(4)))
    assert python.exists()
    assert len(builds) == 1


def test_an_interrupted_build_starts_afresh(pins, monkeypatch):
    build = environment._build

    def interrupted(folder, *given):
        build(folder, *given)
        (folder / "half a package").touch()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(environment, "_build", interrupted)
        environment.tff_python()
    python = environment.tff_python()
    assert python.exists()
    assert not (python.parents[1] / "half a package").exists()


def test_no_network(pins):
    pins.write_text("six==1.17.0\n")
    with pytest.raises(InputError, match=r"could not be fetched .*six.*Check the network"):
        environment.tff_python()


def test_no_such_python(pins, monkeypatch):
    monkeypatch.setattr(environment, "PYTHON_VERSION", "3.11.999")
    with pytest.raises(InputError, match=r"needs Python 3\.11\.999.*FEDBEAM_TFF_PYTHON"):
        environment.tff_python()


def test_another_platform(pins, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(InputError, match=r"only for Linux on x86_64 .* this is Linux on aarch64"):
        environment.tff_python()


def test_a_cache_that_cannot_be_written(pins, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(pins))
    with pytest.raises(InputError, match="Set XDG_CACHE_HOME"):
        environment.tff_python()


@pytest.mark.exhaustive
def test_a_users_own_python_is_checked(pins, monkeypatch):
    monkeypatch.setenv(environment.VARIABLE, str(pins))
    with pytest.raises(InputError, match="is not a program"):
        environment.tff_python()
    monkeypatch.setenv(environment.VARIABLE, sys.executable)
    link = Link(max_restarts=3)
    with pytest.raises(InputError, match="cannot import TensorFlow Federated"):
        link.build(Packet({}, {"any": np.zeros(1)}))
    link.close()
