import sys

import pytest


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    """The programs have relative paths, and loading a plug-in may add its folder to the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The folder of the demo's dataset as the first release wrote it, and its rows by split."""
    from tests.released.demo_data import rebuild

    data = tmp_path_factory.mktemp("demo")
    return data, rebuild(data)
