import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def real_data():
    """Maps the name of a public dataset to its folder, and skips the test where it is absent."""
    root = Path(os.environ.get("FEDBEAM_DATA", ROOT.parent / "shared" / "data")).resolve()

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"{root / name} is absent; point FEDBEAM_DATA at the real datasets")
        return root / name

    return find
