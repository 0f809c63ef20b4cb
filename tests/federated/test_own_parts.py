"""A user's own algorithm and aggregators, as the docs show them, and the docs' other examples."""

import re
from pathlib import Path

import numpy as np
import pytest

from federated.run import check, train
from pipeline.config import load_config
from pipeline.errors import InputError
from tests import oracle
from tests.federated import papers, trials
from tests.federated.trials import config, named

pytestmark = pytest.mark.backends(quick=["test_the_docs_own_parts_compile_and_equal_numpy"])

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(language):
    pages = ((DOCS / f"{n}.md").read_text() for n in ("algorithms", "aggregators", "conditions"))
    return re.findall(rf"```{language}\n(.*?)```", "".join(pages), re.DOTALL)


@pytest.fixture
def folder(tmp_path):
    """Holds the docs' Python files, each named by its first line."""
    for source in blocks("python"):
        (tmp_path / source.split()[1]).write_text(source)
    return tmp_path


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text.split()[1])
def test_the_docs_configs_are_valid(folder, text):
    (folder / "config.yaml").write_text(f"model: linear\n{text}")
    assert check(load_config(folder / "config.yaml")).parts.aggregator


def test_the_docs_own_parts_compile_and_equal_numpy(table, folder, monkeypatch):
    class Decay(papers.FedAvg):
        def client(self, x, client, eta):
            return {"delta": self.descend(x, client, eta, lambda y: 0.3 * y) - x}

    def vote(rows, weights):
        return 0.02 * np.sign(np.sign(rows).sum(axis=0))

    monkeypatch.setitem(papers.ALGORITHMS, "decay", Decay)
    monkeypatch.setitem(papers.COMBINERS, "vote", vote)
    settings = config(
        algorithm=named(f"{folder}/decay.py:Decay", strength=0.3),
        aggregator=[f"{folder}/signs.py:Signs", named(f"{folder}/signs.py:Vote", step=0.02)],
        xla=True,
    )
    same = config(algorithm=named("decay"), aggregator=[named("vote")])
    trials.train_like_the_papers(settings, table, folder / "run", written_as=same)
    assert {row["bytes_up"] for row in oracle.rows(folder / "run")} == {5 * 5}


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("decay", "class Decay", "class Decoy", "no function 'Decay'. Did you mean 'Decoy'"),
        ("decay", "Decay(FedAvg)", "Decay", "must be a subclass of Algorithm"),
        ("decay", "strength: float = 0.001", "strength: float", r"algorithm\.strength"),
        ("decay", "(self, message,", "(self message,", r"decay\.py, line 12: SyntaxError"),
        ("decay", '"weights"', '"wieghts"', r"algorithm: .*decay\.py, line 13: KeyError"),
        ("signs", "def apply", "def aply", r"aggregator\.0: .* must define `apply`"),
        ("signs", "def combine", "def mix", r"aggregator\.1: .* must define `combine`"),
        ("signs", "Passed(signs, memory, tallies={})", "signs", r"Signs\.apply must return"),
        ("signs", "Passed(signs,", 'Passed(signs["delta"],', r"Signs\.apply must return"),
        ("signs", ", axis=0", ", axis=None", r"Vote\.combine must return one float32 vector"),
        ("signs", "ops.sign(", "ops.sine(", r"aggregator: .*signs\.py, line 24: AttributeError"),
    ],
)
def test_a_slip_in_them_is_named(table, folder, file, old, new, message):
    path = folder / f"{file}.py"
    path.write_text(path.read_text().replace(old, new))
    chain = [f"{folder}/signs.py:Signs", f"{folder}/signs.py:Vote"]
    with pytest.raises(InputError, match=message):
        train(config(algorithm=f"{folder}/decay.py:Decay", aggregator=chain), table, folder / "run")
