"""Gives the tests the programs that users of the first release, commit 49bba10, may have.

`blocks/PAGE-N.py.txt` is the Nth Python block of that release's `docs/PAGE.md`, and `PAGE.yaml.txt`
the config that goes with it. `plugins/` has code for the hooks that those pages only name. All are
text files, which formatters leave alone. When one fails, it is fedbeam that must change.
"""

from pathlib import Path

import numpy as np
import yaml

FOLDER = Path(__file__).parent


def source(name):
    return (FOLDER / f"{name}.txt").read_text("utf-8")


def save(name, path):
    """Saves a program or a config as its user would have. Returns the path."""
    path.write_text(source(name), "utf-8")
    return path


def keys(page):
    """The YAML that goes with a page's program, as a mapping."""
    return yaml.safe_load(source(f"blocks/{page}.yaml"))


def run(*blocks, **names):
    """Runs blocks in turn, given the names that their page takes for granted. Returns all names."""
    for block in blocks:
        name = f"blocks/{block}.py"
        exec(compile(source(name), FOLDER / f"{name}.txt", "exec"), names)
    return names


def weights_of(run):
    """The weights in a run's last checkpoint, by name, read as the docs describe the file."""
    with np.load(max(Path(run).glob("checkpoints/*/arrays.npz"))) as arrays:
        paths = [path for path in arrays if path.startswith("weights/")]
        return {path.removeprefix("weights/"): arrays[path] for path in paths}


def assert_same_weights(run, other, tolerance=1e-5):
    actual, expected = weights_of(run), weights_of(other)
    assert expected and actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=tolerance, err_msg=name)
