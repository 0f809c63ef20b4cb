import tempfile

import pytest

from federated.engines.tff import engine, environment
from federated.engines.tff.link import Link


@pytest.fixture(scope="session")
def tff_python():
    try:
        environment._check_platform()
    except environment.BuildError as error:
        pytest.skip(f"TensorFlow Federated: {error}")
    return environment.tff_python()


@pytest.fixture(scope="module")
def childs_tmpdir(tmp_path_factory):
    """Longer than a socket's address can be."""
    return tmp_path_factory.mktemp("long" * 30)


@pytest.fixture(scope="module")
def one_child(tff_python, childs_tmpdir):
    """Gives every run of a module the same TFF process, as each takes seconds to start."""
    tempfile.gettempdir()  # Settles our own.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(childs_tmpdir))
        link = Link(max_restarts=0)

    class Shared:
        build, ask = link.build, link.ask

        def __init__(self, max_restarts):
            pass

        def close(self):
            pass

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "Link", Shared)
        yield link
    link.close()
