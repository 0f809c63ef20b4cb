import shutil

import pytest
import yaml
from PIL import Image

from pipeline import run
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.prepared import dataset

FILES = {
    "rows.csv": "k,photo,user\n1,1.png,ann\n2,1.png,bob\n",
    "side.csv": "k,x\n1,5\n2,6\n",
    "gone.txt": "bob\n",
    "own.py": "def same(batch):\n    return batch\n",
}
LOGS = {
    "source": {"format": "csv", "files": "rows.csv"},
    "join": {"side": {"source": {"format": "csv", "files": "side.csv"}, "column": "k"}},
    "transform": "own.py:same",
    "exclude_clients": "gone.txt",
    "client": {"column": "user"},
    "features": {"x": "numeric", "photo": {"type": "image", "root": "photos/a"}},
}
FOLDERS = {"source": {"format": "images", "files": "photos"}, "features": {"image": "image"}}


@pytest.fixture
def move(tmp_path):
    """Prepares a project, and moves it to `new`. Returns its manifest, and the trainers' check."""

    def prepare_and_move(data):
        old = tmp_path / "old"
        (old / "photos/a").mkdir(parents=True)
        Image.new("L", (2, 2)).save(old / "photos/a/1.png")
        for name, text in (FILES | {"config.yaml": yaml.safe_dump({"data": data})}).items():
            (old / name).write_text(text)
        manifest = run.prepare(old / "config.yaml", tmp_path / "data")
        config = old.rename(tmp_path / "new") / "config.yaml"
        return manifest, lambda *overrides: dataset.check_prepared_from(
            load_config(config, overrides), manifest, str(tmp_path / "data")
        )

    return prepare_and_move


def test_side_files_may_move_but_not_change(move, tmp_path):
    manifest, check = move(LOGS)
    check()
    again = run.prepare(tmp_path / "new/config.yaml", tmp_path / "again")
    assert dataset.content_of(again) == dataset.content_of(manifest)
    for key, value in {"features.photo.root": "photos/b", "transform": "own.py:other"}.items():
        with pytest.raises(InputError, match=key):
            check(f"data.{key}={value}")
    for absent in ("nothing", "rows.csv"):  # A machine that only trains may lack the raw files.
        (tmp_path / "new" / absent).unlink(missing_ok=True)
        check()
        for name in ("side.csv", "gone.txt", "own.py"):
            (tmp_path / "new" / name).write_text(FILES[name] + "\n")
            with pytest.raises(InputError, match="another `data` section"):
                check()
            (tmp_path / "new" / name).write_text(FILES[name])


def test_a_folder_may_move_but_not_change(move, tmp_path):
    _, check = move(FOLDERS)
    check()
    Image.new("L", (2, 2), 9).save(tmp_path / "new/photos/a/1.png")
    with pytest.raises(InputError, match=r"data\.source\.files"):
        check()
    shutil.rmtree(tmp_path / "new/photos")
    check()
